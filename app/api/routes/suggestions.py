"""The /suggestions routes."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import Field

from app.api.dependencies import ContextDep, GalleryQuery, IdsQuery, resolve_gallery_name
from app.api.route_policy import RoutePolicy
from app.api.routes.jobs import AnyGallery, accept_job
from app.queue.job_requests import SuggestRequest
from app.schemas.values import Id, Page, Text, Value
from app.services.jobs.jobs import Job
from app.services.review import suggestions
from reid_client.responses import Identity, Suggestion

router = APIRouter(prefix="/suggestions", tags=["review"])


class Acceptance(Value):
    identity: Text = Field(description="A new or existing identity.", examples=["visitor-17"])
    without: list[Id] = Field(default=[], max_length=10_000, description="Images to exclude.")


@router.post("", name="suggest", status_code=202)
@RoutePolicy(role="write", audit="change")
def submit_suggestion_job(
    context: ContextDep,
    query: Annotated[AnyGallery, Query()],
    response: Response,
    body: Annotated[
        SuggestRequest | None, Body(openapi_examples={"defaults": {"value": {}}})
    ] = None,
) -> Job:
    """Queue a job that clusters unlabelled images and replaces the pending suggestions."""
    request = body or SuggestRequest()
    job = suggestions.submit_suggestion_job(
        context, gallery=resolve_gallery_name(query.gallery, request.gallery), request=request
    )
    return accept_job(job, response)


@router.get("", name="list")
@RoutePolicy(role="read", audit="view")
def list_suggestions(context: ContextDep, query: IdsQuery) -> Page[Suggestion]:
    """List the pending suggestions, the most useful first."""
    return suggestions.list_suggestions(
        context, gallery=query.gallery, after=query.cursor, limit=query.limit
    )


@router.post("/{id}/accept", name="accept")
@RoutePolicy(role="write", audit="change")
def accept_suggestion(
    context: ContextDep, query: GalleryQuery, id: Id, body: Acceptance
) -> Identity:
    """Assign an identity to the suggestion's images."""
    return suggestions.accept_suggestion(
        context, gallery=query.gallery, suggestion_id=id, **dict(body)
    )


@router.post("/{id}/reject", name="reject", status_code=204)
@RoutePolicy(role="write", audit="change")
def reject_suggestion(context: ContextDep, query: GalleryQuery, id: Id) -> None:
    """Reject a suggestion, so that later jobs do not repeat it."""
    suggestions.set_rejection(context, gallery=query.gallery, suggestion_id=id, rejected=True)


@router.post("/{id}/restore", name="restore", status_code=204)
@RoutePolicy(role="write", audit="change")
def restore_suggestion(context: ContextDep, query: GalleryQuery, id: Id) -> None:
    """Undo the rejection of a suggestion."""
    suggestions.set_rejection(context, gallery=query.gallery, suggestion_id=id, rejected=False)
