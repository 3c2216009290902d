"""The head of the kernel methods: an image's kernel values against landmarks, projected."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.arrays import Floats, Integers, l2_normalize
from models.learning.head import Head

BLOCK_ROWS = 512


def normalise_parts(values: Floats, mean: Floats, parts: Integers) -> Floats:
    """Centre `values` (N, D) in place, and scale all parts equally to a total norm of 1."""
    values -= mean
    for part in np.split(values, np.cumsum(parts)[:-1], axis=1):
        part /= np.sqrt(np.maximum(len(parts) * np.vecdot(part, part), 1e-24))[:, None]
    return values


def compute_gaussian_kernel(cosines: Floats, rate: float) -> Floats:
    """Return exp(-`rate` × squared distance), given the `cosines` between unit vectors."""
    exponents = cosines - 1
    exponents *= 2 * rate
    return np.exp(exponents, out=exponents)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A weighted sum of linear and Gaussian kernels, over E extractors and L landmark images.

    Attributes:
        means, parts: how each extractor's descriptor is normalised.
        landmarks: each extractor's normalised descriptors (L, length).
        linear: (E,) the weights of the linear kernels.
        rates, weights: (E, G) of the Gaussian kernels. G may be 0.
    """

    means: tuple[Floats, ...]
    parts: tuple[Integers, ...]
    landmarks: tuple[Floats, ...]
    linear: Floats
    rates: Floats
    weights: Floats

    def fuse_cosines(self, cosines: Iterable[Floats]) -> Floats:
        """Return kernel values (N, L) from each extractor's cosines (N, L)."""
        kernel_values: Any = 0
        for index, matrix in enumerate(cosines):
            kernel_values += self.linear[index] * matrix
            for rate, weight in zip(self.rates[index], self.weights[index], strict=True):
                kernel_values += weight * compute_gaussian_kernel(matrix, rate)
        return np.asarray(kernel_values)

    def project_descriptors(
        self, descriptors: Sequence[NDArray[Any]], projection: Floats
    ) -> Floats:
        """Return the kernel values of `descriptors` times `projection` (L, D), in blocks."""
        lengths, expected_lengths = (
            [descriptor.shape[1] for descriptor in descriptors],
            [len(mean) for mean in self.means],
        )
        if lengths != expected_lengths:
            raise ValueError(
                f"descriptors of lengths {expected_lengths} were fitted, not {lengths}"
            )
        extractor_inputs = list(
            zip(descriptors, self.means, self.parts, self.landmarks, strict=True)
        )
        embeddings = np.empty((len(descriptors[0]), projection.shape[1]), dtype=np.float32)
        for start in range(0, len(embeddings), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            cosines = (
                normalise_parts(values[block].astype(np.float32), mean, parts) @ landmarks.T
                for values, mean, parts, landmarks in extractor_inputs
            )
            embeddings[block] = self.fuse_cosines(cosines) @ projection
        return embeddings


@dataclass(frozen=True, eq=False)
class KernelHead(Kernel, Head):
    """Projects kernel values, then converts Euclidean distances to angles.

    Attributes:
        projection: (L, D).
        viewpoint: (D + 1,) the origin for angles: the projected training mean, offset along an
            extra axis by the standard deviation, so that distance from the mean is preserved.
    """

    kind = "kernel"
    uses_cameras = False

    projection: Floats
    viewpoint: Floats

    def apply(self, descriptors: Sequence[Floats], cameras: Integers) -> Floats:
        embeddings = self.project_descriptors(descriptors, self.projection)
        return l2_normalize(np.pad(embeddings, ((0, 0), (0, 1))) - self.viewpoint)
