"""Schedules the jobs that replace withdrawn models, with a cooldown and exponential backoff."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from app.database.jobs import UNFINISHED_STATUSES, requeue_job
from app.database.tables import galleries, images, jobs, model_images, models
from app.errors import ConflictError, NotFoundError
from app.queue.broker import announce_queued_jobs
from app.registry.model_record import Model
from app.services.context import Context
from app.services.models.model_transfer import remove_model
from app.services.models.withdrawal import REFIT_SETTING, is_withdrawn

# The cooldown after a refit, as a multiple of its duration.
_COOLDOWN_FACTOR = 4
_INITIAL_BACKOFF, _MAX_BACKOFF = timedelta(seconds=2), timedelta(hours=1)


def uses_model(name: str) -> sa.ColumnElement[bool]:
    return sa.or_(
        *(galleries.c[column] == name for column in ("model", "previous_model", "next_model"))
    )


def _select_refit_gallery(connection: sa.Connection, model: Model) -> int | None:
    """Return the id of a gallery with remaining training images, or else one that uses `model`."""
    remaining_query = sa.select(images.c.gallery_id).join_from(
        model_images, images, images.c.id == model_images.c.image_id
    )
    remaining_query = remaining_query.where(
        model_images.c.model == model.name, model_images.c.own
    ).limit(1)
    training_gallery = sa.select(jobs.c.gallery_id).filter_by(
        id=model.training and model.training.job
    )
    serving_gallery = sa.select(sa.func.min(galleries.c.id)).where(uses_model(model.name))
    queries = (
        remaining_query.where(images.c.gallery_id.in_(training_gallery)),
        remaining_query,
        serving_gallery,
    )
    return next(filter(None, map(connection.scalar, queries)), None)


def _is_cooldown_over(training_job: sa.Row[Any] | None) -> bool:
    """Return whether `training_job` has finished and, for a refit, its cooldown has elapsed."""
    if training_job is None:
        return True
    if training_job.status in UNFINISHED_STATUSES or REFIT_SETTING not in training_job.settings:
        return training_job.status not in UNFINISHED_STATUSES
    cooldown = min(
        _COOLDOWN_FACTOR * (training_job.finished_at - training_job.started_at), _MAX_BACKOFF
    )
    return bool(datetime.now(UTC) >= training_job.finished_at + cooldown)


def _check_refit_due(connection: sa.Connection, model: Model) -> tuple[bool, int | None]:
    """Return whether a refit is due, and the id of an earlier refit job to retry, if any."""
    refit_query = sa.select(jobs).where(jobs.c.settings[REFIT_SETTING].as_string() == model.name)
    if (job := connection.execute(refit_query).first()) is None:
        is_training_job = jobs.c.id == (model.training and model.training.job)
        return _is_cooldown_over(
            connection.execute(sa.select(jobs).where(is_training_job)).first()
        ), None
    backoff = min(_INITIAL_BACKOFF * 2 ** min(job.attempts, 20), _MAX_BACKOFF)
    return job.status not in UNFINISHED_STATUSES and datetime.now(
        UTC
    ) >= job.finished_at + backoff, job.id


def _enqueue_refit(context: Context, model: Model, gallery_id: int) -> None:
    model_query = sa.select(models.c.name).where(models.c.name == model.name, ~models.c.removed)
    with context.database.write() as connection:
        if connection.scalar(model_query.with_for_update(key_share=True)) is None:
            return
        is_due, failed_job_id = _check_refit_due(
            connection, model
        )  # Another replica may have enqueued it.
        if is_due and failed_job_id:
            requeue_job(connection, failed_job_id, f"as {model.name} must still be replaced")
        elif is_due:
            assert model.training is not None
            settings = {
                "method": model.training.method,
                "activate": "always",
                REFIT_SETTING: model.name,
            }
            row = {"gallery_id": gallery_id, "kind": "train", "queue": "cpu", "status": "queued"}
            insert = jobs.insert().values(**row, settings=settings, created_at=datetime.now(UTC))
            connection.execute(insert)
    announce_queued_jobs(context.database, context.settings)


def schedule_refits(context: Context) -> bool:
    """Enqueue the refits that are due. Return True if any model is withdrawn."""
    withdrawn_models = [
        model for model in context.registry.list_models() if is_withdrawn(context, model)
    ]
    for model in withdrawn_models:
        with context.database.read() as connection:
            gallery_id, (is_due, _) = (
                _select_refit_gallery(connection, model),
                _check_refit_due(connection, model),
            )
        if gallery_id is None:  # No training image remains, and no gallery uses the model.
            with suppress(ConflictError, NotFoundError):
                remove_model(context, name=model.name)
        elif is_due:
            _enqueue_refit(context, model, gallery_id)
    return bool(withdrawn_models)
