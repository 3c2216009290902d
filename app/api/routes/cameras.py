"""The /cameras routes."""

from fastapi import APIRouter

from app.api.dependencies import ContextDep, GalleryQuery, Merge, NamesQuery, Rename
from app.api.route_policy import RoutePolicy
from app.schemas.values import Page, Text
from app.services.galleries import cameras
from app.services.galleries.cameras import Camera

router = APIRouter(prefix="/cameras", tags=["cameras"])


@router.get("", name="list")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def list_cameras(context: ContextDep, query: NamesQuery) -> Page[Camera]:
    return cameras.list_cameras(
        context, gallery=query.gallery, after=query.cursor or "", limit=query.limit
    )


@router.post("/merge", name="merge")
@RoutePolicy(role="write", audit="change")
def merge_cameras(context: ContextDep, query: GalleryQuery, body: Merge) -> Camera:
    """Assign one camera to the sources' images and probes. Their tracks stay distinct."""
    return cameras.merge_cameras(
        context, gallery=query.gallery, sources=body.sources, into=body.into
    )


@router.get("/{name:text}", name="read")
@RoutePolicy(role="read", audit="view")
def read_camera(context: ContextDep, query: GalleryQuery, name: Text) -> Camera:
    return cameras.get_camera(context, gallery=query.gallery, name=name)


@router.patch("/{name:text}", name="rename")
@RoutePolicy(role="write", audit="change")
def rename_camera(context: ContextDep, query: GalleryQuery, name: Text, body: Rename) -> Camera:
    return cameras.rename_camera(context, gallery=query.gallery, name=name, new_name=body.name)


@router.delete("/{name:text}", name="erase", status_code=204)
@RoutePolicy(role="write", audit="erase")
def erase_camera(context: ContextDep, query: GalleryQuery, name: Text) -> None:
    """Erase every image and probe of the camera."""
    cameras.erase_camera(context, gallery=query.gallery, name=name)
