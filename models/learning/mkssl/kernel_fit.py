"""Fits a kernel to training images: landmarks, bandwidths and weights (Yang et al. 2017)."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from models.arrays import Doubles, Floats, Integers, Mask
from models.errors import TrainingError
from models.learning.examples import Descriptor, LabelArrays
from models.learning.head import UNKNOWN
from models.learning.mkssl.kernel_head import (
    BLOCK_ROWS,
    Kernel,
    compute_gaussian_kernel,
    normalise_parts,
)

# `plain` is the dot product of the joined descriptors, with every part of length 1.
KernelType = Literal["multi", "linear", "plain"]
# A replacement for `_compute_cosines` that runs on another device.
CosineFunction = Callable[[Descriptor, Floats, Integers, int], tuple[Floats, Floats]]

_BANDWIDTHS = np.linspace(2, 3, 11)
_HASHED_VALUES = 256


@dataclass(frozen=True)
class KernelMatrix:
    """The kernel values of N training images. The first L images are the landmarks.

    `values` has shape (N, L), and `labels` follows its row order.
    """

    kernel: Kernel
    values: Doubles
    labels: LabelArrays

    def compute_orthonormal_basis(self) -> Doubles:
        """Return the Nyström basis (L, D) that maps `values` to orthonormal coordinates."""
        spectrum, vectors = np.linalg.eigh(self.values[: self.values.shape[1]])
        mask = spectrum > max(1e-6 * spectrum[-1], 0)
        mask[-1] = True
        return np.asarray(vectors[:, mask] / np.sqrt(np.maximum(spectrum[mask], 1e-12)))


def fit_kernel(
    descriptors: Sequence[Descriptor],
    labels: LabelArrays,
    rng: np.random.Generator,
    kernel_type: KernelType,
    max_landmarks: int,
    *,
    labelled_only: bool,
    cosine_function: CosineFunction | None = None,
) -> KernelMatrix:
    """Fit a kernel to `descriptors`. Means use all images, even if `labelled_only` is set."""
    rows = _argsort_by_hash(descriptors, labels, rng)
    means = tuple(_compute_mean(descriptor, rows) for descriptor in descriptors)
    is_labelled = labels.identities[rows] != UNKNOWN
    if labelled_only:
        rows = rows[is_labelled]
    else:
        # Labelled images take priority for up to half of the landmarks.
        is_prioritised = is_labelled & (np.cumsum(is_labelled) <= max_landmarks // 2)
        rows = np.concatenate([rows[is_prioritised], rows[~is_prioritised]])
    labels = LabelArrays(labels.identities[rows], labels.cameras[rows], labels.tracks[rows])
    parts = tuple(np.array(descriptor.parts, dtype=np.int64) for descriptor in descriptors)
    inputs = zip(descriptors, means, strict=True)
    compute_cosines = cosine_function or _compute_cosines
    results = [
        compute_cosines(descriptor, mean, rows, max_landmarks) for descriptor, mean in inputs
    ]
    basis, cosines = zip(*results, strict=True)
    if kernel_type == "plain":
        empty_parameters = np.empty((len(parts), 0), dtype=np.float32)
        mixture = (
            np.array([len(array) for array in parts], dtype=np.float32),
            empty_parameters,
            empty_parameters,
        )
    else:
        mixture = _fit_mixture(cosines, labels.identities, kernel_type)
    kernel = Kernel(means, parts, basis, *mixture)
    values = np.empty(cosines[0].shape)
    for block in _build_slices(len(rows)):
        values[block] = kernel.fuse_cosines(array[block] for array in cosines)
    return KernelMatrix(kernel, values, labels)


def _build_slices(stop: int, start: int = 0, step: int = BLOCK_ROWS) -> list[slice]:
    return [slice(offset, offset + step) for offset in range(start, stop, step)]


def _argsort_by_hash(
    descriptors: Sequence[Descriptor], labels: LabelArrays, rng: np.random.Generator
) -> Integers:
    """Return a pseudo-random row order that depends only on the images' values.

    The input order may leak identities, so landmarks, ties and rounding must not depend on it.
    """
    columns = [
        np.sort(rng.integers(sum(descriptor.parts), size=_HASHED_VALUES))
        for descriptor in descriptors
    ]
    sampled_values = np.hstack(
        [
            descriptor.values[:, indices]
            for descriptor, indices in zip(descriptors, columns, strict=True)
        ]
    )
    hashes = np.array([zlib.crc32(row.tobytes()) for row in sampled_values.astype(np.float32)])
    return np.lexsort((labels.tracks, labels.identities, labels.cameras, hashes))


def _compute_mean(descriptor: Descriptor, rows: Integers) -> Floats:
    total = np.zeros(sum(descriptor.parts))
    for block in _build_slices(len(rows), step=16):
        total += descriptor.values[rows[block]].astype(np.float32, copy=False).sum(axis=0)
    if not np.isfinite(total).all():
        raise TrainingError("a descriptor contains a value that is not finite")
    return (total / len(rows)).astype(np.float32)


def _normalise_rows(descriptor: Descriptor, mean: Floats, rows: Integers) -> Floats:
    normalised_rows = np.empty((len(rows), len(mean)), dtype=np.float32)
    for block in _build_slices(len(rows), step=8):  # Blocks fit in the CPU cache.
        normalised_rows[block] = descriptor.values[rows[block]]
        normalise_parts(normalised_rows[block], mean, np.array(descriptor.parts))
    return normalised_rows


def _compute_cosines(
    descriptor: Descriptor, mean: Floats, rows: Integers, max_landmarks: int
) -> tuple[Floats, Floats]:
    """Return the normalised landmarks (L, length), and each row's cosines to them (N, L)."""
    basis = _normalise_rows(descriptor, mean, rows[:max_landmarks])
    cosines = np.empty((len(rows), len(basis)), dtype=np.float32)
    cosines[: len(basis)] = basis @ basis.T
    for block in _build_slices(len(rows), start=len(basis)):
        cosines[block] = _normalise_rows(descriptor, mean, rows[block]) @ basis.T
    return basis, cosines


def _fit_mixture(
    cosines: Sequence[Floats], identities: Integers, kernel_type: KernelType
) -> tuple[Floats, Floats, Floats]:
    """Return `Kernel.linear`, `rates` and `weights`, with weights proportional to alignment."""
    rows = np.flatnonzero(identities != UNKNOWN)
    columns = rows[rows < cosines[0].shape[1]]
    ideal_kernel = identities[rows, None] == identities[columns]
    linear_weights, rates, weights = [], [], []
    for matrix in cosines:
        labelled_cosines = matrix[np.ix_(rows, columns)]
        mean_squared_distance = max(2 - 2 * matrix.mean(dtype=np.float64), 1e-6)
        widths = _BANDWIDTHS * mean_squared_distance if kernel_type == "multi" else np.empty(0)
        rates.append((1 / widths).astype(np.float32))
        weights.append(
            [
                _compute_alignment(compute_gaussian_kernel(labelled_cosines, rate), ideal_kernel)
                for rate in rates[-1]
            ]
        )
        linear_weights.append(
            _compute_alignment(labelled_cosines, ideal_kernel) if kernel_type == "linear" else 0.0
        )
    total = np.float32(np.sum(linear_weights) + np.sum(weights))
    return (
        np.array(linear_weights, dtype=np.float32) / total,
        np.array(rates),
        np.array(weights, dtype=np.float32) / total,
    )


def _compute_alignment(kernel: Floats, ideal_kernel: Mask) -> float:
    """Return the cosine between `kernel` and the same-identity `ideal_kernel`, at least 1e-12."""
    norms = np.sqrt(np.vecdot(kernel, kernel).sum(dtype=np.float64) * ideal_kernel.sum())
    return float(max(kernel[ideal_kernel].sum(dtype=np.float64) / max(norms, 1e-12), 1e-12))
