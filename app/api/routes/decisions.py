"""The /verify and /calibration routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from app.api.dependencies import ContextDep, GalleryQuery
from app.api.middleware.unread_input import check_body_is_empty
from app.api.parsing.upload_form import UploadForm, UploadFormParser
from app.api.route_policy import RoutePolicy
from app.api.routes.match import StoredProbes
from app.services.ingest.uploads import FilesRejectedError
from app.services.matching.decisions import (
    CalibrationSummary,
    DecisionOptions,
    describe_calibration,
)
from app.services.matching.matching import verify_pair
from reid_client.responses import Verification

router = APIRouter(tags=["match"])
_form_parser = UploadFormParser("camera", "box")
_OPTIONAL_FORM = {"requestBody": _form_parser.build_openapi()["requestBody"] | {"required": False}}


class VerifyQuery(DecisionOptions, StoredProbes):
    pass


async def _parse_optional_form(
    request: Request, context: ContextDep
) -> AsyncIterator[UploadForm | None]:
    """Yield the parsed form, or None if there is no body, as with two stored images."""
    if "content-type" not in request.headers:
        await check_body_is_empty(request, "send the body as multipart/form-data")
        yield None
    else:
        async with asynccontextmanager(_form_parser)(request, context) as form:
            yield form


@router.post("/verify", name="verify", openapi_extra=_OPTIONAL_FORM)
@RoutePolicy(role="read", audit="search", pool="searches", body_limit="files")
def verify_images(
    context: ContextDep,
    query: Annotated[VerifyQuery, Query()],
    form: Annotated[UploadForm | None, Depends(_parse_optional_form)],
) -> Verification:
    """Decide whether two images show the same person. Each is a file or a stored id."""
    if form and form.errors:
        raise FilesRejectedError(form.errors)
    return verify_pair(
        context,
        gallery=form.gallery if form else query.gallery,
        probe_ids=query.probe,
        image_ids=query.image,
        uploads=form.uploads if form else [],
        rate=query.false_match_rate,
    )


@router.get("/calibration", name="calibration")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def read_calibration(context: ContextDep, query: GalleryQuery) -> CalibrationSummary:
    """Refresh and return the calibration that the gallery's match decisions use."""
    return describe_calibration(context, gallery=query.gallery)
