"""Detects duplicate uploads and vectors, and rejects those that conflict with the stored image."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.images import Role, is_unexpired
from app.database.tables import images
from app.errors import ConflictError
from app.services.ingest.uploads import UploadFields

type Record = dict[str, Any]
type Columns = Sequence[sa.ColumnElement[Any]]


class Fingerprint(NamedTuple):
    """Identifies an item of a request.

    Attributes:
    key: the stored `upload_key`: a hash of the `external_id`, or without one `content_hash`.
    content_hash: a hash of the data, box, camera and capture time.
    """

    key: bytes
    content_hash: bytes


def _serialize_capture(fields: UploadFields) -> bytes:
    captured_at = fields.captured_at and fields.captured_at.isoformat()
    return json.dumps([fields.box, fields.camera, captured_at]).encode()


def _hash_content(fields: UploadFields, data: bytes) -> bytes:
    return hashlib.sha256(_serialize_capture(fields) + data).digest()


def compute_upload_key(fields: UploadFields, data: bytes) -> bytes:
    if fields.external_id:
        return hashlib.sha256(b"external:" + fields.external_id.encode()).digest()
    return _hash_content(fields, data)


def compute_fingerprint(fields: UploadFields, data: bytes) -> Fingerprint:
    key = compute_upload_key(fields, data)
    return Fingerprint(key, _hash_content(fields, data) if fields.external_id else key)


@cache
def _select_by_keys(*columns: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(images.c.upload_key, *columns).where(
        images.c.gallery_id == sa.bindparam("gallery"),
        images.c.role == sa.bindparam("role"),
        images.c.upload_key.in_(sa.bindparam("keys", expanding=True)),
    )


def find_by_keys(
    connection: sa.Connection, gallery: Gallery, role: Role, keys: Sequence[bytes], columns: Columns
) -> dict[bytes, Record]:
    """Return `columns` of the unexpired images with these upload keys."""
    query = _select_by_keys(*columns)
    parameters = {"gallery": gallery.id, "role": role, "keys": keys}
    rows = connection.execute(query, parameters).all()
    # Most keys are new, and building the expiry condition takes longer than the query.
    if rows and gallery.has_retention:
        rows = connection.execute(query.where(is_unexpired(gallery)), parameters).all()
    return {row[0]: row._asdict() for row in rows}


class ConflictChecker:
    """Checks the items of one request, in order, against the records that their keys resolve to."""

    def __init__(self) -> None:
        self._captures_by_external_id: dict[str, tuple[object, ...]] = {}

    def check_item(self, fields: UploadFields, record: Record, *, is_same_content: bool) -> None:
        """Raise `ConflictError` unless the item created `record` or is a duplicate of it."""
        if not is_same_content:
            raise ConflictError(
                f"external_id {fields.external_id!r} belongs to image {record['id']}, whose "
                "content differs; use another external_id, or erase that image first"
            )
        if fields.identity not in (None, record["identity"]):
            stored_identity = repr(record["identity"]) if record["identity"] else "none"
            raise ConflictError(
                f"it duplicates image {record['id']}, whose identity is {stored_identity}; "
                "PATCH relabels it"
            )
        if fields.external_id:
            capture = fields.box, fields.camera, fields.captured_at
            if self._captures_by_external_id.setdefault(fields.external_id, capture) != capture:
                raise ConflictError(
                    f"an earlier item of this request has external_id {fields.external_id!r} "
                    "with another box, camera or captured_at"
                )
