"""GOG, the Gaussian of Gaussians descriptor (Matsukawa et al., CVPR 2016). It needs no weights."""

import math

import numpy as np

from models.arrays import Doubles, Floats, Integers, Pixels
from models.extractors.descriptor import Descriptor
from models.kernels.gog_gaussians import ORDERS, SIZE, STRIPS, compute_gog

# Ordered top to bottom. The outer strips contain more background, and vary more with the pose.
_STRIP_WEIGHTS = (0.7, 1, 1, 1, 0.8, 0.6, 0.5)


def _permute_triangle(order: Integers) -> Integers:
    """Return the upper-triangle permutation of a symmetric matrix whose axes follow `order`."""
    rows, columns = np.triu_indices(len(order))
    indices = np.empty((len(order), len(order)), dtype=np.int64)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
    return indices[order[rows], order[columns]]


def _build_mirror_permutation() -> Integers:
    """Return the descriptor permutation for a horizontal flip, which swaps two gradient bins."""
    strips: list[Integers] = []
    for order in ORDERS:
        pixel = np.arange(math.isqrt(2 * (order - 1)))
        pixel[[2, 4]] = 4, 2
        strip = _permute_triangle(np.append(_permute_triangle(pixel), order - 1))
        for _ in range(STRIPS):
            strips.append(strip + sum(map(len, strips)))
    return np.concatenate(strips)


def _build_sketch_weights(mirror: Integers) -> Doubles:
    """Return weights for a descriptor plus its `mirror`, counting each symmetric pair once."""
    triangles = (np.triu_indices(order) for order in ORDERS)
    weights = np.concatenate([np.kron(_STRIP_WEIGHTS, rows != cols) for rows, cols in triangles])
    indices = np.arange(len(mirror))
    return np.asarray(weights * np.select([indices < mirror, indices == mirror], [math.sqrt(2), 1]))


class Gog(Descriptor):
    """The GOG extractor. `compute_gog` returns 27,622 values, by variant, strip and component.

    The embedding is invariant to horizontal flips, and weights the torso most. It omits the strip
    matrices' diagonals, which have high variance and discriminate poorly.
    """

    size = SIZE
    parts = tuple(STRIPS * order * (order + 1) // 2 for order in ORDERS)

    def __init__(self) -> None:
        self._mirror = _build_mirror_permutation()
        super().__init__(compute_gog, _build_sketch_weights(self._mirror))

    def embed(self, batch: Pixels) -> Floats:
        descriptors = self.describe(batch)
        return self._compute_count_sketch(descriptors + descriptors.take(self._mirror, axis=1))
