"""Maps image ids to positions, without a Python object per entry."""

import numpy as np

from app.search.growable_arrays import ensure_capacity
from models.arrays import Integers

ABSENT = -1


class IdMap:
    """Parallel arrays of sorted ids and positions, optimized for appending increasing ids."""

    def __init__(self) -> None:
        self._ids = np.zeros(1, dtype=np.int64)
        self._positions = np.zeros(1, dtype=np.int64)
        self._length = self._removed_count = 0

    def _find_slots(self, ids: Integers) -> tuple[Integers, Integers]:
        """Return the indices of the `ids` that are in the map, and their slots."""
        slots = np.searchsorted(self._ids[: self._length], ids)
        mapped_indices = np.flatnonzero(slots < self._length)
        mapped_indices = mapped_indices[self._ids[slots[mapped_indices]] == ids[mapped_indices]]
        return mapped_indices, slots[mapped_indices]

    def get_positions(self, ids: Integers) -> Integers:
        mapped_indices, slots = self._find_slots(ids)
        positions = np.full(len(ids), ABSENT)
        positions[mapped_indices] = self._positions[slots]
        return positions

    def put(self, ids: Integers, positions: Integers) -> None:
        mapped_indices, slots = self._find_slots(ids)
        self._positions[slots] = positions[mapped_indices]
        start, end = self._length, self._length + len(ids) - len(mapped_indices)
        self._ids, self._positions = (
            ensure_capacity(self._ids, end),
            ensure_capacity(self._positions, end),
        )
        self._ids[start:end] = new_ids = np.delete(ids, mapped_indices)
        self._positions[start:end] = np.delete(positions, mapped_indices)
        self._length = end
        if len(new_ids):
            first_slot = int(np.searchsorted(self._ids[:start], new_ids.min()))
            self._reorder_slots(
                first_slot, first_slot + np.argsort(self._ids[first_slot:end], kind="stable")
            )

    def remove(self, ids: Integers) -> None:
        self._positions[self._find_slots(ids)[1]] = ABSENT
        self._removed_count += len(ids)
        if 2 * self._removed_count > self._length:
            self._reorder_slots(0, np.flatnonzero(self._positions[: self._length] != ABSENT))
            self._removed_count = 0

    def _reorder_slots(self, first_slot: int, slots: Integers) -> None:
        self._length = first_slot + len(slots)
        self._ids[first_slot : self._length] = self._ids[slots]
        self._positions[first_slot : self._length] = self._positions[slots]
