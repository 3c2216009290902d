"""Switches a gallery to a model."""

from collections.abc import Mapping
from functools import partial

import sqlalchemy as sa
from pydantic import BaseModel

from app.database.galleries import Gallery
from app.database.review import comparisons
from app.errors import ConflictError
from app.queue.job_requests import ActivateRequest
from app.registry.embedder import Outputs
from app.services.models.activation import switch_model
from app.services.models.withdrawal import check_not_withdrawn
from worker.attempt import Attempt
from worker.range_embedding import embed_with_assistants


class ActivationResult(BaseModel):
    model: str
    previous_model: str | None


def activate_model(
    attempt: Attempt,
    gallery: Gallery,
    model: str,
    start_progress: float,
    extracted: Mapping[int, Outputs] | None = None,
) -> None:
    """Switch `gallery` to `model`. `start_progress` is the job's progress before this stage."""
    attempt.update_job_row(switching_to=model)
    progress = attempt.start_stage("activating", start_progress, 0.99)
    switch_model(
        attempt.context,
        gallery=gallery,
        model=model,
        embed_gallery=partial(embed_with_assistants, attempt, model, extracted or {}, progress),
        on_poll=partial(progress, 1, 1),
    )
    attempt.log(f"Activated the model {model}")


def _check_baseline(attempt: Attempt, gallery: Gallery) -> None:
    """Raise `ConflictError` if a comparison queued the job and its baseline is no longer active."""
    query = sa.select(comparisons.c.baseline).filter_by(activation_job=attempt.job_id)
    with attempt.context.database.read() as connection:
        baseline = connection.scalar(query)
    if baseline not in (None, gallery.model):
        raise ConflictError(
            f"the comparison was with {baseline}, but {gallery.name!r} has since been switched "
            f"to {gallery.model}"
        )


def run_activation_job(attempt: Attempt) -> ActivationResult:
    model = ActivateRequest.model_validate(attempt.settings).model
    if (gallery := attempt.read_gallery()).model != model:
        _check_baseline(attempt, gallery)
        check_not_withdrawn(attempt.context, attempt.context.registry.reload_model(model))
    activate_model(attempt, gallery, model, 0)
    return ActivationResult(model=model, previous_model=attempt.read_gallery().previous_model)
