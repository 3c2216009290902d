"""A dictionary-encoded column of names."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from app.search.growable_arrays import ensure_capacity
from models.arrays import Integers, Mask

NULL_CODE = 0


class NameColumn:
    """Reference-counted names. The code of a name that no position uses is freed for reuse."""

    def __init__(self) -> None:
        self.codes: NDArray[np.unsignedinteger] = np.zeros(0, dtype=np.uint8)
        self._code_by_name: dict[str | None, int] = {None: NULL_CODE}
        self._names: list[str | None] = [None]
        self._reference_counts = np.zeros(1, dtype=np.int64)
        self._free_codes: list[int] = []

    def __len__(self) -> int:
        return len(self._code_by_name) - 1

    @property
    def code_count(self) -> int:
        """The exclusive upper bound of `codes`."""
        return len(self._names)

    def reserve_capacity(self, length: int) -> None:
        self.codes = ensure_capacity(self.codes, length)

    def _intern_name(self, name: str | None) -> int:
        if name not in self._code_by_name:
            if not self._free_codes:
                self._free_codes.append(len(self._names))
                self._names.append(None)
            code = self._code_by_name[name] = self._free_codes.pop()
            self._names[code] = name
        return self._code_by_name[name]

    def put(self, positions: Integers, names: Sequence[str | None]) -> None:
        self.clear(positions)
        codes = np.fromiter(map(self._code_by_name.get, names, repeat(-1)), np.int32, len(names))
        new_indices = np.flatnonzero(codes < 0)
        codes[new_indices] = [self._intern_name(names[index]) for index in new_indices.tolist()]
        self._reference_counts = ensure_capacity(self._reference_counts, len(self._names))
        np.add.at(self._reference_counts, codes, 1)
        # Use the narrowest dtype, since a filter reads every code.
        self.codes = self.codes.astype(np.min_scalar_type(len(self._names)), copy=False)
        self.codes[positions] = codes

    def clear(self, positions: Integers) -> None:
        codes = self.codes[positions]
        codes = codes[codes != NULL_CODE]
        np.subtract.at(self._reference_counts, codes, 1)
        for code in set(codes[self._reference_counts[codes] == 0].tolist()):
            del self._code_by_name[self._names[code]]
            self._names[code] = None
            self._free_codes.append(code)
        self.codes[positions] = NULL_CODE

    def get_names(self, positions: Integers) -> list[str | None]:
        return [self._names[code] for code in self.codes[positions].tolist()]

    def get_codes(self, names: Iterable[str]) -> list[int]:
        """Return the codes of the `names` that are in use."""
        return [self._code_by_name[name] for name in names if name in self._code_by_name]

    def match_any(self, names: Sequence[str], length: int) -> Mask:
        """Return a mask of which of the first `length` positions have one of `names`."""
        target_codes = set(self.get_codes(names))
        if len(target_codes) > 16:
            lookup_table: Mask = np.isin(np.arange(len(self._names)), list(target_codes))
            return lookup_table.take(self.codes[:length])
        mask = np.zeros(length, dtype=np.bool_)
        for code in target_codes:
            mask |= self.codes[:length] == code
        return mask
