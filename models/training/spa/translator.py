"""Runs a style transfer generator over stored crops."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from models.arrays import Integers
from models.training.hardware import Hardware
from models.training.image_loader import ImageLoader
from models.training.task import ImageSet, Size

_BATCH_SIZE = 16


def scale_pixels(pixels: Tensor) -> Tensor:
    """Convert bytes (N, H, W, RGB) to (N, 3, H, W) in [-1, 1]."""
    return (pixels / 127.5 - 1).permute(0, 3, 1, 2)


def create_gan_loader(images: ImageSet, hardware: Hardware) -> ImageLoader:
    """Limit the loader to half of the cache, since there is one for each domain."""
    hardware = replace(hardware, cache_bytes=hardware.cache_bytes // 2)
    return ImageLoader(images, Image.Resampling.BICUBIC, hardware)


def autocast_gan(hardware: Hardware) -> torch.autocast:
    """Use bfloat16 or float32, since a GAN's gradients underflow in float16."""
    return hardware.autocast(enabled=hardware.dtype == torch.bfloat16)


@dataclass(frozen=True)
class Translator:
    generator: nn.Module
    size: Size
    images: ImageSet
    hardware: Hardware

    @torch.no_grad()
    def translate_images(self, rows: Integers) -> dict[int, Image.Image]:
        """Return the translations of the `rows` that are not deleted, keyed by row."""
        translations: dict[int, Image.Image] = {}
        loader = create_gan_loader(self.images, replace(self.hardware, cache_bytes=0))
        for offset in range(0, len(rows), _BATCH_SIZE):
            batch, pixels = loader.load_existing(rows[offset : offset + _BATCH_SIZE], self.size)
            if len(batch):
                with autocast_gan(self.hardware):
                    outputs = self.generator(scale_pixels(pixels)).permute(0, 2, 3, 1)
                arrays = (127.5 * (outputs.clamp(-1, 1) + 1)).round().byte().cpu().numpy()
                translations.update(zip(batch.tolist(), map(Image.fromarray, arrays), strict=True))
        return translations


class TranslationCache:
    """Translates each image when it is first read, and stores it in an unlinked temporary file."""

    def __init__(self, translator: Translator, directory: Path | None) -> None:
        self._translator, count = translator, len(translator.images)
        self._is_cached, self._lock = np.zeros(count, dtype=bool), threading.Lock()
        with TemporaryFile(dir=directory) as file:
            self._pixels = np.memmap(file, np.uint8, "w+", shape=(count, *translator.size, 3))

    def read_crops(self, rows: Integers) -> Iterator[Image.Image | None]:
        """Yield each row's translation, or None if its original is deleted."""
        with self._lock:
            missing_rows = np.unique(rows[~self._is_cached[rows]])
            for row, image in self._translator.translate_images(missing_rows).items():
                self._pixels[row], self._is_cached[row] = np.asarray(image), True
        is_available = self._is_cached[rows] & self._translator.images.mask_existing(rows)
        for row, available in zip(rows, is_available, strict=True):
            yield Image.fromarray(self._pixels[row]) if available else None
