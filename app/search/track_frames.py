"""Reads whole tracks from an index. Callers hold its read lock."""

from collections.abc import Iterator

import numpy as np

from app.search.index import Index
from app.search.labels.label_table import FilterMask, LabelTable
from models.arrays import Floats, Integers
from models.calibration.site_statistics import compute_group_means

MAX_POOLED_FRAMES = 32
# A track's frames are stored at about the same time, so only nearby positions are scanned.
_SCAN_RADIUS = 32_768


def find_track(labels: LabelTable, position: int) -> Integers:
    """Return the positions of the track at `position`, in order of id.

    A track whose frames have several identities is split by identity.
    """
    positions = labels.find_same_track_name(position, _SCAN_RADIUS)
    if len(positions) == 1:
        return positions
    tracks = labels.get_group_ids(positions, "track")
    positions = positions[tracks == tracks[positions == position]]
    identities = labels.get_group_ids(positions, "identity").clip(-1)
    if (identities[identities >= 0] != identities.max()).any():
        positions = positions[identities == identities[positions == position]]
    sorted_positions: Integers = positions[np.argsort(labels.ids[positions])]
    return sorted_positions


def iterate_tracks(
    labels: LabelTable, positions: Integers, filter_mask: FilterMask | None = None
) -> Iterator[Integers]:
    """Yield the frames of each distinct track of `positions` that match `filter_mask`."""
    is_visited = np.zeros(labels.extent, dtype=np.bool_)
    for position in positions.tolist():
        if not is_visited[position]:
            frames = find_track(labels, position)
            is_visited[frames] = True
            yield frames if filter_mask is None else frames[filter_mask.mask[frames]]


def get_time_range(labels: LabelTable, frames: Integers) -> tuple[float, float]:
    """Return the first and last time of `frames` in seconds, or NaN if none has one."""
    seconds = labels.get_seconds(frames)
    return np.fmin.reduce(seconds), np.fmax.reduce(seconds)


def select_evenly[T: np.generic](
    frames: np.typing.NDArray[T], max_count: int = MAX_POOLED_FRAMES
) -> np.typing.NDArray[T]:
    """Return at most `max_count` of `frames`, evenly spaced."""
    if len(frames) <= max_count:
        return frames
    return frames[np.arange(max_count) * (len(frames) - 1) // max(max_count - 1, 1)]


def read_unit_vectors(index: Index, positions: Integers) -> Floats:
    """Return the vectors at `positions`, with zeros for images that are being erased."""
    vectors = index.store.read_vectors(positions)
    vectors[np.isnan(vectors[:, 0])] = 0
    return vectors


def read_track_means(index: Index, tracks: list[Integers]) -> Floats:
    """Return the mean vector of each of `tracks`, which must not be empty."""
    frames = [select_evenly(positions) for positions in tracks]
    groups = np.repeat(np.arange(len(frames)), [*map(len, frames)])
    return compute_group_means(read_unit_vectors(index, np.concatenate(frames)), groups)
