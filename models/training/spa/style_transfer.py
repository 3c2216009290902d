"""STrans: a CycleGAN with a Siamese network that preserves each image's identity."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.arrays import Integers
from models.estimator import Metrics
from models.networks.translation import Discriminator, Siamese
from models.training.augmentation import flip_and_crop
from models.training.cuda_graph import GraphedStep
from models.training.loop import TrainingStage
from models.training.optimizers import load_optimizer_state, set_learning_rates
from models.training.run import TrainingRun
from models.training.sampler import GroupSampler
from models.training.schedule import Schedule
from models.training.spa.gan_losses import (
    compute_adversarial_loss,
    compute_circle_loss,
    compute_contrastive_loss,
    compute_discriminator_loss,
    compute_l1_loss,
)
from models.training.spa.presets import GanConfig
from models.training.spa.settings import SpaSettings
from models.training.spa.translator import Translator, autocast_gan, create_gan_loader, scale_pixels
from models.training.task import ImageSet, TranslationSamples

_REPLAY_CAPACITY = 50
_SAMPLE_COUNT = 12
_GENERATORS, _DISCRIMINATORS, _SIAMESE = range(3)


class ReplayBuffer:
    """Stores 50 translations, and then exchanges half of the new ones for a stored one."""

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        # The last slot receives the translations that are not stored.
        self._slots = torch.zeros(_REPLAY_CAPACITY + 1, *shape, device=device)
        self._stored_count = 0

    def plan_exchange(self, count: int, rng: np.random.Generator) -> Integers:
        """Return (2, `count`): each translation's slot, and whether to output that slot's image."""
        if self._stored_count < _REPLAY_CAPACITY:
            slots = (self._stored_count + np.arange(count)).clip(max=_REPLAY_CAPACITY)
            self._stored_count += count
            return np.stack([slots, np.zeros_like(slots)])
        is_exchanged = rng.random(count) < 0.5
        slots = rng.choice(_REPLAY_CAPACITY, count, replace=False)
        return np.stack([np.where(is_exchanged, slots, _REPLAY_CAPACITY), is_exchanged])

    def exchange_images(self, translations: Tensor, plan: Tensor) -> Tensor:
        slots, is_exchanged = plan[0], plan[1].bool().view(-1, 1, 1, 1)
        outputs = torch.where(is_exchanged, self._slots[slots], translations)
        self._slots[slots] = translations
        return outputs


class StyleTransferStage(TrainingStage):
    """Trains the paper's G (to the target) and F (to the source). Each round ends with samples."""

    def __init__(
        self, run: TrainingRun, settings: SpaSettings, gan: GanConfig, source: ImageSet
    ) -> None:
        self.batch_size = gan.batch_size
        self._run, self._settings, self._gan = run, settings, gan
        self._hardware, self._identities = run.trainer.hardware, source.labels.identities
        self._loaders = [
            create_gan_loader(images, self._hardware) for images in (source, run.task.images)
        ]
        counts = len(source), run.budget.images
        self._samplers = [GroupSampler(np.arange(count), 1) for count in counts]
        self._sample_rows = [
            np.unique(np.linspace(0, count - 1, _SAMPLE_COUNT, dtype=int)) for count in counts
        ]
        self._generators = nn.ModuleList(gan.create_generator() for _ in range(2))
        self._discriminators = nn.ModuleList(
            Discriminator(gan.width, has_instance_norm=gan.has_instance_norm) for _ in range(2)
        )
        self._siamese = Siamese(gan.width, gan.size)
        self._networks = nn.ModuleList([self._generators, self._discriminators, self._siamese])
        self._networks.to(self._hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizers = [
            torch.optim.Adam(
                [{"params": list(network.parameters()), "peak": gan.learning_rate}],
                betas=(0.5, 0.999),
                fused=True,
            )
            for network in self._networks
        ]
        self._buffers = [ReplayBuffer((3, *gan.size), self._hardware.device) for _ in range(2)]
        self._step = GraphedStep(self._run_optimizer_step)
        # These tensors share the generator's memory, so they stay up to date.
        run.shared_state["generator"] = self._generators[0].state_dict()

    def begin_round(self, schedule: Schedule, previous_metrics: Metrics) -> Metrics:
        if previous_metrics:
            self.end_stage(schedule)
        return {}

    def end_stage(self, schedule: Schedule) -> None:
        source, target = (
            Translator(generator, self._gan.size, loader.images, self._hardware).translate_images(
                rows
            )
            for generator, loader, rows in zip(
                self._generators, self._loaders, self._sample_rows, strict=True
            )
        )
        step = schedule.image_count // self.batch_size
        self._run.task.on_samples(TranslationSamples(step, source, target))

    def _sample_positives(self, rows: Integers) -> Integers:
        """Return a random row of the same identity for each source row, possibly itself."""
        candidates = (np.flatnonzero(self._identities == self._identities[row]) for row in rows)
        return np.array([self._run.rng.choice(options) for options in candidates])

    def _load_batch(self) -> Tensor | None:
        """Return source images, their positives and target images, or None if deleted."""
        (source_loader, target_loader), (height, width) = self._loaders, self._gan.size
        source_rows, target_rows = (
            sampler.sample_batch(self.batch_size, self._run.rng) for sampler in self._samplers
        )
        size = height * 286 // 256, width * 144 // 128
        source_rows, sources = source_loader.load_batch(source_rows, size)
        _, targets = target_loader.load_batch(target_rows, size)
        if not (len(sources) and len(targets)):
            return None
        _, positives = source_loader.load_existing(self._sample_positives(source_rows), size)
        return torch.cat(
            [sources, positives if len(positives) == len(sources) else sources, targets]
        )

    def _compute_pair_losses(self, real: Tensor, gs: Tensor, ft: Tensor) -> tuple[Tensor, Tensor]:
        """Positive pairs are (s', G s) and (t, F t). Negative pairs are (G s, t) and (F t, s)."""
        s, s_prime, t, gs, ft = self._siamese(torch.cat([real, gs, ft])).chunk(5)
        positive = torch.cat([s_prime * gs, t * ft]).sum(1)
        negative = torch.cat([gs * t, ft * s]).sum(1)
        return compute_contrastive_loss(positive, negative), compute_circle_loss(positive, negative)

    def _update_network(self, index: int, loss: Tensor, learning_rate_factor: Tensor) -> None:
        optimizer = self._optimizers[index]
        loss.backward(inputs=list(self._networks[index].parameters()))  # type: ignore[no-untyped-call]
        set_learning_rates(optimizer, learning_rate_factor)
        optimizer.step()
        optimizer.zero_grad()

    def _run_optimizer_step(
        self, pixels: Tensor, factor: Tensor, plans: Tensor
    ) -> dict[str, Tensor]:
        real, weights = scale_pixels(flip_and_crop(pixels, self._gan.size)), self._settings
        (s, _, t), (g, f), (d_t, d_s) = real.chunk(3), self._generators, self._discriminators
        with autocast_gan(self._hardware):
            gs, gt = g(torch.cat([s, t])).chunk(2)
            fs, ft, fgs = f(torch.cat([s, t, gs])).chunk(3)
            adversarial = compute_adversarial_loss(d_t(gs), d_s(ft))
            cycle = compute_l1_loss((fgs, s), (g(ft), t))
            identity = compute_l1_loss((fs, s), (gt, t))
            contrastive, circle = self._compute_pair_losses(real, gs, ft)
        total = adversarial + self._gan.cycle_weight * cycle + weights.identity_weight * identity
        total = total + weights.contrastive_weight * contrastive + weights.circle_weight * circle
        self._update_network(_GENERATORS, total, factor)

        gs, ft = gs.detach(), ft.detach()
        with autocast_gan(self._hardware):
            target_scores = d_t(torch.cat([t, self._buffers[0].exchange_images(gs, plans[0])]))
            source_scores = d_s(torch.cat([s, self._buffers[1].exchange_images(ft, plans[1])]))
            siamese = torch.add(*self._compute_pair_losses(real, gs, ft))
        discriminator = compute_discriminator_loss(*target_scores.chunk(2))
        discriminator = discriminator + compute_discriminator_loss(*source_scores.chunk(2))
        self._update_network(_DISCRIMINATORS, discriminator, factor)
        self._update_network(_SIAMESE, siamese, factor)
        losses = {"adversarial": adversarial, "cycle": cycle, "identity": identity}
        losses |= {"contrastive": contrastive, "circle": circle, "discriminator": discriminator}
        return {f"{name}_loss": loss.detach() for name, loss in losses.items()}

    def run_step(self, schedule: Schedule) -> dict[str, Tensor]:
        if (pixels := self._load_batch()) is None:
            return {}
        factor = np.array(self._gan.decay(schedule.progress), dtype=np.float32)
        plans = [buffer.plan_exchange(self.batch_size, self._run.rng) for buffer in self._buffers]
        copy_to_device = self._hardware.copy_to_device
        return self._step(pixels, copy_to_device(factor), copy_to_device(np.stack(plans)))

    def state_dict(self) -> dict[str, Any]:
        """Omit the replay buffers, which would keep an erased image's translation on disk."""
        return {
            "networks": self._networks.state_dict(),
            "optimisers": [optimizer.state_dict() for optimizer in self._optimizers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._networks.load_state_dict(state["networks"])
        for optimizer, optimizer_state in zip(self._optimizers, state["optimisers"], strict=True):
            load_optimizer_state(optimizer, optimizer_state)
