"""Reads an index's contents from the database, in short transactions that do not block erasure."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.database.columns import read_columns
from app.database.connection import Database
from app.database.galleries import Gallery
from app.database.images import is_stored_in
from app.database.removal_log import TRIM_MARKER_ID
from app.database.tables import images, models, removals, unpack_vectors, vectors
from app.runtime.batching import iterate_batches
from app.search.labels.label_table import LabelColumns
from app.search.snapshots import SnapshotSpec
from models.arrays import Floats, Integers

_FORMAT = 1
_VECTOR_PAGE_SIZE, _LABEL_PAGE_SIZE = 2048, 16_384

_Query = sa.Select[*tuple[Any, ...]]
_Columns = Sequence[Any]

_COLUMNS = (
    images.c.id,
    images.c.revision,
    sa.func.coalesce(images.c.track_id, 0).label("track_id"),
    *images.c["received_at", "captured_at", "identity", "camera", "track", "external_id"],
)


def _to_microseconds(times: Sequence[Any]) -> Integers:
    return np.array(times, dtype="datetime64[us]").view(np.int64)


def _to_label_columns(columns: _Columns) -> LabelColumns:
    """Build label columns. Stamps include `received_at`, as a restored database reuses ids."""
    ids, revisions, track_ids, received_times, captured_times, *names = columns
    checksums = {camera: zlib.crc32((camera or "").encode()) for camera in set(names[1])}
    stamps = np.zeros(len(ids), dtype=np.uint64)
    for part in (
        ids,
        revisions,
        _to_microseconds(received_times),
        list(map(checksums.get, names[1])),
    ):
        stamps = (stamps ^ np.array(part).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        stamps ^= stamps >> np.uint64(32)
    stamps |= np.uint64(1)
    return LabelColumns(
        np.array(ids),
        stamps,
        _to_microseconds(captured_times),
        np.array(names, dtype=object),
        np.array(track_ids),
    )


@dataclass(frozen=True)
class GalleryReader:
    database: Database
    gallery: Gallery

    def _read_rows(self, query: _Query) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        with self.database.read() as connection:
            return connection.execute(query).all()

    def _read_columns(self, query: _Query) -> list[Any]:
        with self.database.read() as connection:
            return read_columns(connection, query)

    def _iterate_pages(self, query: _Query, page_size: int) -> Iterator[_Columns]:
        """Yield the columns of `query` in order of id, reading one page ahead in a thread."""
        page = query.order_by(images.c.id).limit(page_size)
        with ThreadPoolExecutor(1) as pool:
            next_page = pool.submit(self._read_columns, page.where(images.c.id > 0))
            while columns := next_page.result():
                last_id = max(columns[0])
                next_page = pool.submit(self._read_columns, page.where(images.c.id > last_id))
                yield columns

    def _select_labels(self) -> _Query:
        return sa.select(*_COLUMNS).where(is_stored_in(self.gallery, "gallery"))

    def _select_with_vectors(self) -> _Query:
        # A subquery, since with a join the planner may scan all of a model's vectors.
        condition = (vectors.c.image_id == images.c.id) & (vectors.c.model == self.gallery.model)
        return self._select_labels().add_columns(
            sa.select(vectors.c.image_id).where(condition).label("vector_id"),
            sa.select(vectors.c.data).where(condition).label("vector"),
        )

    def get_snapshot_spec(self) -> SnapshotSpec:
        query = sa.select(models.c.dimension, models.c.created_at)
        [(dimension, model_created_at)] = self._read_rows(
            query.where(models.c.name == self.gallery.model)
        )
        gallery = self.gallery
        key_source = (
            f"{_FORMAT} {gallery.created_at} {gallery.switches} {model_created_at} {gallery.model}"
        )
        return SnapshotSpec(
            gallery.id, hashlib.sha256(key_source.encode()).hexdigest()[:16], dimension
        )

    def has_min_image_count(self, count: int) -> bool:
        """Return True if the gallery has at least `count` images."""
        query = sa.select(images.c.id).where(is_stored_in(self.gallery, "gallery"))
        return bool(self._read_rows(query.offset(count - 1).limit(1)))

    def read_ids(self) -> Integers:
        query = sa.select(images.c.id).where(is_stored_in(self.gallery, "gallery"))
        pages = [np.array(ids) for [ids] in self._iterate_pages(query, 4 * _LABEL_PAGE_SIZE)]
        return np.concatenate([np.zeros(0, dtype=np.int64), *pages])

    def read_labels(self) -> Iterator[LabelColumns]:
        return map(_to_label_columns, self._iterate_pages(self._select_labels(), _LABEL_PAGE_SIZE))

    def read_all_images(self) -> Iterator[tuple[LabelColumns, Floats]]:
        """Yield every image. The next page is read while the caller processes the current one."""
        for columns in self._iterate_pages(self._select_with_vectors(), _VECTOR_PAGE_SIZE):
            yield from _unpack_page(columns)

    def read_by_ids(self, ids: Integers) -> Iterator[tuple[LabelColumns, Floats]]:
        for batch in iterate_batches(ids, _VECTOR_PAGE_SIZE):
            query = self._select_with_vectors().where(images.c.id.in_(batch.tolist()))
            yield from _unpack_page(self._read_columns(query.order_by(images.c.id)))

    def read_changed_images(self, after_revision: int) -> Iterator[tuple[LabelColumns, Floats]]:
        """Yield the images added or modified by revisions greater than `after_revision`."""
        condition = is_stored_in(self.gallery, "gallery") & (images.c.revision > after_revision)
        ids = self._read_columns(sa.select(images.c.id).where(condition))
        return self.read_by_ids(np.sort(np.array(ids, dtype=np.int64), axis=None))

    def read_removed_ids(
        self, after_revision: int, read_cached_ids: Callable[[], Integers]
    ) -> tuple[int, Integers]:
        """Return the latest removal revision, and the ids removed since `after_revision`.

        Args:
            read_cached_ids: returns the caller's ids, which are compared with the stored ones if
                the log has been trimmed past `after_revision`.
        """
        # One merge can remove an image and another restore it, so its row is authoritative.
        is_present = sa.exists().where(
            images.c.id == removals.c.image_id, is_stored_in(self.gallery)
        )
        condition = (removals.c.gallery_id == self.gallery.id) & (
            removals.c.revision > after_revision
        )
        query = sa.select(removals.c.revision, removals.c.image_id).where(condition, ~is_present)
        revisions, ids = self._read_columns(query) or ((), ())
        if TRIM_MARKER_ID in ids:
            return max(revisions), self.find_deleted_ids(read_cached_ids())
        return max(revisions, default=after_revision), np.array(ids, dtype=np.int64)

    def find_deleted_ids(self, ids: Integers) -> Integers:
        """Return the `ids` that are not in the gallery. 0 is an unused position, and is skipped."""
        return np.extract((ids != 0) & ~np.isin(ids, self.read_ids()), ids)

    def read_vectors(self, dimension: int, ids: Integers) -> Floats:
        """Return the vectors of `ids`, with NaN for deleted images."""
        ordered_vectors = np.full((len(ids), dimension), np.nan, dtype=np.float32)
        order = np.argsort(ids)
        for rows, stored_vectors in self.read_by_ids(ids):
            ordered_vectors[order[np.searchsorted(ids, rows.ids, sorter=order)]] = stored_vectors
        return ordered_vectors


def _unpack_page(columns: _Columns) -> Iterator[tuple[LabelColumns, Floats]]:
    """Yield labels and vectors, skipping images added after a switch away from this model."""
    if columns and columns[-1]:
        *labels, vector_ids, packed_vectors = columns
        rows = _to_label_columns(labels)
        if not all(vector_ids):
            rows = rows.select_rows(np.array(vector_ids, dtype=np.bool_))
        yield rows, unpack_vectors([packed_vectors]).reshape(len(rows.ids), -1)
