"""Scores a probe against whole tracks, under the statistics of the gallery's site."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice

import numpy as np

from app.schemas.values import Selector
from app.search.index import Index
from app.search.labels.label_table import FilterMask
from app.search.track_frames import (
    get_time_range,
    iterate_tracks,
    read_track_means,
    read_unit_vectors,
)
from app.services.matching.probes import Probe
from models.arrays import Floats, Integers, Mask
from models.calibration.site_statistics import SiteStatistics, compute_group_means
from models.groups import rank_within_groups

type Camera = str | None

# The number of tracks that are read whole. The others are scored by their nearest frames.
_POOLED_TRACK_COUNT = 8
_POOLED_TRACK_COUNT_IN_MEMORY = 16
_SCORED_FRAMES_PER_TRACK = 3
# Tracks that overlap a probe are found through their frames within this time of it.
_CONCURRENCY_MARGIN = timedelta(seconds=60)
_EARLIEST_START = datetime.min.replace(tzinfo=UTC) + _CONCURRENCY_MARGIN
_LATEST_END = datetime.max.replace(tzinfo=UTC) - _CONCURRENCY_MARGIN
_MAX_CONCURRENT_TRACKS = 64
_MIN_MEMBER_SIMILARITY = 0.5


@dataclass(frozen=True)
class SiteScoring:
    """A gallery's site statistics.

    Attributes:
        people: (P, D) the centroid of each person, at a site with few people.
    """

    statistics: SiteStatistics
    camera_numbers: dict[Camera, int]
    people: Floats | None = None

    def transform(self, vectors: Floats, cameras: Sequence[Camera]) -> Floats:
        camera_numbers = [self.camera_numbers.get(camera, -1) for camera in cameras]
        return self.statistics.transform(vectors, np.array(camera_numbers, dtype=np.int64))

    def pool_probes(self, probes: Sequence[Probe]) -> Floats:
        """Return the mean over cameras of the probes' transformed mean. It is not normalised."""
        cameras = [*dict.fromkeys(probe.camera for probe in probes)]
        groups = np.array([cameras.index(probe.camera) for probe in probes])
        means = compute_group_means(np.array([probe.vector for probe in probes]), groups)
        return np.asarray(self.transform(means, cameras).mean(axis=0))

    def _transform_tracks(self, index: Index, tracks: list[Integers]) -> Floats:
        cameras = index.labels.get_cameras(np.array([frames[0] for frames in tracks]))
        return self.transform(read_track_means(index, tracks), cameras)

    def find_concurrent_people(
        self, index: Index, probes: Sequence[Probe], vector: Floats
    ) -> Mask | None:
        """Return which `people` were on another track in the probes' camera at the same moment.

        Return None if there are none, or `probes` are not of one timed track. A person whom the
        probes' `vector` resembles more than that other track does is not returned.
        """
        probe = probes[0]
        if self.people is None or not (probe.camera and probe.span):
            return None
        if any(
            (other_probe.camera, other_probe.span) != (probe.camera, probe.span)
            for other_probe in probes
        ):
            return None
        name, start, end = probe.span
        selector = Selector.model_construct(
            camera=[probe.camera],
            since=max(start, _EARLIEST_START) - _CONCURRENCY_MARGIN,
            until=min(end, _LATEST_END) + _CONCURRENCY_MARGIN,
        )
        labels, tracks = index.labels, []
        with index.lock.read_lock():
            positions = labels.build_filter_mask(selector).positions
            # The tracks nearest in time come first.
            middle_time = (start.timestamp() + end.timestamp()) / 2
            positions = positions[np.argsort(abs(labels.get_seconds(positions) - middle_time))]
            for frames in islice(iterate_tracks(labels, positions), _MAX_CONCURRENT_TRACKS):
                first_time, last_time = get_time_range(labels, frames)
                is_overlapping = first_time <= end.timestamp() and start.timestamp() <= last_time
                if is_overlapping and labels.get_labels(frames[:1])[0].track not in (name, None):
                    tracks.append(frames)
            if not tracks:
                return None
            features = self._transform_tracks(index, tracks)
        similarities = features @ self.people.T
        is_member = similarities == similarities.max(axis=1, keepdims=True)
        is_member &= similarities >= np.maximum(self.people @ vector, _MIN_MEMBER_SIMILARITY)
        return np.asarray(is_member.any(axis=0)) if is_member.any() else None

    def rescore_tracks(
        self,
        index: Index,
        vector: Floats,
        excluded_people: Mask | None,
        positions: Integers,
        filter_mask: FilterMask,
    ) -> Floats:
        """Return the similarity of the probe's `vector` to the track of each of `positions`.

        Tracks of `excluded_people` get a penalty of 1, so they rank last and are never accepted.
        """

        def compute_similarities(features: Floats) -> Floats:
            similarities = np.minimum(features @ vector, 1)
            if self.people is not None and excluded_people is not None:
                similarities -= excluded_people[(features @ self.people.T).argmax(axis=1)]
            return np.asarray(similarities)

        labels = index.labels
        _, first_indices, groups = np.unique(
            labels.get_group_ids(positions, "track"), return_index=True, return_inverse=True
        )
        is_read = rank_within_groups(groups) < _SCORED_FRAMES_PER_TRACK
        means = compute_group_means(read_unit_vectors(index, positions[is_read]), groups[is_read])
        features = self.transform(means, labels.get_cameras(positions[first_indices]))
        similarities = compute_similarities(features)[groups]

        order = np.argsort(-similarities, kind="stable")
        count = _POOLED_TRACK_COUNT if index.compressed else _POOLED_TRACK_COUNT_IN_MEMORY
        distinct_tracks = iterate_tracks(labels, positions[order], filter_mask)
        tracks = [*islice(distinct_tracks, count)]
        pooled_similarities = compute_similarities(self._transform_tracks(index, tracks))
        frames = np.concatenate(tracks)
        _, indices, frame_indices = np.intersect1d(positions, frames, return_indices=True)
        similarities[indices] = np.repeat(pooled_similarities, [*map(len, tracks)])[frame_indices]
        return np.asarray(similarities, dtype=np.float32)
