"""The web console: its page and files, its sign-in session, its uploads and its previews."""

import io
from dataclasses import replace
from typing import Annotated
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from app.api.console_page import CONSOLE_DIRECTORY, SECURITY_HEADERS, render_console_page
from app.api.credentials import SESSION_COOKIE, SIGNED_OUT, read_credentials, set_session_cookie
from app.api.dependencies import ContextDep
from app.api.parsing.upload_form import UploadForm, UploadFormParser, partition_outcomes
from app.api.route_policy import PAGE_POLICY, RoutePolicy
from app.auth.authorization import LOCAL_ADMIN, get_principal
from app.auth.sessions import create_session, delete_session
from app.database.images import Role
from app.errors import InvalidError, NotFoundError, RequestError
from app.images.decode_slots import use_decode_mode
from app.schemas.values import InGallery
from app.services.ingest.file_ingest import StoredFile, ingest_files
from app.services.ingest.uploads import FilesRejectedError
from reid_client.responses import FileError

router = APIRouter(include_in_schema=False)
_form_parser = UploadFormParser()
_labelled_form_parser = UploadFormParser("identity", "camera", "captured_at")

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {
    file.relative_to(CONSOLE_DIRECTORY).as_posix(): file
    for file in CONSOLE_DIRECTORY.rglob("*")
    if file.suffix in _MEDIA_TYPES
}
_LIMITS = {"max_image_bytes", "max_request_bytes", "max_request_files", "max_k"}
_PREVIEW_SIZE = 1920, 1920


class UploadQuery(InGallery):
    role: Role = "gallery"
    exif_time_zone: ZoneInfo | None = None


class UploadedFiles(BaseModel):
    items: list[StoredFile]
    errors: list[FileError]


def _describe_principal() -> dict[str, object]:
    principal = get_principal()
    key_name = None if principal is LOCAL_ADMIN else principal.name
    return {"key_name": key_name, "role": principal.role, "bound": principal.is_gallery_scoped}


@router.get("/")
@replace(PAGE_POLICY, allows_cross_site_links=True)
def render_page(context: ContextDep) -> HTMLResponse:
    """Embed the key's role and the limits in the page, so that it can validate before sending."""
    limits = context.settings.model_dump(include=_LIMITS)
    return render_console_page(_describe_principal() | limits)


@router.post("/session", status_code=201)
@RoutePolicy(role="read", audit="service")
def sign_in(context: ContextDep, request: Request, response: Response) -> dict[str, object]:
    """Exchange the request's API key for a session cookie, and end the previous session."""
    if get_principal() is LOCAL_ADMIN:
        raise InvalidError("this service has no API keys, so it needs no sign-in")
    if not (key := read_credentials(request).key):
        raise InvalidError("a session cannot renew itself; send `Authorization: Bearer KEY`")
    delete_session(context.database, token=request.cookies.get(SESSION_COOKIE, ""))
    set_session_cookie(request, response, create_session(context.database, key=key))
    return _describe_principal()


@router.delete("/session", status_code=204)
@RoutePolicy(role="read", audit="service")
def sign_out(context: ContextDep, request: Request, response: Response) -> None:
    delete_session(context.database, token=request.cookies.get(SESSION_COOKIE, ""))
    set_session_cookie(request, response, SIGNED_OUT)


@router.post("/console/files", status_code=201, openapi_extra=_labelled_form_parser.build_openapi())
@RoutePolicy(role="write", audit="change", pool="uploads", body_limit="files", stores_images=True)
def upload_files(
    context: ContextDep,
    query: Annotated[UploadQuery, Query()],
    form: Annotated[UploadForm, Depends(_labelled_form_parser)],
    response: Response,
) -> UploadedFiles:
    """Store the files that are not stored yet, with any labels."""
    outcomes = ingest_files(
        context,
        gallery=form.gallery,
        role=query.role,
        uploads=form.uploads,
        exif_time_zone=query.exif_time_zone,
    )
    items, errors = partition_outcomes([*outcomes, *form.errors], response)
    return UploadedFiles(items=items, errors=errors)


@router.post("/console/preview", openapi_extra=_form_parser.build_openapi())
@RoutePolicy(role="read", audit="view", pool="searches", body_limit="files")
def render_preview(
    context: ContextDep, form: Annotated[UploadForm, Depends(_form_parser)]
) -> Response:
    """Return the EXIF-rotated image that boxes refer to, since browsers decode differently."""
    if form.errors:
        raise FilesRejectedError(form.errors)
    if len(form.uploads) > 1:
        raise InvalidError(f"files: a preview takes one file, not {len(form.uploads)}")
    [upload] = form.uploads
    try:
        with use_decode_mode("urgent"):
            image = upload.decode_crop(context.settings).pixels
    except RequestError as error:
        raise FilesRejectedError([upload.create_file_error(error)]) from None
    headers = {"X-Upright-Size": f"{image.width},{image.height}"}
    image.thumbnail(_PREVIEW_SIZE)
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return Response(file.getvalue(), media_type="image/jpeg", headers=headers)


@router.get("/console/{path:path}")
@replace(PAGE_POLICY, role="public", audit=None)
def read_file(path: str) -> Response:
    """Return a static file. The sign-in page needs them, and they contain no data."""
    if (file := _FILES.get(path)) is None:
        raise NotFoundError("the console has no such file")
    return Response(
        file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix], headers=SECURITY_HEADERS
    )
