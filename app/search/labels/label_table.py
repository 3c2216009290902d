"""The labels of an index's images, stored as columns so that a filter is a few array operations."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.schemas.values import Selector
from app.search.growable_arrays import ensure_capacity
from app.search.labels.id_map import ABSENT, IdMap
from app.search.labels.name_column import NULL_CODE, NameColumn
from models.arrays import Doubles, Integers, Mask
lazy from app.search.labels.camera_summary import summarize_columns  # It imports Numba.

Grouping = Literal["identity", "track"]

_NO_TIME = np.iinfo(np.int64).min
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MASK_MULTIPLE = 256  # The kernels scan whole blocks.


class ImageLabels(NamedTuple):
    id: int
    identity: str | None
    camera: str | None
    track: str | None
    captured_at: datetime | None
    external_id: str | None


class LabelColumns(NamedTuple):
    """Entries as columns of equal length, each id once.

    Attributes:
        stamps: odd numbers, each of which changes whenever its image's vector may have.
        times: `captured_at` in microseconds, since the Unix epoch.
        names: objects (4, N): identities, cameras, tracks and external ids.
        track_ids: the ids of the images' tracks, which distinguish tracks that reuse a name.
    """

    ids: Integers
    stamps: NDArray[np.uint64]
    times: Integers
    names: NDArray[np.object_]
    track_ids: Integers

    def select_rows(self, mask: Mask) -> LabelColumns:
        return LabelColumns._make(column[..., mask] for column in self)


@dataclass(frozen=True)
class FilterMask:
    """The positions that match a search's filters. Valid until the index is next modified."""

    mask: Mask
    count: int

    @classmethod
    def from_mask(cls, mask: Mask) -> FilterMask:
        return cls(mask, int(np.count_nonzero(mask)))

    @cached_property
    def positions(self) -> Integers:
        return np.flatnonzero(self.mask)


def _to_datetime(microseconds: int) -> datetime | None:
    return None if microseconds == _NO_TIME else _EPOCH + microseconds * _MICROSECOND


class LabelTable:
    """Image labels indexed by position. The positions of removed images are reused.

    Attributes:
        extent: the number of allocated positions, including freed ones.
    """

    def __init__(self) -> None:
        self.extent = self._count = 0
        self.ids: Integers = np.zeros(0, dtype=np.int64)
        self.stamps: NDArray[np.uint64] = np.zeros(0, dtype=np.uint64)
        self._times: Integers = np.zeros(0, dtype=np.int64)
        self._track_ids: Integers = np.zeros(0, dtype=np.int64)
        self._live: Mask = np.zeros(0, dtype=np.bool_)
        self._external_ids: NDArray[Any] = np.zeros(0, dtype=object)
        self._names = self._identities, self._cameras, self._tracks = (
            NameColumn(),
            NameColumn(),
            NameColumn(),
        )
        self._map = IdMap()

    def __len__(self) -> int:
        return self._count

    @property
    def has_tracks(self) -> bool:
        return len(self._tracks) > 0

    @property
    def live(self) -> FilterMask:
        return FilterMask(self._live[: self.extent + -self.extent % _MASK_MULTIPLE], self._count)

    def get_positions(self, ids: Sequence[int] | Integers) -> Integers:
        """Return the positions of the `ids` that are in the table."""
        if not len(ids):
            return self.ids[:0]
        positions = self._map.get_positions(np.asarray(ids, dtype=np.int64))
        return np.extract(positions != ABSENT, positions)

    def allocate_positions(self, ids: Integers) -> Integers:
        positions = self._map.get_positions(ids)
        is_new = positions == ABSENT
        count = int(np.count_nonzero(is_new))
        free_positions = np.flatnonzero(
            ~self._live[: self.extent if self._count < self.extent else 0]
        )
        positions[is_new] = np.append(free_positions[:count], self.extent + np.arange(count))[
            :count
        ]
        return positions

    def put(self, positions: Integers, rows: LabelColumns) -> None:
        self.extent = max(self.extent, int(positions.max(initial=-1)) + 1)
        capacity = self.extent + _MASK_MULTIPLE
        self.ids, self.stamps = (
            ensure_capacity(self.ids, capacity),
            ensure_capacity(self.stamps, capacity),
        )
        self._times, self._live = (
            ensure_capacity(self._times, capacity),
            ensure_capacity(self._live, capacity),
        )
        self._external_ids = ensure_capacity(self._external_ids, capacity)
        self._track_ids = ensure_capacity(self._track_ids, capacity)
        self._track_ids[positions] = rows.track_ids
        for column, names in zip(self._names, rows.names, strict=False):
            column.reserve_capacity(capacity)
            column.put(positions, names.tolist())
        self._count += int(np.count_nonzero(~self._live[positions]))
        self.ids[positions], self.stamps[positions] = rows.ids, rows.stamps
        self._times[positions], self._live[positions] = rows.times, True
        self._external_ids[positions] = rows.names[3]
        self._map.put(rows.ids, positions)

    def remove(self, positions: Integers) -> None:
        self._map.remove(self.ids[positions])
        for column in self._names:
            column.clear(positions)
        self._count -= len(positions)
        self._live[positions], self._external_ids[positions] = False, None
        self.ids[positions] = self.stamps[positions] = 0

    def build_filter_mask(
        self, selector: Selector, excluded_ids: Sequence[int] | Integers = ()
    ) -> FilterMask:
        live_mask = self.live
        length, conditions = len(live_mask.mask), []
        filter_values = selector.identity, selector.camera, selector.track
        for column, names in zip(self._names, filter_values, strict=True):
            if names:
                conditions.append(column.match_any(names, length))
        if selector.exclude_camera:
            conditions.append(~self._cameras.match_any(selector.exclude_camera, length))
        if selector.since:
            conditions.append(self._times[:length] >= (selector.since - _EPOCH) // _MICROSECOND)
        if selector.until:
            conditions.append(self._times[:length] <= (selector.until - _EPOCH) // _MICROSECOND)
        if selector.until and not selector.since:
            conditions.append(self._times[:length] != _NO_TIME)
        if not conditions and not len(excluded_ids):
            return live_mask
        mask = live_mask.mask.copy()
        mask[self.get_positions(excluded_ids)] = False
        for condition in conditions:
            mask &= condition
        return FilterMask.from_mask(mask)

    def get_labels(self, positions: Integers) -> list[ImageLabels]:
        times = map(_to_datetime, self._times[positions].tolist())
        identities, cameras, tracks = (column.get_names(positions) for column in self._names)
        ids, external_ids = self.ids[positions].tolist(), self._external_ids[positions]
        return list(
            map(ImageLabels, ids, identities, cameras, tracks, times, external_ids, strict=True)
        )

    def get_cameras(self, positions: Integers) -> list[str | None]:
        return self._cameras.get_names(positions)

    def summarize_cameras(
        self, filter_mask: FilterMask, extra_identities: Mapping[str, Collection[str]]
    ) -> list[tuple[int, int, datetime | None]]:
        """Return each camera's image count, distinct identity count and last `captured_at`.

        Args:
            extra_identities: by the name of each camera, distinct identities to count as its own.
        """
        rows = summarize_columns(
            self._cameras, self._identities, self._times, filter_mask.mask, extra_identities
        )
        return [(images, identities, _to_datetime(time)) for images, identities, time in rows]

    def get_seconds(self, positions: Integers) -> Doubles:
        """Return `captured_at` in seconds since the Unix epoch, or NaN where there is none."""
        times = self._times[positions]
        return np.where(times == _NO_TIME, np.nan, times / 1e6)

    def find_same_track_name(self, position: int, radius: int) -> Integers:
        """Return the positions within `radius` of `position` that have its camera and track."""
        tracks, cameras = self._tracks.codes, self._cameras.codes
        if tracks[position] == NULL_CODE:
            return np.array([position])
        start = max(position - radius, 0)
        positions = start + np.flatnonzero(tracks[start : position + radius] == tracks[position])
        return np.extract(cameras[positions] == cameras[position], positions)

    def get_group_ids(self, positions: Integers, grouping: Grouping) -> Integers:
        """Return each position's identity or track id. An image without one gets a unique id."""
        label_codes = (self._identities if grouping == "identity" else self._tracks).codes[
            positions
        ]
        group_ids = label_codes if grouping == "identity" else self._track_ids[positions]
        return np.where(label_codes == NULL_CODE, -1 - positions, group_ids)
