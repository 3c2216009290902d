"""The /galleries routes."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import ConfigDict, Field

from app.api.dependencies import ContextDep, Merge, PagedById, Rename
from app.api.route_policy import RoutePolicy
from app.schemas.values import Page, StrictText, Text, Value
from app.services.galleries import galleries, gallery_merge
from app.services.galleries.galleries import GallerySummary

router = APIRouter(prefix="/galleries", tags=["galleries"])


class NewGallery(Value):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "warehouse"}]})

    name: StrictText
    model: Text | None = Field(default=None, description="By default, the default gallery's.")


class GalleryMerge(Merge):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"sources": ["warehouse"], "into": "default"}]}
    )


@router.get("", name="list")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def list_galleries(
    context: ContextDep, query: Annotated[PagedById, Query()]
) -> Page[GallerySummary]:
    return galleries.list_galleries(context, after=query.cursor, limit=query.limit)


@router.post("", name="create", status_code=201)
@RoutePolicy(role="admin", audit="change", unbound_key=True)
def create_gallery(context: ContextDep, body: NewGallery) -> GallerySummary:
    return galleries.create_gallery(context, name=body.name, model=body.model)


@router.post("/merge", name="merge")
@RoutePolicy(role="admin", audit="change")
def merge_galleries(context: ContextDep, body: GalleryMerge) -> GallerySummary:
    """Move the sources' images and probes to a gallery with the same model, keeping their ids."""
    return gallery_merge.merge_galleries(context, sources=body.sources, into=body.into)


@router.get("/{name:text}", name="read")
@RoutePolicy(role="read", audit="view", audit_denials_only=True, path_subject="gallery")
def read_gallery(context: ContextDep, name: Text) -> GallerySummary:
    return galleries.get_gallery(context, name=name)


@router.patch("/{name:text}", name="rename")
@RoutePolicy(role="admin", audit="change", unbound_key=True, path_subject="gallery")
def rename_gallery(context: ContextDep, name: Text, body: Rename) -> GallerySummary:
    return galleries.rename_gallery(context, name=name, new_name=body.name)


@router.delete("/{name:text}", name="erase", status_code=204)
@RoutePolicy(role="admin", audit="erase", path_subject="gallery")
def erase_gallery(context: ContextDep, name: Text) -> None:
    """Erase the gallery with all its images and probes."""
    galleries.erase_gallery(context, name=name)
