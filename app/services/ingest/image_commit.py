"""The transaction that stores new images with their crops and vectors.

Concurrent requests to one gallery share a transaction, with the results that they would have had
one after another.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.database.bulk import allocate_ids, begin_bulk_write, insert_columns
from app.database.connection import Database
from app.database.galleries import Gallery, lock_gallery
from app.database.images import Role, delete_expired_duplicates
from app.database.tables import crops, images, vectors
from app.database.track_assignment import assign_images
from app.observability import metrics
from app.runtime.coalescing import Coalescer
from app.services.ingest.deduplication import Columns, Record, find_by_keys

# Up to this many rows, a plain INSERT takes fewer round trips than `insert_columns`.
_MAX_PLAIN_INSERT_ROWS = 128
_INSERT_IMAGES = images.insert().returning(images.c.upload_key, images.c.id)
_INSERTS = {table: table.insert() for table in (crops, vectors)}


class NewImage(NamedTuple):
    """An image to insert.

    Attributes:
        record: the image's own columns of `images`, including `upload_key`.
        vectors: packed vectors by model name.
        crop: the media type and data, or None for a precomputed vector.
    """

    record: Record
    vectors: Mapping[str, bytes]
    crop: tuple[str, bytes] | None = None


class CommitResult(NamedTuple):
    """The inserted records and the previously stored records, by upload key."""

    created: dict[bytes, Record]
    existing: dict[bytes, Record]


class StaleVectorsError(Exception):
    """The gallery changed after the vectors were computed. `gallery` is its current state."""

    def __init__(self, gallery: Gallery) -> None:
        super().__init__(f"gallery {gallery.name!r} changed while its vectors were computed")
        self.gallery = gallery


class _CommitRequest(NamedTuple):
    database: Database
    gallery: Gallery
    role: Role
    columns: Columns
    new_images: Mapping[bytes, NewImage]

    @property
    def is_bulk(self) -> bool:
        return len(self.new_images) > _MAX_PLAIN_INSERT_ROWS

    def has_current_vectors(self, locked_gallery: Gallery) -> bool:
        image = next(iter(self.new_images.values()))
        if image.crop:
            return locked_gallery.accepts_vectors_for(self.gallery)
        return locked_gallery.models_in_use <= image.vectors.keys()  # No camera rename applies.


def _insert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[Record]) -> None:
    if len(rows) > _MAX_PLAIN_INSERT_ROWS:
        insert_columns(connection, table, _transpose_rows(rows), {})
    elif rows:
        connection.execute(_INSERTS[table], rows)


def _transpose_rows(rows: Sequence[Record]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in rows] for name in rows[0]}


def _insert_records(
    connection: sa.Connection, locked_gallery: Gallery, role: Role, records: Sequence[Record]
) -> list[Record]:
    """Return `records` with their ids, their tracks and the columns that they share."""
    shared_values = {
        "gallery_id": locked_gallery.id,
        "role": role,
        "revision": locked_gallery.revision,
        "received_at": datetime.now(UTC),
    }
    track_ids, person_ids = zip(
        *assign_images(connection, locked_gallery, role, records), strict=True
    )
    rows = [
        {**record, **shared_values, "track_id": track_id}
        for record, track_id in zip(records, track_ids, strict=True)
    ]
    if len(rows) > _MAX_PLAIN_INSERT_ROWS:
        ids = allocate_ids(connection, images, len(rows))
        columns = _transpose_rows(records) | {"id": ids, "track_id": track_ids}
        insert_columns(connection, images, columns, shared_values)
    else:
        ids_by_key: dict[bytes, int] = dict(connection.execute(_INSERT_IMAGES, rows).all())
        ids = [ids_by_key[row["upload_key"]] for row in rows]
    for row, image_id, person_id in zip(rows, ids, person_ids, strict=True):
        row["id"], row["person_id"] = image_id, person_id
    return rows


def _insert_images(
    connection: sa.Connection, locked_gallery: Gallery, role: Role, new_images: Sequence[NewImage]
) -> list[Record]:
    records = _insert_records(
        connection, locked_gallery, role, [image.record for image in new_images]
    )
    crop_rows, vector_rows = [], []
    for record, image in zip(records, new_images, strict=True):
        if image.crop:
            media_type, data = image.crop
            crop_rows.append({"image_id": record["id"], "media_type": media_type, "data": data})
        for model, data in image.vectors.items():
            vector_rows.append({"image_id": record["id"], "model": model, "data": data})
    _insert_rows(connection, crops, crop_rows)
    _insert_rows(connection, vectors, vector_rows)
    return records


def _commit_requests(requests: Sequence[_CommitRequest]) -> list[CommitResult]:
    """Commit `requests` in one transaction. Of the images with one key, the first is inserted."""
    database, gallery, role, columns, _ = requests[0]
    first_images: dict[bytes, NewImage] = {}
    for request in requests:
        for key, image in request.new_images.items():
            first_images.setdefault(key, image)
    keys = list(first_images)
    with (
        metrics.STORE.time(),
        begin_bulk_write(database) if requests[0].is_bulk else database.write() as connection,
    ):
        locked_gallery = lock_gallery(connection, gallery)
        if not all(request.has_current_vectors(locked_gallery) for request in requests):
            raise StaleVectorsError(locked_gallery)
        delete_expired_duplicates(connection, locked_gallery, role, keys)
        records = find_by_keys(connection, locked_gallery, role, keys, columns)
        pending_images = {key: image for key, image in first_images.items() if key not in records}
        if pending_images:
            inserted_records = _insert_images(
                connection, locked_gallery, role, list(pending_images.values())
            )
            records.update(zip(pending_images, inserted_records, strict=True))
    results = [CommitResult({}, {}) for _ in requests]
    for request, result in zip(requests, results, strict=True):
        for key in request.new_images:
            is_created = pending_images.pop(key, None) is not None
            (result.created if is_created else result.existing)[key] = records[key]
    return results


_COMMITS = Coalescer(_commit_requests)


def commit_images(
    database: Database,
    gallery: Gallery,
    role: Role,
    new_images: Mapping[bytes, NewImage],
    columns: Columns,
) -> CommitResult:
    """Insert each of `new_images` whose upload key is not stored. Return after the commit.

    Args:
        gallery: the state that the vectors were computed for. The caller has authorized it.
        columns: the columns to read of the images that are already stored.

    Raises:
        StaleVectorsError: the gallery now needs other vectors. Nothing is stored.
    """
    request = _CommitRequest(database, gallery, role, columns, new_images)
    if request.is_bulk:
        return _commit_requests([request])[0]
    return _COMMITS.run_item((database, gallery.id, role, *columns), request)
