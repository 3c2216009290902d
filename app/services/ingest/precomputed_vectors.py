"""Validates and stores precomputed vectors, which have no crop."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import ArrayLike
from pydantic import Field, StrictFloat
from pydantic_core import to_json

from app.audit.entry import record_image_ids, record_labelled_ids
from app.database.galleries import Gallery
from app.database.images import Role
from app.database.tables import images, pack_vector, unpack_vectors, vectors
from app.errors import ConflictError, InvalidError, RequestError
from app.registry.model_record import Model
from app.services.context import Context
from app.services.ingest.chunking import split_into_chunks
from app.services.ingest.deduplication import ConflictChecker, Record, compute_upload_key
from app.services.ingest.image_commit import (
    CommitResult,
    NewImage,
    StaleVectorsError,
    commit_images,
)
from app.services.ingest.uploads import UploadFields
from app.services.models.vector_only import VECTOR_ONLY_SHAPE
from app.settings import MEGABYTE
from models.arrays import Floats
from reid_client.responses import FileError, StoredVector

# Other writers wait for one transaction. Each also rewrites much of the indexes on random keys.
_MAX_CHUNK_ROWS = 10_000
_MAX_CHUNK_BYTES = 24 * MEGABYTE
# The approximate memory of parsed JSON, relative to its text.
_JSON_MEMORY_FACTOR = 8
# Unit vectors whose values differ by at most this are equal up to float32 rounding.
_ROUNDING_TOLERANCE = 1e-6

VectorValues = Annotated[list[StrictFloat], Field(fail_fast=True)]


class VectorInput(NamedTuple):
    item_index: int
    values: ArrayLike
    fields: UploadFields


class _ValidVector(NamedTuple):
    item_index: int
    key: bytes
    packed_vector: bytes
    fields: UploadFields


def create_item_error(index: int, error: RequestError) -> FileError:
    return FileError(index=index, filename="", status=error.status, detail=f"item {index}: {error}")


def get_named_model(context: Context, gallery: Gallery, name: str) -> Model:
    """Return the gallery's model if it is `name`, without revealing whether another exists."""
    if name != gallery.model:
        raise InvalidError(
            f"model: the gallery {gallery.name!r} is served by {gallery.model}, not by {name!r}, "
            "and vectors of two models cannot be compared"
        )
    return context.registry.get_model(name)


def check_dimension(length: int, model: Model) -> None:
    if length != model.dimension:
        raise InvalidError(f"a vector of {model.name} has {model.dimension} values, not {length}")


def normalize_vector(values: ArrayLike, model: Model) -> Floats:
    # Round to float32 first, so that JSON and binary input yield the same vector.
    if not (isinstance(values, np.ndarray) and values.dtype == np.float32):
        with np.errstate(over="ignore"):
            values = np.asarray(values, dtype=np.float32)
    vector = values.astype(np.float64)
    check_dimension(len(vector), model)
    squared_norm = float(vector.dot(vector))
    if not squared_norm < np.inf:
        raise InvalidError("the vector contains NaN, infinity, or a number too large for float32")
    if not squared_norm:
        raise InvalidError("the vector is all zeros, so it cannot be normalized")
    return np.asarray(vector / squared_norm**0.5, dtype=np.float32)


def _estimate_bytes(item: _ValidVector) -> int:
    metadata = item.fields.metadata
    return len(item.packed_vector) + (
        _JSON_MEMORY_FACTOR * len(to_json(metadata)) if metadata else 0
    )


def _are_vectors_equal(packed_vector: bytes, stored_vector: bytes | None) -> bool:
    if stored_vector is None or packed_vector == stored_vector:
        return stored_vector is not None
    new_values, stored_values = unpack_vectors([packed_vector, stored_vector])
    return bool(np.abs(new_values - stored_values).max() <= _ROUNDING_TOLERANCE)


def _read_vectors(context: Context, model: str, image_ids: Sequence[int]) -> dict[int, bytes]:
    if not image_ids:
        return {}
    query = sa.select(vectors.c.image_id, vectors.c.data).where(vectors.c.model == model)
    with context.database.read() as connection:
        return dict(connection.execute(query.where(vectors.c.image_id.in_(image_ids))).all())


def _commit_vectors(
    context: Context, gallery: Gallery, role: Role, items: Iterable[_ValidVector]
) -> CommitResult:
    field_names = list(UploadFields.model_fields)
    shared_values = vars(VECTOR_ONLY_SHAPE) | {"filename": ""}
    new_images = {}
    for item in items:
        values = vars(item.fields)
        record = {name: values[name] for name in field_names}
        record.update(shared_values, upload_key=item.key)
        new_images[item.key] = NewImage(record, {gallery.model: item.packed_vector})
    columns = [images.c.id, images.c.identity, images.c.external_id]
    return commit_images(context.database, gallery, role, new_images, columns)


def _audit_records(records: Sequence[Record], role: Role) -> None:
    """Record the images. Only an unlabelled one needs a lookup, for the identity of its track."""
    image_ids = [record["id"] for record in records]
    record_labelled_ids(image_ids, (record["identity"] for record in records), role)
    record_image_ids([record["id"] for record in records if not record["identity"]], role)


def _ingest_chunk(
    context: Context,
    gallery: Gallery,
    role: Role,
    chunk: Sequence[_ValidVector],
    checker: ConflictChecker,
) -> list[StoredVector | FileError]:
    first_items: dict[bytes, _ValidVector] = {}
    for item in chunk:
        first_items.setdefault(item.key, item)
    try:
        created_records, existing_records = _commit_vectors(
            context, gallery, role, first_items.values()
        )
    except StaleVectorsError as error:
        next_model = min(error.gallery.models_in_use - {gallery.model})
        conflict = ConflictError(
            f"the gallery {error.gallery.name!r} is switching to {next_model}, "
            "which cannot embed a vector that has no crop"
        )
        return [create_item_error(item.item_index, conflict) for item in chunk]
    existing_ids = [record["id"] for record in existing_records.values() if record["external_id"]]
    stored_vectors = _read_vectors(context, gallery.model, existing_ids)
    outcomes: list[StoredVector | FileError] = []
    stored_records = []
    for item in chunk:
        is_new, first_item = item.key in created_records, first_items[item.key]
        record = created_records[item.key] if is_new else existing_records[item.key]
        stored_vector = first_item.packed_vector if is_new else stored_vectors.get(record["id"])
        is_same_content = not item.fields.external_id or _are_vectors_equal(
            item.packed_vector, stored_vector
        )
        try:
            checker.check_item(item.fields, record, is_same_content=is_same_content)
        except ConflictError as error:
            outcomes.append(create_item_error(item.item_index, error))
        else:
            stored_records.append(record)
            is_created = is_new and first_item is item
            outcomes.append(
                StoredVector(index=item.item_index, id=record["id"], created=is_created)
            )
    _audit_records(stored_records, role)
    return outcomes


def ingest_vectors(
    context: Context, *, gallery: Gallery, role: Role, items: Iterable[VectorInput | FileError]
) -> list[StoredVector | FileError]:
    """Return an outcome for each of `items`, whose vectors belong to `gallery.model`."""
    model, checker = context.registry.get_model(gallery.model), ConflictChecker()
    outcomes: list[StoredVector | FileError] = []

    def validate_items() -> Iterator[_ValidVector]:
        for item in items:
            if isinstance(item, FileError):
                outcomes.append(item)
                continue
            try:
                packed_vector = pack_vector(normalize_vector(item.values, model))
            except RequestError as error:
                outcomes.append(create_item_error(item.item_index, error))
            else:
                key = compute_upload_key(item.fields, packed_vector)
                yield _ValidVector(item.item_index, key, packed_vector, item.fields)

    for chunk in split_into_chunks(
        validate_items(), _estimate_bytes, _MAX_CHUNK_ROWS, _MAX_CHUNK_BYTES
    ):
        outcomes.extend(_ingest_chunk(context, gallery, role, chunk, checker))
    return outcomes
