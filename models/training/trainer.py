"""Runs a network's forward passes and optimization steps on one device."""

import time
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from models.arrays import Integers
from models.errors import TrainingError
from models.networks.export import normalize_pixels
from models.networks.first_stage import NetworkSplit, split_network
from models.networks.trainable import TorchNetwork
from models.training.augmentation import erase_rectangles, flip_and_shift, shift_maps
from models.training.cuda_graph import GraphedStep, StepFunction
from models.training.feature_cache import CompiledFirstStage, FeatureCache
from models.training.hardware import Hardware
from models.training.image_loader import ImageLoader
from models.training.optimizers import set_learning_rates
from models.training.task import ImageSet, Size

DIVERGED_MESSAGE = "training diverged: a value is not finite; try a lower learning_rate"


class Trainer:
    """Holds a network on a device.

    A batch is bytes (N, H, W, RGB), or while the first stage is frozen, its floating-point maps
    (N, h, w, C). `augment_batch` and `forward` take either, so a step does not distinguish them.

    Attributes:
        optimizer: a stage sets it before `set_objective`.
    """

    optimizer: torch.optim.Optimizer

    def __init__(self, network: TorchNetwork, images: ImageSet, hardware: Hardware) -> None:
        hardware.configure_process()
        self.network, self.hardware = network, hardware
        self._module: nn.Module = network.module.train().to(  # type: ignore[call-overload]
            hardware.device, memory_format=torch.channels_last
        )
        self._feature_cache: FeatureCache | None = None
        self._scaler = torch.GradScaler(
            hardware.device.type, enabled=hardware.dtype == torch.float16
        )
        preprocessing = network.preprocessing
        mean = preprocessing.mean[:: -1 if preprocessing.channels == "bgr" else 1]
        self._mean_color = hardware.copy_to_device((255 * np.array(mean)).astype(np.uint8))
        self.set_images(images)

    def set_images(self, images: ImageSet) -> None:
        resample = Image.Resampling[self.network.preprocessing.resample.upper()]
        self.loader = ImageLoader(images, resample, self.hardware)

    @cached_property
    def split(self) -> NetworkSplit | None:
        """The network's two parts, or None if the first cannot be frozen, as on a GPU."""
        return None if self.hardware.is_gpu else split_network(self.network)

    def freeze_first_stage(
        self,
        row_count: int,
        size: Size,
        directory: Path | None,
        on_chunk: Callable[[], object],
        *,
        has_mirrors: bool,
    ) -> None:
        """Cache the first stage's maps at `size`, and load them in place of pixels from now on."""
        assert self.split is not None
        compiled = CompiledFirstStage(self.split.first_stage, self.network.preprocessing, size)
        self._feature_cache = FeatureCache(
            compiled, self.loader, row_count, directory, has_mirrors=has_mirrors
        )
        self._feature_cache.store_maps(on_chunk)

    def unfreeze_first_stage(self) -> None:
        """Delete the cached maps, if any, and load pixels from now on."""
        if self._feature_cache:
            self._feature_cache.close()
        self._feature_cache = None

    def _load_existing(self, rows: Integers, size: Size) -> tuple[Integers, Tensor]:
        cache = self._feature_cache
        return cache.load_existing(rows) if cache else self.loader.load_existing(rows, size)

    def _load_batch(self, rows: Integers, size: Size) -> tuple[Integers, Tensor]:
        cache = self._feature_cache
        return cache.load_batch(rows) if cache else self.loader.load_batch(rows, size)

    def forward(self, batch: Tensor, *, training: bool) -> Tensor:
        """Return the float32 features (N, D) of `batch`."""
        if batch.is_floating_point():
            assert self.split is not None
            module, inputs = self.split.later_stages, batch.float().permute(0, 3, 1, 2)
        else:
            module, inputs = self._module, normalize_pixels(batch, self.network.preprocessing)
        if module.training != training:
            module.train(training)
        with self.hardware.autocast():
            features: Tensor = module(inputs)
        return features.float()

    @torch.no_grad()
    def time_forward(self, pixels: Tensor) -> tuple[float, float]:
        """Return the seconds that the first stage takes, or 0 with no `split`, and the others."""
        start_time, batch = time.monotonic(), pixels
        if self.split:
            self._module.train()
            with self.hardware.autocast():
                inputs = normalize_pixels(pixels, self.network.preprocessing)
                batch = self.split.first_stage(inputs).permute(0, 2, 3, 1)
        split_time = time.monotonic() if self.split else start_time
        self.forward(batch, training=True).cpu()
        return split_time - start_time, time.monotonic() - split_time

    def augment_batch(self, batch: Tensor) -> Tensor:
        if batch.is_floating_point():
            maps = shift_maps(batch).float()
            return erase_rectangles(maps, maps.mean((0, 1, 2)))
        return erase_rectangles(flip_and_shift(batch), self._mean_color)

    @torch.no_grad()
    def update_batch_norms(self, batches: Iterable[Integers], size: Size) -> None:
        """Update the running statistics with each batch of rows, without changing any weight."""
        for batch in batches:
            rows, inputs = self._load_batch(batch, size)
            if len(rows):
                self.forward(inputs, training=True)

    @torch.no_grad()
    def embed_images(self, rows: Integers, size: Size) -> tuple[Integers, Tensor]:
        """Return the `rows` that are not deleted, and their unit features."""
        batch_size, row_batches, feature_batches = self.hardware.inference_batch_size, [], []
        for offset in range(0, len(rows), batch_size):
            batch, inputs = self._load_existing(rows[offset : offset + batch_size], size)
            if len(batch):
                row_batches.append(batch)
                feature_batches.append(functional.normalize(self.forward(inputs, training=False)))
        if not row_batches:
            raise TrainingError("training stopped: all of its images have been erased")
        features = torch.cat(feature_batches)
        if not features.isfinite().all():
            raise TrainingError(DIVERGED_MESSAGE)
        return np.concatenate(row_batches), features

    def set_objective(self, compute_losses: StepFunction) -> None:
        """Set the function whose losses `run_step` sums and minimizes.

        It takes the batch, the rows that were loaded, and the further arrays given to `run_step`.
        Call this again after replacing the optimizer or any tensor that the function uses.
        """
        self._step = GraphedStep(partial(self._run_optimizer_step, compute_losses))

    def _run_optimizer_step(
        self, compute_losses: StepFunction, factor: Tensor, *inputs: Tensor
    ) -> dict[str, Tensor]:
        losses = compute_losses(*inputs)
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()  # type: ignore[no-untyped-call]
        set_learning_rates(self.optimizer, factor)
        self._scaler.step(self.optimizer)
        self.optimizer.zero_grad()
        self._scaler.update()
        return {name: loss.detach() for name, loss in losses.items()}

    def run_step(
        self, rows: Integers, size: Size, learning_rate_factor: float, *arrays: Integers
    ) -> dict[str, Tensor]:
        """Queue one optimization step. Return its losses, or none if its images are deleted."""
        rows, batch = self._load_batch(rows, size)
        if not len(rows):
            return {}
        factor = np.array(learning_rate_factor, dtype=np.float32)
        copy_to_device = self.hardware.copy_to_device
        return self._step(copy_to_device(factor), batch, *map(copy_to_device, (rows, *arrays)))

    def state_dict(self) -> dict[str, Any]:
        """Return the weights and the loss scaler's state. Each stage saves its own optimizer."""
        return {"network": self._module.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._module.load_state_dict(state["network"])
        if state["scaler"]:  # It is empty unless the checkpoint was written in float16.
            self._scaler.load_state_dict(state["scaler"])
