"""Reads full descriptors in blocks, and reduces them to camera-centred principal coordinates."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from models.arrays import Doubles, Floats, Integers, l2_normalize
from models.errors import TrainingError
from models.learning.auto.head import get_mean_indices, split_bands
from models.learning.examples import Descriptor, LabelArrays
from models.learning.head import UNKNOWN

_BLOCK_ROWS = 256
_BANDS = 3
_MIN_BANDED_LENGTH = 4096
_COORDINATES = 512
_LANDMARKS = 2048
# Weight, in images, with which a camera's mean is shrunk towards the overall mean.
_SHRINKAGE = 4
# The mean of fewer images would expose their descriptors in the head file.
_MIN_IMAGES_PER_MEAN = 3
_MAX_CAMERA_MEANS = 256
_EIGENVALUE_TOLERANCE = 1e-6
_SEGMENTS = 24
_AUGMENTATION_WEIGHT = 0.1


@dataclass(frozen=True)
class Reduction:
    """The camera means and principal bases of one extractor's descriptors.

    Attributes:
        means, parts: as in `AutoHead`.
        bases: for each band, orthonormal columns (its length, K).
        energies: each band's mean fraction of the descriptor's squared length.
    """

    means: Floats
    parts: Integers
    bases: list[Floats]
    energies: Doubles


def argsort_by_checksum(descriptors: list[Descriptor], labels: LabelArrays) -> Integers:
    """Return row indices sorted by checksum, so that the fit is independent of input order."""
    checksums = np.zeros(len(labels.cameras), dtype=np.int64)
    for descriptor in descriptors:
        for row, values in enumerate(np.asarray(descriptor.values)):
            checksums[row] = zlib.crc32(values.tobytes(), checksums[row])
    return np.lexsort((labels.tracks, labels.identities, labels.cameras, checksums))


def select_centred_cameras(cameras: Integers) -> Integers:
    camera_ids, counts = np.unique(cameras[cameras != UNKNOWN], return_counts=True)
    largest_indices = np.argsort(-counts, kind="stable")[:_MAX_CAMERA_MEANS]
    return np.sort(camera_ids[largest_indices[counts[largest_indices] >= _MIN_IMAGES_PER_MEAN]])


def _compute_principal_directions(rows: Floats, max_count: int) -> Floats:
    """Return up to `max_count` principal directions of `rows`, as orthonormal columns."""
    is_wide = len(rows) < rows.shape[1]
    values, vectors = linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows, driver="evd")
    threshold = _EIGENVALUE_TOLERANCE * values.max(initial=0) + 1e-12
    indices = np.flatnonzero(values > threshold)[::-1][:max_count]
    leading_vectors = vectors[:, indices]
    return np.asarray(
        rows.T @ (leading_vectors / np.sqrt(values[indices])) if is_wide else leading_vectors
    )


def reduce_descriptor(
    descriptor: Descriptor,
    order: Integers,
    cameras: Integers,
    weights: Floats,
    on_progress: Callable[[float], object],
) -> tuple[Reduction, list[Floats]]:
    """Return the reduction of `descriptor`, and each normalised band's coordinates (N, K).

    Args:
        order: (N,) the rows to read. The other arguments and the result follow this order.
        weights: (N,) each row's weight, which is 1 for an independent image.
        on_progress: called with the completed fraction.
    """
    camera_ids = select_centred_cameras(cameras)
    slots, parts = get_mean_indices(camera_ids, cameras), np.array(descriptor.parts, dtype=np.int64)
    band_count = _BANDS if parts.sum() >= _MIN_BANDED_LENGTH else 1
    means = _compute_camera_means(descriptor, order, slots, len(camera_ids), weights)
    on_progress(0.15)

    def iterate_bands(rows: Integers) -> Iterator[tuple[slice, list[Floats]]]:
        for block, values in _iterate_blocks(descriptor, order[rows]):
            values -= means[slots[rows[block]]]
            yield block, split_bands(values, parts, band_count)

    # Checksum order is pseudo-random, so this is a sample that down-weights long tracks.
    landmarks = np.argsort(np.arange(1, len(order) + 1) / weights, kind="stable")[:_LANDMARKS]
    lengths = [band.shape[1] for band in split_bands(means[:1], parts, band_count)]
    sample = [np.empty((len(landmarks), length), np.float32) for length in lengths]
    for block, bands in iterate_bands(landmarks):
        for output, band in zip(sample, bands, strict=True):
            output[block] = band
    energies = np.array([np.vdot(band, band) for band in sample], dtype=np.float64) + 1e-9
    bases = []
    while sample:
        bases.append(_fit_basis(l2_normalize(sample.pop(0))))
        on_progress(0.2 + 0.3 * len(bases) / band_count)

    coordinates = [np.empty((len(order), basis.shape[1]), np.float32) for basis in bases]
    for block, bands in iterate_bands(np.arange(len(order))):
        for output, band, basis in zip(coordinates, bands, bases, strict=True):
            output[block] = l2_normalize(band) @ basis
        on_progress(0.5 + 0.5 * block.start / len(order))
    on_progress(1)
    return Reduction(means, parts, bases, energies / energies.sum()), coordinates


def _fit_basis(sample: Floats) -> Floats:
    length = sample.shape[1]
    if length <= _COORDINATES:
        return np.eye(length, dtype=np.float32)
    if len(sample) < _COORDINATES // 2:
        sample = np.vstack([sample, _augment_with_sign_flips(sample)])
    basis = _compute_principal_directions(sample, _COORDINATES)
    return basis if basis.size else np.eye(length, 1, dtype=np.float32)


def _augment_with_sign_flips(sample: Floats) -> Floats:
    """Return low-weight copies of `sample` with the signs of random segments flipped.

    A small sample spans too few directions for unseen images. Its separate segments span more.
    """
    length = sample.shape[1]
    signs = np.random.default_rng(0).choice([-1, 1], (_COORDINATES, _SEGMENTS)).astype(np.float32)
    signs *= (_AUGMENTATION_WEIGHT * len(sample) / _COORDINATES) ** 0.5
    segments = np.arange(length) * _SEGMENTS // length
    return np.resize(sample, (_COORDINATES, length)) * signs[:, segments]


def _iterate_blocks(descriptor: Descriptor, rows: Integers) -> Iterator[tuple[slice, Floats]]:
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        yield block, np.asarray(descriptor.values[rows[block]], dtype=np.float32)


def _compute_camera_means(
    descriptor: Descriptor, order: Integers, slots: Integers, camera_count: int, weights: Floats
) -> Floats:
    members = sparse.csc_array(
        (weights, (slots, np.arange(len(order)))), (camera_count + 1, len(order))
    )
    # Offsetting by one row makes a constant feature sum to exactly 0, with no rounding error.
    origin = descriptor.values[order[0]].astype(np.float32)
    sums = np.zeros((camera_count + 1, len(origin)))
    with np.errstate(invalid="ignore"):
        for block, values in _iterate_blocks(descriptor, order):
            values -= origin
            sums += members[:, block] @ values
    if not np.isfinite(sums).all():
        raise TrainingError("descriptors must be finite")
    sizes = np.bincount(slots, weights, camera_count + 1)[:, None]
    overall_mean = sums.sum(axis=0) / sizes.sum()
    means = (sums + _SHRINKAGE * overall_mean) / (sizes + _SHRINKAGE)
    means[camera_count] = overall_mean
    return np.asarray(means + origin, dtype=np.float32)
