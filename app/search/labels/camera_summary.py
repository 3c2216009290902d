"""Counts the images and distinct identities of cameras, in one pass over the label columns."""

from collections.abc import Collection, Iterator, Mapping
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from app.search.labels.name_column import NULL_CODE, NameColumn
from models.arrays import Integers, Mask
from models.kernels.jit import kernel

# Each camera of a pass has a slot, and that bit of an int64. The last slot takes all other images.
_SLOT_COUNT = 64

_Codes = NDArray[np.unsignedinteger]


@kernel
def _scan_columns(
    cameras: _Codes,
    identities: _Codes,
    times: Integers,
    mask: Mask,
    slot_by_camera: NDArray[np.uint8],
    slot_bits_by_identity: Integers,
) -> tuple[Integers, Integers]:
    """Fill `slot_bits_by_identity`. Return each slot's image count and maximum of `times`."""
    counts = np.zeros(_SLOT_COUNT, dtype=np.int64)
    max_times = np.full(_SLOT_COUNT, np.iinfo(np.int64).min)
    for position in range(len(mask)):
        if mask[position]:
            slot = slot_by_camera[cameras[position]]
            counts[slot] += 1
            max_times[slot] = max(max_times[slot], times[position])
            slot_bits_by_identity[identities[position]] |= 1 << slot
    return counts, max_times


def summarize_columns(
    cameras: NameColumn,
    identities: NameColumn,
    times: Integers,
    mask: Mask,
    extra_identities: Mapping[str, Collection[str]],
) -> Iterator[tuple[int, int, int]]:
    """Yield the image count, identity count and maximum time of each key of `extra_identities`."""
    for names in batched(extra_identities, _SLOT_COUNT - 1, strict=False):
        slot_by_camera = np.full(cameras.code_count, _SLOT_COUNT - 1, dtype=np.uint8)
        for slot, name in enumerate(names):
            slot_by_camera[cameras.get_codes([name])] = slot
        slot_bits = np.zeros(identities.code_count, dtype=np.int64)
        counts, max_times = _scan_columns(
            cameras.codes, identities.codes, times, mask, slot_by_camera, slot_bits
        )
        slot_bits[NULL_CODE] = 0
        for slot, name in enumerate(names):
            is_seen = slot_bits & (1 << slot)
            is_seen[identities.get_codes(extra_identities[name])] = 0
            identity_count = int(np.count_nonzero(is_seen)) + len(extra_identities[name])
            yield int(counts[slot]), identity_count, int(max_times[slot])
