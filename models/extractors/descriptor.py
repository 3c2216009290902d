"""The base class of hand-crafted descriptors: a per-image kernel, then a count sketch."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from models.arrays import Doubles, Floats, Mask, Pixels, l2_normalize
from models.extractors.base import Extractor


class Descriptor(Extractor):
    """An extractor that needs no trained weights.

    The embedding is a count sketch: each value, times its entry in `weights` and a fixed sign, is
    added to one of 2,048 sums. `kernel` writes one image's descriptor into an output array.
    """

    resample = Image.Resampling.BICUBIC
    dimension = 2048
    precision = "float64"

    def __init__(self, kernel: Callable[[Pixels, Floats], None], weights: Mask | Doubles) -> None:
        self._kernel = kernel
        # Stored vectors depend on these random values. NumPy keeps RandomState's stream stable.
        rng = np.random.RandomState(0)
        indices = np.flatnonzero(weights)
        shape = (-(-len(indices) // self.dimension), self.dimension)
        self._sources = np.zeros(shape, dtype=np.int64)
        self._signs = np.zeros(shape, dtype=np.float32)
        self._sources.flat[: len(indices)] = rng.permutation(indices)
        self._signs.flat[: len(indices)] = rng.choice([-1, 1], len(indices)) * weights[indices]
        # Trigger JIT compilation here, so that no request waits for it.
        self.describe(np.zeros((1, *self.size, 3), dtype=np.uint8))

    def describe(self, batch: Pixels) -> Floats:
        if batch.shape[1:] != (*self.size, 3) or batch.dtype != np.uint8:
            name, (height, width) = type(self).__name__.upper(), self.size
            raise ValueError(
                f"{name} takes uint8 (N, {height}, {width}, 3), not {batch.dtype} {batch.shape}"
            )
        descriptors = np.empty((len(batch), sum(self.parts)), dtype=np.float32)
        for image, descriptor in zip(batch, descriptors, strict=True):
            # A copy is contiguous and writable, so one compiled version serves every batch.
            self._kernel(image.copy(), descriptor)
        return descriptors

    def embed(self, batch: Pixels) -> Floats:
        return self._compute_count_sketch(self.describe(batch))

    def _compute_count_sketch(self, descriptors: Floats) -> Floats:
        return l2_normalize((descriptors.take(self._sources, axis=1) * self._signs).sum(axis=1))
