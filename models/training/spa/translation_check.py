"""Detects a failed style transfer, and measures how far it moved the source."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from models.arrays import Integers
from models.networks.export import normalize_pixels
from models.networks.trainable import TorchNetwork
from models.training.task import ImageSet
from models.training.trainer import Trainer

Fault = Literal["inverted", "garbled", "copied"]

_MIN_CORRELATION = 0.3
_MIN_CHANGE = 1.0
# Pixels are compared at a low resolution, so that resizing and fine noise do not count.
_THUMBNAIL_SIZE = (64, 32)
_BATCH_SIZE = 16


@dataclass(frozen=True)
class TranslationCheck:
    """The `translation` object of a model's training report.

    Attributes:
        correlation: between the originals' and the translations' pixels, in the worst channel.
        change: their mean absolute difference, in gray levels.
        mmd_before, mmd_after: the squared MMD between the source's features and the target's.
        style_before, style_after: the same for the statistics of the network's first layer.
        self_retrieval: the fraction of translations whose nearest original is their own.
    """

    images: int
    fault: Fault | None
    correlation: float
    change: float
    mmd_before: float
    mmd_after: float
    style_before: float
    style_after: float
    self_retrieval: float


def compare_pixels(originals: Tensor, translations: Tensor) -> tuple[Fault | None, float, float]:
    """Return the fault, the correlation and the change between two batches (N, H, W, RGB)."""
    before, after = (pixels.flatten(1, 2).float() for pixels in (originals, translations))
    centered = [(pixels - pixels.mean(1, keepdim=True)).flatten(0, 1) for pixels in (before, after)]
    correlation = torch.cosine_similarity(centered[0], centered[1], dim=0).min().item()
    change = (after - before).abs().mean().item()
    fault: Fault | None = None
    if change < _MIN_CHANGE:
        fault = "copied"
    elif correlation < _MIN_CORRELATION:
        fault = "inverted" if correlation < -_MIN_CORRELATION else "garbled"
    return fault, correlation, change


def compute_squared_mmd(first: Tensor, second: Tensor, bandwidth: Tensor) -> float:
    """Return the unbiased estimate (Gretton et al. 2012) under the kernel exp(-d² / bandwidth)."""

    def average_kernel(distances: Tensor) -> Tensor:
        return (-distances.square() / bandwidth).exp().mean()

    within = average_kernel(torch.pdist(first)) + average_kernel(torch.pdist(second))
    return (within - 2 * average_kernel(torch.cdist(first, second))).nan_to_num().item()


def _compare_to_target(before: Tensor, after: Tensor, target: Tensor) -> tuple[float, float]:
    bandwidth = torch.cdist(before, target).square().median()
    return (
        round(compute_squared_mmd(before, target, bandwidth), 4),
        round(compute_squared_mmd(after, target, bandwidth), 4),
    )


@torch.no_grad()
def _compute_style_statistics(network: TorchNetwork, pixels: Tensor) -> Tensor:
    """Return the mean and deviation of each of the first layer's maps (Li et al. 2017)."""
    first_layer = next(layer for layer in network.module.modules() if isinstance(layer, nn.Conv2d))
    batches = torch.split(pixels, _BATCH_SIZE)
    outputs = (first_layer(normalize_pixels(batch, network.preprocessing)) for batch in batches)
    return torch.cat([torch.cat(torch.std_mean(maps, dim=(2, 3)), dim=1) for maps in outputs])


@dataclass(frozen=True)
class _ImageStatistics:
    rows: Integers
    thumbnails: Tensor
    features: Tensor
    style: Tensor


def _compute_statistics(trainer: Trainer, images: ImageSet, rows: Integers) -> _ImageStatistics:
    size = trainer.network.preprocessing.height, trainer.network.preprocessing.width
    trainer.set_images(images)
    # Read only once, since an image may be erased between two reads.
    rows, pixels = trainer.loader.load_existing(rows, size)
    crops = dict(zip(rows, map(Image.fromarray, pixels.cpu().numpy()), strict=True))
    trainer.set_images(replace(images, read_crops=lambda batch: map(crops.get, batch)))
    _, features = trainer.embed_images(rows, size)
    _, thumbnails = trainer.loader.load_existing(rows, _THUMBNAIL_SIZE)
    style = _compute_style_statistics(trainer.network, pixels)
    return _ImageStatistics(rows, thumbnails, features, style)


def check_translations(
    trainer: Trainer,
    originals: ImageSet,
    translations: ImageSet,
    source_rows: Integers,
    target_rows: Integers,
) -> TranslationCheck:
    """`trainer` loads the target's images without a cache, and has trained on no translation."""
    target = _compute_statistics(trainer, trainer.loader.images, target_rows)
    before = _compute_statistics(trainer, originals, source_rows)
    after = _compute_statistics(trainer, translations, before.rows)
    translated = np.flatnonzero(np.isin(before.rows, after.rows))
    fault, correlation, change = compare_pixels(before.thumbnails[translated], after.thumbnails)
    scale = torch.cat([before.style, target.style]).std(0) + 1e-4
    nearest = before.rows[(after.features @ before.features.T).argmax(1).cpu().numpy()]
    return TranslationCheck(
        len(after.rows),
        fault,
        round(correlation, 3),
        round(change, 1),
        *_compare_to_target(before.features, after.features, target.features),
        *_compare_to_target(before.style / scale, after.style / scale, target.style / scale),
        round(float((nearest == after.rows).mean()), 3),
    )
