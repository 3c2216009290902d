"""Parses the form of the routes that take images. A field occurs once, or once per file."""

from collections.abc import AsyncIterator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import Request, Response
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from app.api.dependencies import ContextDep, resolve_gallery_name
from app.api.parsing.multipart_body import FILES, FilePart, MultipartBody
from app.audit.entry import record_details
from app.errors import InvalidError, RequestError, TooLargeError, format_validation_errors
from app.schemas.values import InGallery, check_image_size, check_metadata_size
from app.services.ingest.uploads import FilesRejectedError, Upload, UploadFields
from app.settings import Settings
from reid_client.responses import FileError

_EXAMPLES = {"identity": "visitor-17", "camera": "entrance"}


@dataclass(frozen=True)
class UploadForm:
    uploads: list[Upload]
    errors: list[FileError]
    gallery: str
    detect: bool = False


def partition_outcomes[Item](
    outcomes: Iterable[Item | FileError], response: Response
) -> tuple[list[Item], list[FileError]]:
    """Return the items and the errors. Sets status 207 if some failed, and raises if all did."""
    items: list[Item] = []
    errors: list[FileError] = []
    for outcome in outcomes:
        if isinstance(outcome, FileError):
            errors.append(outcome)
        else:
            items.append(outcome)
    errors.sort(key=lambda error: error.index)
    record_details(items=len(items), errors=len(errors))
    if errors and not items:
        raise FilesRejectedError(errors)
    if errors:
        response.status_code = 207
    return items, errors


def decode_field(name: str, raw_value: bytearray, limit: int) -> Any:
    if len(raw_value) > limit:
        raise TooLargeError(f"{name} is over the limit of {limit} bytes")
    try:
        return from_json(raw_value) if name == "metadata" else raw_value.decode()
    except ValueError as error:
        encoding = "JSON" if name == "metadata" else "UTF-8"
        raise InvalidError(f"{name} is not {encoding}: {error}") from None


def _build_upload(body: MultipartBody, index: int, part: FilePart, settings: Settings) -> Upload:
    check_image_size(part.size, settings.max_image_bytes)
    raw_fields = {name: values[index % len(values)] for name, values in body.fields.items()}
    try:
        fields = UploadFields(
            **{
                name: decode_field(name, raw_value, body.field_limit)
                for name, raw_value in raw_fields.items()
                if raw_value
            }
        )
    except ValidationError as error:
        raise InvalidError(format_validation_errors(error.errors())) from None
    check_metadata_size(fields.metadata, settings.max_metadata_bytes)
    return Upload(index, part.filename, part.size, partial(body.read_file, part), fields)


def _pop_detect_flag(body: MultipartBody) -> bool:
    values = {bytes(raw_value) for raw_value in body.fields.pop("detect", []) if raw_value}
    try:
        [flag] = map(TypeAdapter(bool).validate_python, values) if values else [False]
    except ValueError:
        raise InvalidError("detect: specify true or false, once") from None
    return flag


def get_gallery_name(request: Request, body: MultipartBody) -> str:
    raw_names = body.fields.pop("gallery", [])
    names = [decode_field("gallery", raw_value, body.field_limit) for raw_value in raw_names]
    name = resolve_gallery_name(request.query_params.get("gallery"), *names)
    try:
        return InGallery(gallery=name).gallery
    except ValidationError as error:
        raise InvalidError(format_validation_errors(error.errors())) from None


def build_upload_form(request: Request, body: MultipartBody, settings: Settings) -> UploadForm:
    form = UploadForm([], [], get_gallery_name(request, body), _pop_detect_flag(body))
    if not body.files:
        raise InvalidError(f"the form has no `{FILES}`")
    for name, values in body.fields.items():
        if len(values) not in (1, len(body.files)):
            raise InvalidError(
                f"{name} is given {len(values)} times for {len(body.files)} files; "
                "specify it once, or once per file"
            )
    for index, part in enumerate(body.files):
        try:
            form.uploads.append(_build_upload(body, index, part, settings))
        except RequestError as error:
            form.errors.append(FileError.from_error(index, part.filename, error))
    return form


class UploadFormParser:
    """A dependency that parses the form with the named fields, and describes it for OpenAPI."""

    def __init__(self, *fields: str, accepts_detect: bool = False) -> None:
        self._fields = fields
        self._request_fields = ["gallery", "detect"] if accepts_detect else ["gallery"]

    async def __call__(self, request: Request, context: ContextDep) -> AsyncIterator[UploadForm]:
        with closing(
            MultipartBody(context.settings, [*self._fields, *self._request_fields])
        ) as body:
            await body.parse_request(request)
            yield build_upload_form(request, body, context.settings)

    def build_openapi(self) -> dict[str, Any]:
        properties: dict[str, Any] = {
            FILES: {"type": "array", "items": {"type": "string", "format": "binary"}}
        }
        for name in self._fields:
            description = f"{UploadFields.model_fields[name].description} Once, or once per file."
            example = _EXAMPLES.get(name, "")
            properties[name] = {"type": "string", "description": description, "example": example}
        schema = {"type": "object", "required": [FILES], "properties": properties}
        content = {"multipart/form-data": {"schema": schema}}
        return {"requestBody": {"required": True, "content": content}}
