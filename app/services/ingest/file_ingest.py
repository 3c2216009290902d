"""Stores each distinct file once, whatever its labels. The console uploads through this module."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from itertools import islice, product

import sqlalchemy as sa
from pydantic import Field

from app.audit.entry import record_images
from app.database.console import upload_digests
from app.database.galleries import Gallery, lock_gallery
from app.database.images import RECORD_COLUMNS, Role, is_visible_in
from app.database.listing import list_distinct_names
from app.database.tables import images
from app.images.capture_time import read_capture_time
from app.services.context import Context
from app.services.ingest.deduplication import Record, compute_fingerprint, find_by_keys
from app.services.ingest.image_ingest import ingest_uploads
from app.services.ingest.uploads import Upload
from app.settings import MEGABYTE
from reid_client.responses import FileError, Stored

_MAX_CAMERAS = 200
# Bounds the hashing of one file's candidate upload keys.
_MAX_HASHED_BYTES = 16 * MEGABYTE


class StoredFile(Stored):
    file_captured_at: datetime | None = Field(
        description="The time from the file's EXIF or its field. A duplicate's record may differ."
    )


def _apply_exif_time(context: Context, upload: Upload, time_zone: tzinfo) -> Upload:
    max_pixels = context.settings.max_image_pixels
    if time := read_capture_time(upload.read(), time_zone=time_zone, max_pixels=max_pixels):
        return replace(upload, fields=upload.fields.model_copy(update={"captured_at": time}))
    return upload


def _list_candidate_keys(upload: Upload, cameras: list[str]) -> list[bytes]:
    """Return the upload keys that the API may have assigned to this file, the most likely first."""
    fields, data = upload.fields, upload.read()
    cameras = sorted(cameras, key=lambda camera: camera not in upload.filename)
    captures = product(dict.fromkeys([fields.camera, None, *cameras]), {fields.captured_at, None})
    return [
        compute_fingerprint(
            fields.model_copy(update={"camera": camera, "captured_at": time}), data
        ).key
        for camera, time in islice(captures, max(6, _MAX_HASHED_BYTES // (len(data) + 1)))
    ]


def _find_stored_files(
    context: Context, gallery: Gallery, role: Role, uploads: dict[bytes, Upload]
) -> dict[bytes, Record]:
    """Return the stored record of each file of `uploads` that has one, by digest."""
    digest_column = upload_digests.c.sha256
    query = sa.select(digest_column, *RECORD_COLUMNS).join_from(upload_digests, images)
    # CASE prevents the planner from choosing an index that scans the gallery.
    query = query.where(digest_column.in_(uploads), sa.case((is_visible_in(gallery, role), 1)) == 1)
    with context.database.read() as connection:
        records = {row.sha256: row._asdict() for row in connection.execute(query)}
        cameras = list_distinct_names(connection, gallery, images.c.camera, "", _MAX_CAMERAS).items
        for digest in uploads.keys() - records.keys():
            keys = _list_candidate_keys(uploads[digest], cameras)
            if matches := find_by_keys(connection, gallery, role, keys, RECORD_COLUMNS):
                records[digest] = matches[min(matches, key=keys.index)]
    return records


def _store_digests(context: Context, gallery: Gallery, digests: dict[int, bytes]) -> None:
    with context.database.write() as connection:
        lock_gallery(connection, gallery)  # Blocks concurrent erasures.
        image_ids = connection.scalars(sa.select(images.c.id).where(images.c.id.in_(digests)))
        if rows := [{"image_id": image_id, "sha256": digests[image_id]} for image_id in image_ids]:
            connection.execute(upload_digests.insert(), rows)


def ingest_files(
    context: Context,
    *,
    gallery: str,
    role: Role,
    uploads: Sequence[Upload],
    exif_time_zone: tzinfo | None,
) -> list[StoredFile | FileError]:
    """Return an outcome for each upload. A duplicate's outcome is the unchanged stored record.

    With `exif_time_zone`, a time in a file's EXIF replaces its `captured_at`.
    """
    target_gallery = context.get_gallery(gallery)
    if exif_time_zone:
        uploads = [_apply_exif_time(context, upload, exif_time_zone) for upload in uploads]
    digests = {upload.index: hashlib.sha256(upload.read()).digest() for upload in uploads}
    first_uploads: dict[bytes, Upload] = {}
    for upload in uploads:
        first_uploads.setdefault(digests[upload.index], upload)
    records = _find_stored_files(context, target_gallery, role, first_uploads)
    new_uploads = [upload for digest, upload in first_uploads.items() if digest not in records]
    errors: dict[bytes, FileError] = {}
    created_ids: dict[int, int] = {}
    for outcome in ingest_uploads(context, gallery=gallery, role=role, uploads=new_uploads):
        if isinstance(outcome, FileError):
            errors[digests[outcome.index]] = outcome
        else:
            records[digests[outcome.index]] = dict(outcome)
            created_ids |= {outcome.index: outcome.id} if outcome.created else {}
    if created_ids:
        new_digests = {image_id: digests[index] for index, image_id in created_ids.items()}
        _store_digests(context, target_gallery, new_digests)

    def build_outcome(upload: Upload) -> StoredFile | FileError:
        digest, location = (
            digests[upload.index],
            {"index": upload.index, "filename": upload.filename},
        )
        if error := errors.get(digest):
            detail = upload.filename + error.detail.removeprefix(error.filename)
            return error.model_copy(update=location | {"detail": detail})
        values = records[digest] | location | {"created": upload.index in created_ids}
        return StoredFile(**values, file_captured_at=upload.fields.captured_at)

    outcomes = [build_outcome(upload) for upload in uploads]
    record_images(
        [item for item in outcomes if isinstance(item, Stored) and not item.created], role
    )
    return outcomes
