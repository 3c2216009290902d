"""The /train, /evaluate and /jobs routes."""

from functools import reduce
from operator import or_
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Response
from pydantic import Field, WrapValidator

from app.api.dependencies import ContextDep, PagedById, resolve_gallery_name
from app.api.route_policy import RoutePolicy
from app.audit.entry import record_identities, record_job
from app.database.jobs import Status
from app.queue.job_requests import TRAIN_REQUESTS, EvaluateRequest, parse_train_request
from app.schemas.values import Id, Page, Text, Value
from app.services.jobs import jobs
from app.services.jobs.jobs import Job, Line
from app.services.jobs.sample_sheets import Sheet

router = APIRouter(tags=["jobs"])

# The union is for OpenAPI. `method` selects the member, so only its errors are reported.
_AnyMethod: Any = Annotated[
    reduce(or_, TRAIN_REQUESTS.values()), WrapValidator(lambda body, _: parse_train_request(body))
]
_EXAMPLES: dict[str, Any] = {
    "defaults": {"value": {}},
    "the paper's method": {"value": {"method": "mkssl", "activate": "never"}},
}


class AnyGallery(Value):
    gallery: Text | None = Field(default=None, description="The gallery's name.")


class LogQuery(PagedById, AnyGallery):
    pass


class JobQuery(LogQuery):
    status: list[Status] = Field(default=[], description="Only jobs in these states.")


_OptionalGalleryQuery = Annotated[AnyGallery, Query()]


def accept_job(job: Job, response: Response) -> Job:
    """Record `job` in the audit log, and point the response's Location at it."""
    record_job(job.id)
    response.headers["Location"] = f"/jobs/{job.id}"
    return job


@router.post("/train", name="train", status_code=202)
@RoutePolicy(role="write", audit="change")
def submit_training(
    context: ContextDep,
    query: _OptionalGalleryQuery,
    response: Response,
    body: Annotated[_AnyMethod, Body(openapi_examples=_EXAMPLES)] = None,
) -> Job:
    """Queue a job that trains a model on the gallery. Unusable data is rejected with 422.

    The model is activated automatically only if it is better on held-out labels. A key without
    the role admin trains with `activate` set to `never`.
    """
    request = body or parse_train_request({})
    record_identities(request.identity)
    job = jobs.submit_training(
        context, gallery=resolve_gallery_name(query.gallery, request.gallery), request=request
    )
    return accept_job(job, response)


@router.post("/evaluate", name="evaluate", status_code=202)
@RoutePolicy(role="write", audit="change")
def submit_evaluation(
    context: ContextDep,
    query: _OptionalGalleryQuery,
    response: Response,
    body: Annotated[
        EvaluateRequest | None, Body(openapi_examples={"defaults": {"value": {}}})
    ] = None,
) -> Job:
    """Queue a job that measures a model's CMC, mAP and mINP on held-out labelled images."""
    request = body or EvaluateRequest()
    record_identities(request.identity)
    job = jobs.submit_evaluation(
        context, gallery=resolve_gallery_name(query.gallery, request.gallery), request=request
    )
    return accept_job(job, response)


@router.get("/jobs", name="list")
@RoutePolicy(role="read", audit="view", audit_denials_only=True, spans_galleries=True)
def list_jobs(context: ContextDep, query: Annotated[JobQuery, Query()]) -> Page[Job]:
    """List jobs, newest first, for all the key's galleries unless `gallery` is given."""
    return jobs.list_jobs(
        context, gallery=query.gallery, status=query.status, before=query.cursor, limit=query.limit
    )


@router.get("/jobs/{id}", name="read")
@RoutePolicy(
    role="read", audit="view", audit_denials_only=True, path_subject="job", spans_galleries=True
)
def read_job(context: ContextDep, query: _OptionalGalleryQuery, id: Id) -> Job:
    return jobs.get_job(context, job_id=id, gallery=query.gallery)


@router.get("/jobs/{id}/logs", name="read_log")
@RoutePolicy(
    role="read", audit="view", audit_denials_only=True, path_subject="job", spans_galleries=True
)
def read_log(context: ContextDep, query: Annotated[LogQuery, Query()], id: Id) -> Page[Line]:
    """List a job's log lines, oldest first. Any line's id is a valid cursor."""
    return jobs.read_log(
        context, job_id=id, gallery=query.gallery, after=query.cursor, limit=query.limit
    )


@router.get("/jobs/{id}/samples", name="list_samples")
@RoutePolicy(role="read", audit="view", path_subject="job", spans_galleries=True)
def list_samples(context: ContextDep, query: _OptionalGalleryQuery, id: Id) -> Page[Sheet]:
    """List the sample sheets of a style transfer job, oldest first."""
    return Page[Sheet](items=jobs.list_sheets(context, job_id=id, gallery=query.gallery), next=None)


@router.get(
    "/jobs/{id}/samples/{step}",
    name="read_samples",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}},
)
@RoutePolicy(role="read", audit="view", path_subject="job", spans_galleries=True)
def read_samples(
    context: ContextDep,
    query: _OptionalGalleryQuery,
    id: Id,
    step: Annotated[int, Path(ge=0, lt=2**31)],
) -> Response:
    """Return a PNG of source images and their translations, above the same for the target."""
    sheet = jobs.render_sheet(context, job_id=id, gallery=query.gallery, step=step)
    return Response(sheet, media_type="image/png")


@router.post("/jobs/{id}/cancel", name="cancel")
@RoutePolicy(role="write", audit="change", path_subject="job", spans_galleries=True)
def cancel_job(context: ContextDep, query: _OptionalGalleryQuery, id: Id) -> Job:
    """Cancel a job: immediately if it is queued, and asynchronously if it is running."""
    return jobs.cancel_job(context, job_id=id, gallery=query.gallery)


@router.post("/jobs/{id}/resume", name="resume", status_code=202)
@RoutePolicy(role="write", audit="change", path_subject="job", spans_galleries=True)
def resume_job(
    context: ContextDep, query: _OptionalGalleryQuery, id: Id, response: Response
) -> Job:
    """Requeue a cancelled or failed job with its original image selection."""
    return accept_job(jobs.resume_job(context, job_id=id, gallery=query.gallery), response)
