"""Extends a sample of a gallery's images to their whole tracks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from app.search.index import Index
from app.search.track_frames import find_track, get_time_range, read_unit_vectors, select_evenly
from app.services.training.label_arrays import Sample
from models.arrays import Doubles, Floats, Integers, Mask
from models.calibration.site_statistics import Tracks
from models.calibration.small_site import TrackSample
from models.groups import assign_singleton_groups, rank_within_groups
from models.learning.head import UNKNOWN

_MAX_TRACKS = 1536
_MAX_FRAMES = 6144
_MIN_TRACKS_PER_CAMERA = 2


@dataclass(frozen=True)
class PooledSample:
    """The tracks of a sample.

    Attributes:
        first_frames: one random frame of each track.
        fraction: the fraction of the sample's images that were read to find these tracks.
    """

    first_frames: Sample
    tracks: TrackSample
    fraction: float

    def estimate_track_counts(self, sampling_fraction: float) -> Doubles:
        """Return how many of the gallery's tracks each track represents (Horvitz-Thompson)."""
        exclusion_probability = 1 - sampling_fraction * self.fraction
        return np.asarray(1 / (1 - exclusion_probability**self.tracks.tracks.sizes))


class _Track(NamedTuple):
    mean: Floats
    frames: Floats
    size: int
    start: float
    end: float
    identity: int


def _read_tracks(index: Index, ids: Integers, max_frames: int) -> Iterator[tuple[int, _Track]]:
    """Yield the distinct tracks of the images `ids`, each with its first index in them.

    The read lock is released between tracks, so that a calibration does not delay writes.
    """
    labels, visited_ids = index.labels, set[int]()
    for row, image_id in enumerate(ids.tolist()):
        if image_id in visited_ids:
            continue
        with index.lock.read_lock():
            if not len(image_positions := labels.get_positions([image_id])):
                continue
            positions = find_track(labels, int(image_positions[0]))
            visited_ids.update(labels.ids[positions].tolist())
            frames = read_unit_vectors(index, select_evenly(positions))
            start, end = get_time_range(labels, positions)
            identity = int(labels.get_group_ids(positions, "identity").max(initial=UNKNOWN))
        selected_frames = frames[select_evenly(np.arange(len(frames)), max_frames)]
        yield (
            row,
            _Track(frames.mean(axis=0), selected_frames, len(positions), start, end, identity),
        )


def pool_sample(index: Index, sample: Sample, is_unseen: Mask) -> PooledSample | None:
    """Read the tracks of the first images of `sample`. Return None if `index` has none of them.

    Args:
        is_unseen: whether the model was not trained on each image of `sample`.
    """
    labels = sample.metadata.labels
    order = np.argsort(rank_within_groups(labels.cameras) >= _MIN_TRACKS_PER_CAMERA, kind="stable")
    track_count = min(int(assign_singleton_groups(labels.tracks).max(initial=0)) + 1, _MAX_TRACKS)
    all_tracks = _read_tracks(index, sample.metadata.ids[order], _MAX_FRAMES // track_count)
    if not (tracks_by_row := dict(islice(all_tracks, _MAX_TRACKS))):
        return None
    rows = order[[*tracks_by_row]]
    means, frames, *columns = zip(*tracks_by_row.values(), strict=True)
    sizes, starts, ends, identities = map(np.array, columns)
    tracks = Tracks(np.array(means), sizes, labels.cameras[rows], starts, ends)
    indices = np.repeat(np.arange(len(rows)), [*map(len, frames)])
    return PooledSample(
        sample.select_rows(rows),
        TrackSample(np.concatenate(frames), indices, tracks, identities, is_unseen[rows]),
        (max(tracks_by_row) + 1) / len(order) if len(rows) == _MAX_TRACKS else 1,
    )
