"""Validated inputs of an estimator: descriptors and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from models.arrays import Integers
from models.errors import TrainingError
from models.groups import assign_singleton_groups
from models.learning.head import UNKNOWN


@dataclass(frozen=True)
class Descriptor:
    """One extractor's output.

    Attributes:
        values: (N, D). They may be float16 and memory-mapped, so read them in blocks.
        parts: lengths that add up to D. Each part is normalised separately.
    """

    values: NDArray[np.floating[Any]]
    parts: tuple[int, ...]


Descriptors = NDArray[Any] | Descriptor | Sequence[NDArray[Any] | Descriptor]


def validate_descriptors(inputs: Descriptors) -> list[Descriptor]:
    """Return `inputs` as a list of descriptors with equal row counts. An array has one part."""
    items = [inputs] if isinstance(inputs, np.ndarray | Descriptor) else inputs
    descriptors = [
        item if isinstance(item, Descriptor) else Descriptor(item, np.shape(item)[1:])
        for item in items
    ]
    shapes = ((np.shape(item.values), sum(item.parts)) for item in descriptors)
    if not descriptors or any(
        shape != (len(descriptors[0].values), width) for shape, width in shapes
    ):
        raise TrainingError("descriptors must be arrays (images, length) with equal row counts")
    return descriptors


def validate_ids(name: str, values: ArrayLike | None, row_count: int) -> Integers:
    ids = np.full(row_count, UNKNOWN) if values is None else np.asarray(values)
    if ids.shape != (row_count,) or ids.dtype.kind not in "iu" or (ids < UNKNOWN).any():
        raise TrainingError(f"{name} must be {row_count} integers, with -1 for unknown")
    return ids.astype(np.int64)


def validate_pairs(values: ArrayLike | None, row_count: int) -> Integers:
    is_empty = values is None or not np.size(values)
    pairs = np.empty((0, 2), np.int64) if is_empty else np.asarray(values)
    is_valid = pairs.shape[1:] == (2,) and pairs.dtype.kind in "iu"
    if not is_valid or (pairs < 0).any() or (pairs >= row_count).any():
        raise TrainingError(f"different must be pairs of row indices below {row_count}")
    return pairs.astype(np.int64)


@dataclass(frozen=True)
class LabelArrays:
    """The labels of N images: (N,) integers from 0, or `UNKNOWN`.

    Track ids are unique across cameras. `different` (P, 2) holds cannot-link pairs of rows.
    """

    identities: Integers
    cameras: Integers
    tracks: Integers
    different: Integers = field(default_factory=lambda: np.empty((0, 2), dtype=np.int64))

    def select_rows(self, rows: Integers) -> LabelArrays:
        """Return the labels of `rows`. Pairs are remapped to a selected frame of each track."""
        identities, pairs = self.identities[rows], self.different
        if len(pairs):
            groups, new_indices = (
                assign_singleton_groups(self.tracks),
                np.full(len(self.tracks), -1),
            )
            new_indices[groups[rows]] = np.arange(len(identities))
            pairs = new_indices[groups[pairs]]
        return LabelArrays(
            identities, self.cameras[rows], self.tracks[rows], pairs[pairs.min(1) >= 0]
        )
