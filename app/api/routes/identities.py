"""The /identities and /timeline routes."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from app.api.dependencies import ContextDep, GalleryQuery, Merge, NamesQuery, PagedById, Rename
from app.api.route_policy import RoutePolicy
from app.schemas.values import Id, InGallery, Page, Selector, Text, Value
from app.services.galleries import identities
from app.services.galleries.timeline import list_visits
from reid_client.responses import Identity, Visit

router = APIRouter(tags=["identities"])


class Split(Value):
    identity: Text = Field(examples=["visitor-17"])
    images: list[Id] = Field(min_length=1, max_length=10_000, examples=[[1]])
    into: Text = Field(description="A new or existing identity.", examples=["visitor-18"])


class TimelineQuery(PagedById, Selector, InGallery):
    identity: list[Text] = Field(min_length=1, max_length=1, description="The identity to list.")
    gap: float = Field(default=60, ge=0, le=1e9, description="A visit's maximum gap, in seconds.")


@router.get("/identities", name="list")
@RoutePolicy(role="read", audit="view")
def list_identities(context: ContextDep, query: NamesQuery) -> Page[Identity]:
    return identities.list_identities(
        context, gallery=query.gallery, after=query.cursor or "", limit=query.limit
    )


@router.post("/identities/merge", name="merge")
@RoutePolicy(role="write", audit="change")
def merge_identities(context: ContextDep, query: GalleryQuery, body: Merge) -> Identity:
    """Assign one identity to the sources' images and probes."""
    return identities.merge_identities(
        context, gallery=query.gallery, sources=body.sources, into=body.into
    )


@router.post("/identities/split", name="split")
@RoutePolicy(role="write", audit="change")
def split_identity(context: ContextDep, query: GalleryQuery, body: Split) -> Identity:
    """Move the listed images or probes of an identity to the identity `into`, and return it."""
    return identities.split_identity(
        context, gallery=query.gallery, name=body.identity, image_ids=body.images, into=body.into
    )


@router.get("/identities/{name:text}", name="read")
@RoutePolicy(role="read", audit="view", path_subject="identity")
def read_identity(context: ContextDep, query: GalleryQuery, name: Text) -> Identity:
    return identities.get_identity(context, gallery=query.gallery, name=name)


@router.patch("/identities/{name:text}", name="rename")
@RoutePolicy(role="write", audit="change", path_subject="identity")
def rename_identity(context: ContextDep, query: GalleryQuery, name: Text, body: Rename) -> Identity:
    return identities.rename_identity(context, gallery=query.gallery, name=name, new_name=body.name)


@router.delete("/identities/{name:text}", name="erase", status_code=204)
@RoutePolicy(role="write", audit="erase", path_subject="identity")
def erase_identity(context: ContextDep, query: GalleryQuery, name: Text) -> None:
    """Erase every image and probe of the identity."""
    identities.erase_identity(context, gallery=query.gallery, name=name)


@router.get("/timeline", name="timeline")
@RoutePolicy(role="read", audit="view")
def read_timeline(context: ContextDep, query: Annotated[TimelineQuery, Query()]) -> Page[Visit]:
    """List one identity's visits to the cameras, earliest first."""
    return list_visits(
        context,
        gallery=query.gallery,
        selector=query,
        max_gap_seconds=query.gap,
        offset=query.cursor,
        limit=query.limit,
    )
