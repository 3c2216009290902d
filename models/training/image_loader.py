"""Loads stored crops as batches of pixels on the training device."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from models.arrays import Integers, Pixels
from models.cpu_count import CPU_COUNT
from models.extractors.base import resize_crop
from models.training.hardware import Hardware
from models.training.task import ImageSet, Size

_DECODE_CHUNK_SIZE = 32
# Decoding small crops holds the GIL for part of the time, so more threads gain nothing.
_MAX_DECODE_THREADS = 4


def replace_deleted_rows(
    rows: Integers,
    existing_rows: Integers,
    values: Tensor,
    copy_to_device: Callable[[Integers], Tensor],
) -> tuple[Integers, Tensor]:
    """Expand `existing_rows` and their `values` to the length of `rows` by repeating neighbors."""
    if 0 < len(existing_rows) < len(rows):
        indices = (np.isin(rows, existing_rows).cumsum() - 1).clip(0, len(existing_rows) - 1)
        return existing_rows[indices], values[copy_to_device(indices)]
    return existing_rows, values


class ImageLoader:
    """Decodes and resizes images, and caches the first rows in `hardware.cache_bytes`.

    A cached image is checked for deletion each time that it is loaded.
    """

    def __init__(self, images: ImageSet, resample: Image.Resampling, hardware: Hardware) -> None:
        self.images, self._resample, self._hardware = images, resample, hardware
        self._cache = torch.empty(0, 0, 0, 3)
        self._is_cached = np.zeros(len(images), dtype=bool)

    def _decode_chunk(self, rows: Integers, size: Size) -> tuple[Integers, Pixels]:
        existing_rows: list[int] = []
        pixels = np.empty((len(rows), *size, 3), dtype=np.uint8)
        crops = self.images.read_crops(rows) if len(rows) else ()
        for row, crop in zip(rows, crops, strict=True):
            if crop is not None:
                pixels[len(existing_rows)] = resize_crop(crop, size, self._resample)
                existing_rows.append(row)
        return np.array(existing_rows, dtype=np.int64), pixels[: len(existing_rows)]

    def decode_images(self, rows: Integers, size: Size) -> tuple[Integers, Tensor]:
        """Like `load_existing`, but bypass the cache. Thread-safe."""
        if len(rows) <= _DECODE_CHUNK_SIZE:
            rows, pixels = self._decode_chunk(rows, size)
        else:
            chunks = np.array_split(rows, math.ceil(len(rows) / _DECODE_CHUNK_SIZE))
            with ThreadPoolExecutor(min(CPU_COUNT, _MAX_DECODE_THREADS)) as pool:
                decoded = list(pool.map(self._decode_chunk, chunks, repeat(size)))
            rows, pixels = map(np.concatenate, zip(*decoded, strict=True))
        return rows, self._hardware.copy_to_device(pixels)

    def _reset_cache(self, size: Size) -> None:
        capacity = min(len(self.images), self._hardware.cache_bytes // (3 * math.prod(size)))
        del self._cache
        self._cache = torch.empty(
            capacity, *size, 3, dtype=torch.uint8, device=self._hardware.device
        )
        self._is_cached[:] = False

    def load_existing(self, rows: Integers, size: Size) -> tuple[Integers, Tensor]:
        """Return the `rows` that are not deleted, in order, and their bytes (N, H, W, RGB)."""
        if self._cache.shape[1:3] != size:
            self._reset_cache(size)
        if not len(self._cache):
            return self.decode_images(rows, size)
        copy_to_device = self._hardware.copy_to_device
        rows = rows[self.images.mask_existing(rows)]
        decoded_rows, decoded = self.decode_images(np.unique(rows[~self._is_cached[rows]]), size)
        if cacheable_count := int(np.searchsorted(decoded_rows, len(self._cache))):
            self._cache[copy_to_device(decoded_rows[:cacheable_count])] = decoded[:cacheable_count]
            self._is_cached[decoded_rows[:cacheable_count]] = True
        rows = rows[self._is_cached[rows] | np.isin(rows, decoded_rows)]
        pixels = self._cache[copy_to_device(rows.clip(max=len(self._cache) - 1))]
        if len(misses := np.flatnonzero(~self._is_cached[rows])):
            decoded_indices = np.searchsorted(decoded_rows, rows[misses])
            pixels[copy_to_device(misses)] = decoded[copy_to_device(decoded_indices)]
        return rows, pixels

    def load_batch(self, rows: Integers, size: Size) -> tuple[Integers, Tensor]:
        """Like `load_existing`, but replace each deleted image with an adjacent one.

        Batch norm, triplets and CUDA graphs need the batch's shape and order. The result is empty
        if every image is deleted.
        """
        existing_rows, pixels = self.load_existing(rows, size)
        return replace_deleted_rows(rows, existing_rows, pixels, self._hardware.copy_to_device)
