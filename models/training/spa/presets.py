"""The `fast` and `paper` presets: the GAN's size, and how PCB is optimized."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn
from torch.optim import Optimizer

from models.networks.translation import Generator, ResidualGenerator
from models.training.optimizers import compute_linear_decay, create_adamw, create_sgd
from models.training.spa.settings import SpaSettings
from models.training.task import Size

# Maps a schedule's progress to a fraction of the peak learning rate.
DecayFunction = Callable[[float], float]


@dataclass(frozen=True)
class GanConfig:
    """STrans runs for `steps`, or else for `epochs` over the smaller domain.

    Attributes:
        width: the channels of the first layer of the discriminators and the Siamese network.
        has_instance_norm: applies to the discriminators.
    """

    size: Size
    create_generator: Callable[[], nn.Module]
    width: int
    has_instance_norm: bool
    cycle_weight: float
    batch_size: int
    learning_rate: float
    decay: DecayFunction
    epochs: int = 0
    steps: int = 0


@dataclass(frozen=True)
class PhaseConfig:
    """The optimization of one phase of PCB's training.

    Attributes:
        learning_rates: the peaks of the backbone, the stripes' layers and any classifiers.
        fraction: its fraction of an iteration's time and epochs.
    """

    create_optimizer: Callable[..., Optimizer]
    learning_rates: tuple[float, ...]
    decay: DecayFunction
    fraction: float = 1.0
    max_rounds: int = 1
    loss_scale: float = 1.0


@dataclass(frozen=True)
class Preset:
    """The configuration of every stage of SPA.

    Attributes:
        as_published: if false, it also shifts and erases, uses cameras in clustering and sampling,
            clusters in both phases, and initializes every classifier from scaled centroids.
    """

    gan: GanConfig
    source: PhaseConfig
    source_epochs: int
    triplets: PhaseConfig
    classification: PhaseConfig
    as_published: bool
    max_pck_iterations: int


def _compute_step_decay(milestone: float, progress: float) -> float:
    return 1.0 if progress < milestone else 0.1


def _compute_delayed_decay(progress: float) -> float:
    return min(2 - 2 * progress, 1)


_STRAIN_DECAY = partial(_compute_step_decay, 3 / 4)
_PAPER = Preset(
    gan=GanConfig((256, 128), Generator, 64, True, 10, 1, 2e-4, lambda progress: 1.0, epochs=6),
    source=PhaseConfig(
        partial(create_sgd, nesterov=True), (0.01, 0.1, 0.1), partial(_compute_step_decay, 40 / 60)
    ),
    source_epochs=60,
    triplets=PhaseConfig(
        create_sgd, (1e-4, 2e-4), _STRAIN_DECAY, fraction=0.5, max_rounds=2, loss_scale=0.1
    ),
    classification=PhaseConfig(
        create_sgd, (5e-5, 5e-5, 1e-3), _STRAIN_DECAY, fraction=0.5, loss_scale=0.1
    ),
    as_published=True,
    max_pck_iterations=100,
)


def build_preset(settings: SpaSettings) -> Preset:
    if settings.preset == "paper":
        return _PAPER
    rate, decay = settings.learning_rate, compute_linear_decay
    return Preset(
        gan=GanConfig(
            (128, 64), ResidualGenerator, 8, False, 1, 4, 1e-3, _compute_delayed_decay, steps=400
        ),
        source=PhaseConfig(create_adamw, (rate / 10, rate, rate / 10), decay),
        source_epochs=10,
        triplets=PhaseConfig(create_adamw, (rate / 2, rate / 2), decay, fraction=0.2),
        classification=PhaseConfig(
            create_adamw, (rate, rate, rate / 10), decay, fraction=0.8, max_rounds=2
        ),
        as_published=False,
        max_pck_iterations=5,
    )
