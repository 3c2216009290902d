"""The /vectors route, which stores precomputed vectors."""

import io
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Request, Response
from pydantic import BeforeValidator, ConfigDict, Field
from pydantic_core import to_json

from app.api.dependencies import ContextDep, GalleryQuery, resolve_gallery_name
from app.api.parsing import json_items
from app.api.parsing.multipart_body import FILES, MultipartBody
from app.api.parsing.upload_form import partition_outcomes
from app.api.route_policy import RoutePolicy
from app.database.galleries import Gallery
from app.database.images import ROLES, Role
from app.errors import InvalidError, RequestError, TooLargeError
from app.schemas.values import Box, Text, Time, Value, check_metadata_size, parse_box
from app.services.context import Context
from app.services.ingest.precomputed_vectors import (
    VectorInput,
    VectorValues,
    check_dimension,
    create_item_error,
    get_named_model,
    ingest_vectors,
)
from app.services.ingest.uploads import UploadFields
from app.settings import Settings
from reid_client.responses import FileError, StoredVector, StoredVectors

router = APIRouter(tags=["gallery"])

_SHARED_LABELS = {"identity", "camera", "track", "captured_at"}


def _parse_box_list(value: Any) -> Any:
    return parse_box(",".join(map(str, value)) if isinstance(value, list) else value)


class VectorItem(UploadFields):
    model_config = ConfigDict(json_schema_extra={})

    box: Annotated[Box | None, BeforeValidator(_parse_box_list)] = Field(
        default=None, description="x, y, width and height in its frame, kept for your own use."
    )
    vector: VectorValues | None = Field(
        default=None, description="Omitted if a file has the vectors."
    )


class _VectorEnvelope(Value):
    model: Text = Field(description="The model of the vectors, which must be the gallery's.")
    gallery: Text | None = Field(default=None, description="The gallery, if not `default`.")
    role: Role = Field(default="gallery", description="`probe` stores them as probes.")
    identity: Text | None = Field(default=None, description="The default for all items.")
    camera: Text | None = Field(default=None, description="The default for all items.")
    track: Text | None = Field(default=None, description="The default for all items.")
    captured_at: Time | None = Field(default=None, description="The default for all items.")
    items: list[Any] = Field(default=[])


class VectorRequest(_VectorEnvelope):
    items: list[VectorItem] = Field(examples=[[{"vector": [0.6, 0.8], "camera": "entrance"}]])


@dataclass(frozen=True)
class VectorBody:
    text: bytes | bytearray
    array: bytes | None = None


def _convert_form_to_json(form: MultipartBody) -> bytes:
    items = form.fields.pop("items", [bytearray()])[0] or b"[]"
    if any(len(value) > 4096 for [value] in form.fields.values()):
        raise TooLargeError("a form field other than `items` is over the limit of 4096 bytes")
    try:
        fields = {name: value.decode() for name, [value] in form.fields.items() if value}
    except UnicodeDecodeError as error:
        raise InvalidError(f"a form field is not UTF-8: {error}") from None
    return to_json(fields | {"items": 0}).removesuffix(b"0}") + items + b"}"


def convert_vector_form(form: MultipartBody) -> VectorBody:
    if len(form.files) != 1:
        raise InvalidError(f"the form has {len(form.files) or 'no'} `{FILES}`; send one .npy file")
    return VectorBody(_convert_form_to_json(form), form.read_file(form.files[0]))


async def _read_body(request: Request, context: ContextDep) -> AsyncIterator[VectorBody]:
    settings = context.settings
    if not json_items.is_multipart(request):
        yield VectorBody(await json_items.read_body(request))
        return
    form_settings = settings.model_copy(
        update={"max_image_bytes": settings.max_vector_request_bytes}
    )
    with closing(
        MultipartBody(form_settings, _VectorEnvelope.model_fields, single_values=True)
    ) as form:
        form.field_limit = settings.max_vector_request_bytes
        await form.parse_request(request)
        body = convert_vector_form(form)
    yield body


def _parse_npy(data: bytes, max_vectors: int) -> np.ndarray:
    """Parse a .npy file. `np.load` would allocate whatever size its header declares."""
    file, npy = io.BytesIO(data), np.lib.format
    try:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        if dtype.kind not in "fiu" or len(shape) not in (1, 2) or min(shape) < 1:
            raise ValueError(f"it has dtype {dtype} and shape {shape}")
        if len(shape) == 2 and shape[0] > max_vectors:
            raise TooLargeError(f"the request is over the limit of {max_vectors} vectors")
        values = np.frombuffer(data, dtype, offset=file.tell())
        return np.atleast_2d(values.reshape(shape, order="F" if fortran_order else "C"))
    except TooLargeError:
        raise
    except Exception as error:  # The header is a Python literal, which can raise many types.
        raise InvalidError(
            f"the file must be a .npy of numbers, with a row for each vector: {error}"
        ) from None


def _parse_items(
    envelope: _VectorEnvelope, items: list[memoryview], rows: np.ndarray | None, settings: Settings
) -> Iterator[VectorInput | FileError]:
    shared_labels = envelope.model_dump(include=_SHARED_LABELS, exclude_none=True)
    if rows is not None and not items:
        fields = UploadFields(**shared_labels)
        yield from (VectorInput(index, row, fields) for index, row in enumerate(rows))
    for index, text in enumerate(items):
        try:
            item = json_items.parse_model(VectorItem, text, settings)
            check_metadata_size(item.metadata, settings.max_metadata_bytes)
            values = item.vector if rows is None else rows[index]
            if values is None or (rows is not None and item.vector is not None):
                raise InvalidError("specify its `vector` once: in the item, or in the file")
        except RequestError as error:
            yield create_item_error(index, error)
            continue
        changes = {
            name: shared_labels[name] for name in shared_labels.keys() - item.model_fields_set
        }
        if changes or rows is None:  # As a list, a vector takes eight times the memory.
            item = item.model_copy(update=changes | {"vector": None})
        yield VectorInput(index, values, item)


def _build_openapi() -> dict[str, Any]:
    form = json_items.build_inline_schema(_VectorEnvelope)
    form["required"] += [FILES]
    form["properties"] |= {
        FILES: {"type": "string", "format": "binary", "description": "A .npy file, N by D."},
        "items": {"type": "string", "description": "A JSON list of each row's labels."},
    }
    schemas = {
        "application/json": json_items.build_inline_schema(VectorRequest),
        "multipart/form-data": form,
    }
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}


def store_vector_body(
    context: Context, request: Request, body: VectorBody, roles: Sequence[Role] = ROLES
) -> tuple[Gallery, list[StoredVector | FileError]]:
    """Store the vectors of `body`. Return their gallery, and an outcome for each."""
    settings = context.settings
    parts = json_items.split_items(body.text, "items", settings.max_request_vectors, "vectors")
    envelope = parts.parse_envelope(_VectorEnvelope, settings)
    if envelope.role not in roles:
        raise InvalidError(f"role: this call does not take {envelope.role!r}")
    gallery = context.get_gallery(
        resolve_gallery_name(request.query_params.get("gallery"), envelope.gallery)
    )
    model, rows = get_named_model(context, gallery, envelope.model), None
    if body.array is not None:
        rows = _parse_npy(body.array, settings.max_request_vectors)
        check_dimension(rows.shape[1], model)
        if len(parts.items) not in (0, len(rows)):
            raise InvalidError(f"there are {len(parts.items)} items for {len(rows)} vectors")
    elif not parts.items:
        raise InvalidError("items: specify at least one")
    parsed_items = _parse_items(envelope, parts.items, rows, settings)
    return gallery, ingest_vectors(context, gallery=gallery, role=envelope.role, items=parsed_items)


@router.post(
    "/vectors",
    name="add_vectors",
    status_code=201,
    openapi_extra=_build_openapi(),
    responses={207: {"model": StoredVectors, "description": "Some vectors were rejected."}},
)
@RoutePolicy(role="write", audit="change", pool="uploads", body_limit="vectors", stores_images=True)
def add_vectors(
    context: ContextDep,
    query: GalleryQuery,
    body: Annotated[VectorBody, Depends(_read_body)],
    request: Request,
    response: Response,
) -> StoredVectors:
    """Store precomputed vectors without crops. A duplicate returns the existing id."""
    _, outcomes = store_vector_body(context, request, body)
    items, errors = partition_outcomes(outcomes, response)
    return StoredVectors(items=items, errors=errors)
