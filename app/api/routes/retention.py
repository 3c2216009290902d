"""The /retention and /holds routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Response
from fastapi.responses import JSONResponse
from pydantic import ConfigDict, Field

from app.api.dependencies import ContextDep, GalleryQuery, PagedById
from app.api.route_policy import RoutePolicy
from app.schemas.values import InGallery, Page, Text
from app.services.erasure import retention_policy
from app.services.erasure.retention_policy import Retention, RetentionChange
from app.services.galleries import holds
from app.services.galleries.holds import Hold, HoldSubject, ReleasePreview, SingleHoldSubject
from app.services.maintenance import run_sweeper


@asynccontextmanager
async def _run_sweeper(app: FastAPI) -> AsyncIterator[None]:
    with run_sweeper(app.state.context):
        yield


router = APIRouter(tags=["privacy"], lifespan=_run_sweeper)


class HoldQuery(PagedById, HoldSubject, InGallery):
    pass


class NewHold(SingleHoldSubject):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"identity": "visitor-17", "reason": "case 2031-04"}]}
    )

    reason: Text | None = Field(default=None, description="A free-text note.")


class Release(SingleHoldSubject, InGallery):
    dry_run: bool = Field(default=False, description="Return `count` and release nothing.")
    confirm: bool = Field(default=False, description="Required if the release expires images.")


@router.get("/retention", name="read_retention")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def read_retention(context: ContextDep, query: GalleryQuery) -> Retention:
    return retention_policy.get_retention(context, gallery=context.get_gallery(query.gallery))


@router.put("/retention", name="set_retention")
@RoutePolicy(role="admin", audit="change")
def set_retention(context: ContextDep, query: GalleryQuery, body: RetentionChange) -> Retention:
    """Update the given periods. Returns 409 if stored images would expire, unless `confirm`."""
    return retention_policy.set_retention(
        context, gallery=context.get_gallery(query.gallery), change=body
    )


@router.get("/holds", name="list_holds")
@RoutePolicy(role="read", audit="view")
def list_holds(context: ContextDep, query: Annotated[HoldQuery, Query()]) -> Page[Hold]:
    gallery = context.get_gallery(query.gallery)
    return holds.list_holds(
        context, gallery=gallery, subject=query, after=query.cursor, limit=query.limit
    )


@router.post(
    "/holds",
    name="place_hold",
    status_code=201,
    responses={200: {"model": Hold, "description": "The hold already exists."}},
)
@RoutePolicy(role="write", audit="change")
def place_hold(context: ContextDep, query: GalleryQuery, body: NewHold, response: Response) -> Hold:
    """Exempt an image, or all of an identity's images, from expiry and erasure."""
    gallery = context.get_gallery(query.gallery)
    hold, is_created = holds.create_hold(context, gallery=gallery, subject=body, reason=body.reason)
    response.status_code = 201 if is_created else 200
    return hold


@router.delete(
    "/holds",
    name="release_hold",
    status_code=204,
    responses={200: {"model": ReleasePreview, "description": "The result of a dry run."}},
)
@RoutePolicy(role="admin", audit="change")
def release_hold(context: ContextDep, query: Annotated[Release, Query()]) -> Response:
    """Release a hold. Returns 409 if its images would then expire, unless `confirm`."""
    gallery = context.get_gallery(query.gallery)
    if query.dry_run:
        preview = holds.preview_release(context, gallery=gallery, subject=query)
        return JSONResponse(preview.model_dump())
    holds.release_hold(context, gallery=gallery, subject=query, confirm=query.confirm)
    return Response(status_code=204)
