"""The abstract base class of feature extractors."""

from abc import ABC, abstractmethod

import numpy as np
from PIL import Image

from models.arrays import Floats, Pixels, l2_normalize
lazy from models.kernels.upsample import upsample_bilinear  # Numba is slow to import.


def resize_crop(crop: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Pixels:
    if crop.mode != "RGB":
        raise ValueError(f"a crop must be RGB, not {crop.mode}")
    height, width = size
    if resample == Image.Resampling.BILINEAR and crop.height <= height and crop.width <= width:
        return upsample_bilinear(np.asarray(crop), height, width)
    return np.asarray(crop.resize((width, height), resample))


class Extractor(ABC):
    """Maps crops to vectors. It is thread-safe, and each call uses one core.

    Attributes:
        size: height and width of the input.
        resample: the resampling filter for resizing.
        dimension: length of the embedding.
        precision: the arithmetic in use, for reports.
        parts: lengths of the full descriptor's parts, which learning normalises separately.
    """

    size: tuple[int, int]
    resample: Image.Resampling
    dimension: int
    precision: str
    parts: tuple[int, ...]

    def prepare(self, crop: Image.Image) -> Pixels:
        """Resize an RGB `crop` to (height, width, 3)."""
        return resize_crop(crop, self.size, self.resample)

    @abstractmethod
    def describe(self, batch: Pixels) -> Floats:
        """Return descriptors (N, D), within float16 range, of a `batch` (N, height, width, 3)."""

    def embed(self, batch: Pixels) -> Floats:
        """Return unit-length embeddings (N, `dimension`), to be compared by dot product."""
        return l2_normalize(self.describe(batch))
