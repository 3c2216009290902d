"""Caches a value that is expensive to compute from a gallery, and refreshes it after changes."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from app.database.connection import Database
from app.database.galleries import Gallery
from app.database.images import is_visible_in
from app.database.tables import images
from app.errors import RequestError

_FINGERPRINT_SIZE = 1000
_SMALL_GALLERY_SIZE = 200
_MAX_CHANGED_FRACTION = 0.1
# A background refresh starts at this fraction of the change that would make reads wait for it.
_REFRESH_MARGIN = 0.5
_FINGERPRINT_INTERVAL_SECONDS = 1
# Refreshes after smaller changes use at most 1% of one core.
_BACKOFF_FACTOR = 100
_MIN_REFRESH_INTERVAL_SECONDS = 2
_MAX_CACHED_VALUES = 256
_IDLE_SECONDS = 600

log = logging.getLogger(__name__)


class _Fingerprint(NamedTuple):
    """Hashes of a sample of a gallery's images and labelled probes. It contains no names."""

    row_hashes: frozenset[int]
    labelled_count: int
    camera_hashes: frozenset[int]

    def is_similar_to(
        self, previous_fingerprint: _Fingerprint, *, is_usable: bool, margin: float
    ) -> bool:
        """Return whether the changes since `previous_fingerprint` fit `margin` times the limits."""
        row_count = len(previous_fingerprint.row_hashes)
        is_full = row_count >= _FINGERPRINT_SIZE
        tolerance = _MAX_CHANGED_FRACTION * row_count if row_count > _SMALL_GALLERY_SIZE else 0
        # Growth alone replaces rows of a full sample, and should seldom block searches.
        max_changed_count = row_count / 2 if is_full or (is_usable and tolerance) else tolerance
        return (
            len(self.row_hashes - previous_fingerprint.row_hashes) <= margin * max_changed_count
            and len(previous_fingerprint.row_hashes - self.row_hashes) <= margin * max_changed_count
            and abs(self.labelled_count - previous_fingerprint.labelled_count) <= margin * tolerance
            and self.camera_hashes <= previous_fingerprint.camera_hashes
        )


@dataclass
class _CacheEntry[Value]:
    value: Value
    gallery: Gallery
    fingerprint: _Fingerprint
    next_refresh_time: float
    checked_revision: int
    next_check_time: float = 0

    def is_similar_to(self, fingerprint: _Fingerprint, margin: float) -> bool:
        is_usable = bool(self.value)
        return fingerprint.is_similar_to(self.fingerprint, is_usable=is_usable, margin=margin)

    def is_refresh_due(self, gallery: Gallery) -> bool:
        return (
            self.gallery.revision < gallery.revision and self.next_refresh_time < time.monotonic()
        )


@dataclass
class _CacheSlot[Value]:
    entry: _CacheEntry[Value] | None = None
    read_time: float = -math.inf
    compute_lock: threading.Lock = field(default_factory=threading.Lock)


class GalleryCache[Value]:
    """An LRU cache by gallery and model. A read blocks only if there is no valid value.

    A falsy value, such as an empty one, is unusable, so a smaller change invalidates it.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        # By id and `switches`, since a model's name can be reused after the model is deleted.
        self._slots: dict[tuple[int, int], _CacheSlot[Value]] = {}

    def get(
        self, gallery: Gallery, compute_value: Callable[[], Value], *, exact: bool = False
    ) -> Value:
        """Return the cached value. With `exact`, recompute it after any change to `gallery`."""
        slot = self._get_slot(gallery)
        entry, is_unread = slot.entry, slot.read_time == -math.inf
        if entry and is_unread:
            entry.next_refresh_time = 0
        # Otherwise a gallery's first result would depend on when a precomputation ran in an upload.
        margin = 0 if is_unread and not self._has_been_read(gallery) else 1
        if entry is None or not self._is_valid(entry, gallery, margin, exact=exact):
            with slot.compute_lock:
                entry = slot.entry
                if entry is None or not self._is_valid(entry, gallery, margin, exact=exact):
                    entry = slot.entry = self._compute_entry(gallery, compute_value)
        elif entry.is_refresh_due(gallery):
            entry.next_refresh_time = time.monotonic() + _MIN_REFRESH_INTERVAL_SECONDS
            arguments = slot, gallery, compute_value
            threading.Thread(target=self._refresh_slot, args=arguments, daemon=True).start()
        slot.read_time = time.monotonic()
        return entry.value

    def precompute(self, gallery: Gallery, compute_value: Callable[[], Value]) -> None:
        """Compute the value if it is missing or due for a refresh, unless the gallery is small."""
        fingerprint = self._read_fingerprint(gallery)
        if len(fingerprint.row_hashes) <= _SMALL_GALLERY_SIZE:
            return
        slot = self._get_slot(gallery)
        with slot.compute_lock:
            if (
                (entry := slot.entry) is None
                or entry.is_refresh_due(gallery)
                or entry.gallery.camera_renames != gallery.camera_renames
                or not entry.is_similar_to(fingerprint, _REFRESH_MARGIN)
            ):
                slot.entry = self._compute_entry(gallery, compute_value)

    def purge_stale_values(
        self,
        galleries: Mapping[int, Gallery],
        compute_value: Callable[[Gallery], Value],
        precomputed_ids: Collection[int] = (),
    ) -> None:
        """Replace each value that was computed before an erasure, or drop it if it is not in use.

        Args:
            galleries: every gallery, by id.
            precomputed_ids: the galleries whose values are replaced even if they are not read.
        """
        with self._lock:
            slots = dict(self._slots)
        for (gallery_id, switches), slot in slots.items():
            with slot.compute_lock:
                gallery, entry = galleries.get(gallery_id), slot.entry
                if entry is None or (
                    gallery and gallery.removal_revision <= entry.gallery.revision
                ):
                    continue
                states = gallery.indexed_states if gallery else []
                state = next((state for state in states if state.switches == switches), None)
                is_in_use = time.monotonic() < slot.read_time + _IDLE_SECONDS
                if state and (is_in_use or gallery_id in precomputed_ids):
                    slot.entry = self._compute_entry(state, partial(compute_value, state))
                else:
                    slot.entry = None

    def _get_slot(self, gallery: Gallery) -> _CacheSlot[Value]:
        with self._lock:
            slot = self._slots.pop(key := (gallery.id, gallery.switches), _CacheSlot())
            self._slots[key] = slot  # Last, as the most recently used.
            if len(self._slots) > _MAX_CACHED_VALUES:
                del self._slots[next(iter(self._slots))]
            return slot

    def _has_been_read(self, gallery: Gallery) -> bool:
        """Return whether `get` has returned a value for `gallery`, under any model."""
        with self._lock:
            return any(
                gallery_id == gallery.id and slot.read_time > -math.inf
                for (gallery_id, _), slot in self._slots.items()
            )

    def _is_valid(
        self, entry: _CacheEntry[Value], gallery: Gallery, margin: float, *, exact: bool
    ) -> bool:
        cached_gallery = entry.gallery
        if cached_gallery.camera_renames != gallery.camera_renames:
            return False
        if exact:
            return cached_gallery.revision >= gallery.revision
        if entry.checked_revision >= gallery.revision or time.monotonic() < entry.next_check_time:
            return True
        fingerprint = self._read_fingerprint(gallery)
        if not entry.is_similar_to(fingerprint, margin):
            return False
        if not entry.is_similar_to(fingerprint, _REFRESH_MARGIN):
            entry.next_refresh_time = 0
        entry.checked_revision = gallery.revision
        if len(fingerprint.row_hashes) > _SMALL_GALLERY_SIZE:
            entry.next_check_time = time.monotonic() + _FINGERPRINT_INTERVAL_SECONDS
        return True

    def _read_fingerprint(self, gallery: Gallery) -> _Fingerprint:
        query = sa.select(*images.c["id", "identity", "camera", "track"]).limit(_FINGERPRINT_SIZE)
        image_query = query.where(is_visible_in(gallery, "gallery")).order_by(images.c.upload_key)
        probe_query = query.where(is_visible_in(gallery, "probe"), images.c.identity > "")
        with self._database.read() as connection:
            rows = [*connection.execute(image_query), *connection.execute(probe_query)]
        _, identities, cameras, _ = zip(*rows, strict=True) if rows else ((), (), (), ())
        labelled_count = len(rows) - identities.count(None)
        return _Fingerprint(
            frozenset(map(hash, rows)), labelled_count, frozenset(map(hash, cameras))
        )

    def _compute_entry(
        self, gallery: Gallery, compute_value: Callable[[], Value]
    ) -> _CacheEntry[Value]:
        start_time, fingerprint = time.monotonic(), self._read_fingerprint(gallery)
        value, end_time = compute_value(), time.monotonic()
        interval = max(_BACKOFF_FACTOR * (end_time - start_time), _MIN_REFRESH_INTERVAL_SECONDS)
        return _CacheEntry(value, gallery, fingerprint, end_time + interval, gallery.revision)

    def _refresh_slot(
        self, slot: _CacheSlot[Value], gallery: Gallery, compute_value: Callable[[], Value]
    ) -> None:
        if slot.compute_lock.acquire(blocking=False):
            try:
                slot.entry = self._compute_entry(gallery, compute_value)
            except (sa.exc.SQLAlchemyError, RequestError) as error:
                log.warning("Cache refresh of gallery %d will be retried: %s", gallery.id, error)
            finally:
                slot.compute_lock.release()
