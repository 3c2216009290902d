"""Submits, reads, cancels and resumes jobs. Workers run them."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field, field_validator

from app.auth.authorization import ForbiddenError, get_principal
from app.database.galleries import Gallery, find_gallery, read_gallery_by_id
from app.database.jobs import (
    UNFINISHED_STATUSES,
    Kind,
    QueueChoice,
    Status,
    finish_job,
    requeue_job,
    update_job,
)
from app.database.tables import galleries, job_lines, jobs
from app.errors import ConflictError, NotFoundError
from app.queue.broker import announce_queued_jobs
from app.queue.job_requests import (
    SOURCE_ID_KEY,
    ActivateRequest,
    AdaptRequest,
    EvaluateRequest,
    JobRequest,
    TrainRequest,
    split_source,
)
from app.registry.registry import is_name_taken
from app.schemas.values import Page
from app.services.context import Context
from app.services.erasure.video_uploads import check_upload_exists
from app.services.jobs.sample_sheets import Sheet, read_sheets, render_sheet_png
from app.services.models.model_access import get_visible_model
from app.services.models.vector_only import check_model_switch
from app.services.models.withdrawal import REFIT_SETTING, check_not_withdrawn
from app.services.training.evaluation_plan import plan_evaluation
from app.services.training.feasibility import validate_plan
from app.services.training.training_plan import plan_training


class Job(BaseModel):
    id: int
    kind: Kind
    gallery: str
    status: Status
    progress: float = Field(description="From 0 to 1.")
    stage: str | None
    seconds_left: float | None = Field(description="The estimated time remaining.")
    figures: dict[str, int | float] | None = Field(
        description="The latest stage, losses, clusters and outliers of a network's training."
    )
    result: dict[str, Any] | None
    error: str | None
    cancel_requested: bool
    attempts: int = Field(description="The number of times that a worker has claimed it.")
    queue: QueueChoice
    settings: dict[str, Any]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @field_validator("settings")
    @classmethod
    def _redact_source(cls, stored_settings: dict[str, Any]) -> dict[str, Any]:
        settings, source_id = split_source(stored_settings)
        is_hidden = source_id is not None and not get_principal().can_access(source_id)
        return settings | {"source": None} if is_hidden else settings


class Line(BaseModel):
    id: int
    at: datetime
    message: str
    figures: dict[str, int | float] | None = Field(description="The metrics in the message.")


_LATEST_METRICS = (
    sa.select(job_lines.c.figures)
    .where(job_lines.c.job_id == jobs.c.id, job_lines.c.figures.is_not(None))
    .order_by(job_lines.c.id.desc())
    .limit(1)
)
_JOB_QUERY = sa.select(
    jobs, galleries.c.name.label("gallery"), _LATEST_METRICS.label("figures")
).join_from(jobs, galleries, galleries.c.id == jobs.c.gallery_id)


def _build_gallery_condition(
    connection: sa.Connection, gallery: str | None
) -> sa.ColumnElement[bool]:
    if gallery:
        return jobs.c.gallery_id == find_gallery(connection, gallery).id
    return get_principal().build_access_condition(jobs.c.gallery_id)


def _read_job_row(
    connection: sa.Connection, job_id: int, gallery: str | None, *, lock: bool = False
) -> sa.RowMapping:
    query = _JOB_QUERY.where(jobs.c.id == job_id, _build_gallery_condition(connection, gallery))
    row = connection.execute(query.with_for_update(of=jobs) if lock else query).mappings().first()
    if row is None:
        raise NotFoundError(f"there is no job {job_id}")
    return row


def _lock_job_row(connection: sa.Connection, job_id: int, gallery: str | None) -> sa.RowMapping:
    job = _read_job_row(connection, job_id, gallery, lock=True)
    if job["kind"] == "activate" or job["settings"].get("activate", "never") != "never":
        get_principal().require_role("admin", "a job that may switch the gallery's model")
    return job


def get_job(context: Context, *, job_id: int, gallery: str | None = None) -> Job:
    with context.database.read() as connection:
        return Job(**_read_job_row(connection, job_id, gallery))


def list_jobs(
    context: Context, *, gallery: str | None, status: list[Status], before: int, limit: int
) -> Page[Job]:
    """List the jobs that the caller can access, newest first."""
    with context.database.read() as connection:
        query = _JOB_QUERY.where(_build_gallery_condition(connection, gallery))
        query = query.where(jobs.c.status.in_(status)) if status else query
        query = query.where(jobs.c.id < before) if before else query
        rows = connection.execute(query.order_by(jobs.c.id.desc()).limit(limit + 1)).mappings()
        return Page[Job].from_items([Job(**row) for row in rows], limit, lambda job: job.id)


def read_log(
    context: Context, *, job_id: int, gallery: str | None = None, after: int, limit: int
) -> Page[Line]:
    query = sa.select(job_lines).where(job_lines.c.job_id == job_id, job_lines.c.id > after)
    with context.database.read() as connection:
        _read_job_row(connection, job_id, gallery)
        rows = connection.execute(query.order_by(job_lines.c.id).limit(limit + 1)).mappings()
        return Page[Line].from_items([Line(**row) for row in rows], limit, lambda line: line.id)


def list_sheets(context: Context, *, job_id: int, gallery: str | None = None) -> list[Sheet]:
    with context.database.read() as connection:
        _read_job_row(connection, job_id, gallery)
        return read_sheets(connection, job_id)


def render_sheet(context: Context, *, job_id: int, gallery: str | None = None, step: int) -> bytes:
    get_job(context, job_id=job_id, gallery=gallery)
    return render_sheet_png(context, job_id, step)


def insert_job(
    connection: sa.Connection,
    kind: Kind,
    gallery: Gallery,
    request: JobRequest,
    source: Gallery | None = None,
) -> int:
    """Insert a queued job and return its id. The caller announces it after the commit."""
    settings = request.model_dump(mode="json", exclude={"gallery", "queue"})
    insert = jobs.insert().values(
        gallery_id=gallery.id,
        kind=kind,
        queue=request.select_queue(),
        settings=settings | ({SOURCE_ID_KEY: source.id} if source else {}),
        status="queued",
        created_at=datetime.now(UTC),
    )
    job_id: int = connection.execute(insert.returning(jobs.c.id)).scalar_one()
    return job_id


def submit_job(
    context: Context,
    kind: Kind,
    gallery: Gallery,
    request: JobRequest,
    source: Gallery | None = None,
) -> Job:
    with context.database.write() as connection:
        read_gallery_by_id(connection, gallery.id)
        job_id = insert_job(connection, kind, gallery, request, source)
        job = Job(**_read_job_row(connection, job_id, None))
    announce_queued_jobs(context.database, context.settings)
    return job


def _authorize_request(context: Context, request: TrainRequest) -> TrainRequest:
    """Restrict `request` to the caller's permissions, since workers do not check API keys."""
    principal = get_principal()
    if request.name:
        principal.require_unscoped("choosing a model's name, which all galleries share,")
    for name in request.extractors:
        get_visible_model(context, name)
    if "activate" in request.model_fields_set and request.activate != "never":
        principal.require_role("admin", f"activate={request.activate}")
    return (
        request if principal.has_role("admin") else request.model_copy(update={"activate": "never"})
    )


def submit_training(context: Context, *, gallery: str, request: TrainRequest) -> Job:
    target_gallery = context.get_gallery(gallery)
    request = _authorize_request(context, request)
    with context.database.read() as connection:
        if request.name and is_name_taken(connection, request.name):
            raise ConflictError(f"the name {request.name!r} is taken, and models never change")
    source = context.get_gallery(request.source) if isinstance(request, AdaptRequest) else None
    validate_plan(partial(plan_training, context, target_gallery, request, source))
    return submit_job(context, "train", target_gallery, request, source)


def submit_evaluation(context: Context, *, gallery: str, request: EvaluateRequest) -> Job:
    target_gallery = context.get_gallery(gallery)
    if request.model:
        get_visible_model(context, request.model)
    model = validate_plan(partial(plan_evaluation, context, target_gallery, request)).model.name
    return submit_job(
        context, "evaluate", target_gallery, request.model_copy(update={"model": model})
    )


def submit_activation(context: Context, *, gallery: str, model: str | None) -> Job:
    """Submit a switch to `model`, or to the gallery's previous model if it is None."""
    target_gallery = context.get_gallery(gallery)
    if not (name := model or target_gallery.previous_model):
        raise ConflictError(f"the gallery {gallery!r} has no previous model to roll back to")
    record = get_visible_model(context, name)
    with context.database.read() as connection:
        check_model_switch(connection, target_gallery, record)
    if record.name != target_gallery.model:
        check_not_withdrawn(context, record)
    return submit_job(context, "activate", target_gallery, ActivateRequest(model=record.name))


def cancel_job(context: Context, *, job_id: int, gallery: str | None = None) -> Job:
    """Set the cancel flag. A running job's writes then fail, and its worker kills it."""
    with context.database.write() as connection:
        job = _lock_job_row(connection, job_id, gallery)
        if job["status"] in ("succeeded", "failed"):
            raise ConflictError(f"job {job_id} has {job['status']} already")
        if REFIT_SETTING in job["settings"]:
            raise ConflictError(f"job {job_id} completes an erasure, and cannot be cancelled")
        active_model = read_gallery_by_id(connection, job["gallery_id"]).model
        if job["status"] in UNFINISHED_STATUSES and job["switching_to"] == active_model:
            raise ConflictError(
                f"{active_model} is already active; POST /models/rollback reverts it"
            )
        update_job(connection, job_id, cancel_requested=True)
        is_lease_lost = job["status"] == "running" and job["lease_until"] < datetime.now(UTC)
        if is_lease_lost or job["status"] == "queued":
            finish_job(connection, job_id, "cancelled")
        return Job(**_read_job_row(connection, job_id, gallery))


def resume_job(context: Context, *, job_id: int, gallery: str | None = None) -> Job:
    if (job := get_job(context, job_id=job_id, gallery=gallery)).kind == "activate":
        check_not_withdrawn(context, context.registry.get_model(job.settings["model"]))
    with context.database.write() as connection:
        row = _lock_job_row(connection, job_id, gallery)
        if SOURCE_ID_KEY in row["settings"] and not get_principal().can_access(
            row["settings"][SOURCE_ID_KEY]
        ):
            raise ForbiddenError(f"job {job_id} reads a source gallery that this key cannot access")
        if (status := row["status"]) not in ("cancelled", "failed"):
            raise ConflictError(f"job {job_id} is neither cancelled nor failed, but {status}")
        if row["kind"] == "video":
            check_upload_exists(connection, job_id)
        requeue_job(connection, job_id, "on request")
        job = Job(**_read_job_row(connection, job_id, gallery))
    announce_queued_jobs(context.database, context.settings)
    return job
