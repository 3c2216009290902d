"""Parses the form of `POST /videos`, streaming its file to disk."""

import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from fastapi import Request
from pydantic import ValidationError

from app.api.dependencies import ContextDep
from app.api.parsing.multipart_body import FileField, MultipartBody
from app.api.parsing.upload_form import decode_field, get_gallery_name
from app.errors import DiskFullError, InvalidError, format_validation_errors
from app.queue.job_requests import VideoOptions
from app.schemas.values import check_image_size
from app.services.erasure.video_uploads import PARTIAL_SUFFIX
from app.settings import MEGABYTE

_FILE = "file"
# An upload leaves this much for the database.
_MIN_FREE_BYTES = 64 * MEGABYTE


@dataclass(frozen=True)
class VideoForm:
    path: Path
    filename: str
    gallery: str
    options: VideoOptions


def _parse_options(body: MultipartBody) -> VideoOptions:
    fields = body.fields.items()
    values = {
        name: decode_field(name, raw_value, body.field_limit)
        for name, [raw_value] in fields
        if raw_value
    }
    try:
        return VideoOptions(**values)
    except ValidationError as error:
        raise InvalidError(format_validation_errors(error.errors())) from None


async def parse_video_form(request: Request, context: ContextDep) -> AsyncIterator[VideoForm]:
    """A dependency. The file is deleted afterwards, unless the route has moved it."""
    settings = context.settings
    settings.video_store.mkdir(mode=0o700, exist_ok=True)
    size = int(request.headers.get("content-length", 0))
    if size + _MIN_FREE_BYTES > shutil.disk_usage(settings.video_store).free:
        raise DiskFullError(f"the data directory's disk has no space for a video of {size} bytes")
    with NamedTemporaryFile(dir=settings.video_store, suffix=PARTIAL_SUFFIX) as file:
        file_field = FileField(_FILE, file, settings.max_video_bytes)
        body = MultipartBody(
            settings, VideoOptions.model_fields, single_values=True, file_field=file_field
        )
        await body.parse_request(request)
        file.flush()
        if not body.files:
            raise InvalidError(f"the form has no `{_FILE}`")
        check_image_size(body.files[0].size, settings.max_video_bytes)
        gallery = get_gallery_name(request, body)
        yield VideoForm(Path(file.name), body.files[0].filename, gallery, _parse_options(body))


def build_video_openapi() -> dict[str, Any]:
    properties = {_FILE: {"type": "string", "format": "binary"}} | {
        name: {"type": "string", "description": str(field.description), "example": ""}
        for name, field in VideoOptions.model_fields.items()
    }
    schema = {"type": "object", "required": [_FILE], "properties": properties}
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }
