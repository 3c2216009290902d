"""The /match routes."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import Field

from app.api.dependencies import ContextDep
from app.api.parsing.upload_form import UploadForm, UploadFormParser
from app.api.route_policy import RoutePolicy
from app.schemas.values import Id, InGallery
from app.services.ingest.uploads import FilesRejectedError
from app.services.matching.matching import MatchOptions, match_stored_probes, match_uploads
from reid_client.responses import MatchResult

router = APIRouter(prefix="/match", tags=["match"])
_form_parser = UploadFormParser("camera", "box", "captured_at")


class MatchQuery(MatchOptions, InGallery):
    pass


class StoredProbes(InGallery):
    probe: list[Id] = Field(default=[], max_length=1000, description="Ids of probes.")
    image: list[Id] = Field(default=[], max_length=1000, description="Ids of gallery images.")


class StoredMatchQuery(MatchOptions, StoredProbes):
    probe_track: list[Id] = Field(default=[], max_length=100, description="Ids of whole tracks.")


@router.get("", name="match")
@RoutePolicy(role="read", audit="search", pool="searches")
def match_stored_images(
    context: ContextDep, query: Annotated[StoredMatchQuery, Query()]
) -> MatchResult:
    """Rank the gallery against stored images. Several ids are treated as views of one person."""
    return match_stored_probes(
        context,
        gallery=query.gallery,
        probe_ids=query.probe,
        image_ids=query.image,
        track_ids=query.probe_track,
        options=query,
    )


@router.post("", name="match_files", openapi_extra=_form_parser.build_openapi())
@RoutePolicy(role="read", audit="search", pool="searches", body_limit="files")
def match_files(
    context: ContextDep,
    query: Annotated[MatchQuery, Query()],
    form: Annotated[UploadForm, Depends(_form_parser)],
) -> MatchResult:
    """Rank the gallery against uploaded files, storing nothing.

    `camera` in the query filters the gallery; in the form, it is the camera of the upload.
    """
    if form.errors:
        raise FilesRejectedError(form.errors)
    return match_uploads(context, gallery=form.gallery, uploads=form.uploads, options=query)
