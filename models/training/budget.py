"""Selects the input size, the number of images and the frozen layers that fit a time budget."""

import time
from dataclasses import dataclass

import numpy as np

from models.arrays import Integers
from models.training.settings import MIN_IMAGE_COUNT, NetworkSettings
from models.training.task import Size
from models.training.trainer import Trainer

_HEIGHTS = (256, 192, 128)
_MIN_EPOCHS = 2
# The first stage is frozen for as long as the run needs it to reach this many epochs.
_TARGET_FROZEN_EPOCHS = 40
# Unfreezing for less than this fraction of the run gains nothing, and nor does freezing.
_MIN_PHASE_FRACTION = 0.15
# With fewer epochs, the time that mirrors take to cache is better spent on steps.
_MIN_EPOCHS_FOR_MIRRORS = 4
_STEP_TO_FORWARD_RATIO = 3.5
_TIMED_BATCH_COUNT = 4
_BATCH_NORM_BATCH_COUNT = 24
_BATCH_NORM_BATCH_SIZE = 32


@dataclass(frozen=True)
class Budget:
    """The resources of a run. Checkpoints store these fields by name.

    Attributes:
        images: the number of images that are trained on.
        epochs: an estimate of the passes over those images that `seconds` allow.
        frozen_fraction: the progress at which the first stage is unfrozen.
    """

    seconds: float
    images: int
    epochs: float
    height: int
    width: int
    frozen_fraction: float = 0.0

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def has_mirrors(self) -> bool:
        return self.epochs >= _MIN_EPOCHS_FOR_MIRRORS


@dataclass(frozen=True)
class _ImageCost:
    """The seconds for one image: of a step with and without the first stage, and of caching."""

    full_step: float
    frozen_step: float
    caching: float

    def estimate_min_seconds(self, epochs: float) -> float:
        return min(epochs * self.full_step, self.caching + epochs * self.frozen_step)

    def plan_freezing(self, seconds: float, target_epochs: float) -> tuple[float, float]:
        """Return `frozen_fraction` and `epochs` for a budget of `seconds` for each image."""
        full_epochs = seconds / self.full_step
        frozen_epochs = (seconds - self.caching) / self.frozen_step
        if frozen_epochs <= full_epochs:
            return 0.0, full_epochs
        fraction = (target_epochs - full_epochs) / (frozen_epochs - full_epochs)
        if not _MIN_PHASE_FRACTION <= fraction <= 1 - _MIN_PHASE_FRACTION:
            fraction = float(fraction > _MIN_PHASE_FRACTION)
        return fraction, full_epochs + fraction * (frozen_epochs - full_epochs)


def sample_batch_norm_rows(rows: Integers, rng: np.random.Generator) -> Integers:
    """Return enough batches of `rows` for `Trainer.update_batch_norms` to converge."""
    return rng.choice(rows, (_BATCH_NORM_BATCH_COUNT, _BATCH_NORM_BATCH_SIZE))


def _list_input_sizes(
    trainer: Trainer, settings: NetworkSettings, *, is_reid_trained: bool
) -> list[Size]:
    """Return the candidate sizes, largest first. A GPU always takes the largest.

    A network that is trained for re-ID loses more at a smaller size than extra steps recover.
    """
    native = trainer.network.preprocessing
    if trainer.network.has_fixed_size:
        return [(native.height, native.width)]
    if settings.height:
        return [(settings.height, settings.get_width(settings.height))]
    # An earlier run under a short budget may have reduced the native size.
    max_height = _HEIGHTS[0] if native.height in _HEIGHTS else native.height
    heights = [height for height in _HEIGHTS if native.height != height <= max_height]
    sizes = [(native.height, native.width), *((height, height // 2) for height in heights)]
    sizes = [size for size in sizes if size >= sizes[0] or not is_reid_trained]
    return [max(sizes)] if trainer.hardware.is_gpu else sorted(sizes, reverse=True)


def _estimate_cost(
    trainer: Trainer, rows: Integers, size: Size, deadline: float, *, can_freeze: bool
) -> _ImageCost:
    """Estimate the costs from the fastest of a few forward passes."""
    rows, pixels = trainer.loader.load_batch(rows, size)
    durations = [] if len(rows) else [(0.0, 1e-3)]
    while len(rows) and len(durations) < _TIMED_BATCH_COUNT:
        durations.append(trainer.time_forward(pixels))
        if time.monotonic() > deadline:
            break
    first, later = (np.min(durations, axis=0) / max(len(rows), 1)).tolist()
    full_step = _STEP_TO_FORWARD_RATIO * (first + later)
    return _ImageCost(full_step, _STEP_TO_FORWARD_RATIO * later if can_freeze else full_step, first)


def plan_budget(
    trainer: Trainer,
    settings: NetworkSettings,
    image_count: int,
    seconds: float,
    rng: np.random.Generator,
    *,
    is_reid_trained: bool,
) -> Budget:
    """Time the network and plan the run. Also adapt the batch norms to the images."""
    deadline, hardware = time.monotonic() + seconds, trainer.hardware
    max_epochs = settings.get_max_epochs(on_gpu=hardware.is_gpu)
    for size in _list_input_sizes(trainer, settings, is_reid_trained=is_reid_trained):
        rows = rng.integers(image_count, size=hardware.inference_batch_size)
        cost = _estimate_cost(trainer, rows, size, deadline, can_freeze=settings.can_freeze)
        if (
            image_count * cost.estimate_min_seconds(min(settings.target_epochs, max_epochs))
            <= seconds
        ):
            break
    batches = sample_batch_norm_rows(np.arange(image_count), rng)
    trainer.update_batch_norms((rows for rows in batches if time.monotonic() < deadline), size)
    remaining = max(deadline - time.monotonic(), 1e-3)
    max_images = int(remaining / cost.estimate_min_seconds(min(_MIN_EPOCHS, max_epochs)))
    image_count = min(image_count, max(max_images, 8 * MIN_IMAGE_COUNT))
    frozen_fraction, epochs = cost.plan_freezing(
        remaining / image_count, min(_TARGET_FROZEN_EPOCHS, max_epochs)
    )
    return Budget(remaining, image_count, epochs, *size, frozen_fraction)
