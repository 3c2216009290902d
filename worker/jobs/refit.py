"""Refits kernel models after an erasure, because they store their training images' descriptors."""

import dataclasses
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel

from app.database.galleries import Gallery, lock_gallery, update_gallery
from app.database.jobs import update_job
from app.database.tables import galleries, jobs, model_images
from app.errors import ConflictError, NotFoundError
from app.queue.job_requests import TrainRequest, parse_train_request
from app.registry.embedder import Outputs
from app.registry.model_record import Model
from app.registry.registry import lock_model
from app.schemas.values import Selector
from app.services.erasure.refit_scheduling import uses_model
from app.services.models.model_transfer import remove_model
from app.services.models.withdrawal import contains_descriptors
from app.services.training.base_model import find_base_model
from app.services.training.label_arrays import read_image_labels
from app.services.training.training_plan import LabelledRows, TrainingPlan
from models.errors import TrainingError
from worker.attempt import Attempt
from worker.jobs.activate import activate_model
from worker.training.descriptor_files import DescriptorFiles
from worker.training.fit_failures import limit_fit_failures
from worker.training.fit_result import register_trained_model
from worker.training.head_fitting import fit_head
from worker.training.model_vectors import ModelVectors
from worker.training.transition_fitting import fit_model_transitions

_FIT_PROGRESS = 0.6
# A refit excludes images that expire within this fraction of the retention period.
_EXPIRY_MARGIN = 0.1
# Requests that started before a model switch may still use the old model.
_GRACE_SECONDS = 1
_FALLBACK_MODEL = "gog"

_Extracted = Mapping[int, Outputs]


class ReplacementResult(BaseModel):
    model: str
    replaces: str
    refitted: bool
    activated: bool
    reason: str


def train_head_model(
    attempt: Attempt, request: TrainRequest, plan: TrainingPlan, end_progress: float
) -> tuple[Model, _Extracted]:
    """Fit and register a head. Refit once if images whose descriptors it stores were erased."""
    methods = attempt.context.registry.get_descriptor_methods(plan.extractors)
    files = DescriptorFiles(attempt, plan.training.ids, methods)
    fit_result = fit_head(attempt, request, plan, files, end_progress)
    if contains_descriptors(fit_result.head) and len(files.find_existing_rows()) < len(
        fit_result.rows.ids
    ):
        attempt.log("Refitting without the images that were erased during the fit")
        fit_result = fit_head(attempt, request, plan, files, end_progress)
    return register_trained_model(attempt, request, plan, fit_result), files.get_outputs_by_id()


def _create_refit_plan(attempt: Attempt, old_model: Model, request: TrainRequest) -> TrainingPlan:
    """Plan a refit on the remaining training images of `old_model`, with their current labels."""
    gallery, read_at = attempt.read_gallery(), datetime.now(UTC)
    days = gallery.retention_days
    shortened_gallery = dataclasses.replace(
        gallery, retention_days=days and days * (1 - _EXPIRY_MARGIN)
    )
    ids_query = sa.select(model_images.c.image_id).filter_by(model=old_model.name, own=True)
    with attempt.context.database.read() as connection:
        metadata = read_image_labels(connection, shortened_gallery, Selector(), "gallery")
        rows = np.flatnonzero(np.isin(metadata.ids, connection.scalars(ids_query).all()))
    if not len(rows):
        raise TrainingError("all of its training images have been erased")
    training = LabelledRows.from_labels(metadata.ids, metadata.labels, rows)
    request.method_settings.validate_labels(training.labels)
    plan = TrainingPlan(
        **dict(find_base_model(attempt.context, gallery, request)),
        training=training,
        held_out=training.select_rows(np.arange(0)),
        cross_camera=metadata.has_multiple_cameras,
        camera_names=metadata.camera_names,
        marks={},
        selected=len(rows),
        read_at=read_at,
    )
    with attempt.context.database.write() as connection:
        attempt.save_checkpoint(connection, plan)
    attempt.log(f"Refitting {old_model.name} on its {len(rows)} remaining training images")
    return plan


def _refit_model(attempt: Attempt, old_model: Model) -> tuple[Model, _Extracted]:
    if saved_model := attempt.load_checkpoint(Model):
        return attempt.context.registry.reload_model(saved_model.name), {}
    assert old_model.training is not None
    # The images are already selected, and a time budget would drop some.
    overrides = {
        "method": old_model.training.method,
        "extractors": [old_model.name],
        "max_minutes": 10_000,
    }
    request = parse_train_request(old_model.training.settings | overrides)
    with limit_fit_failures(attempt):
        plan = attempt.load_checkpoint(TrainingPlan) or _create_refit_plan(
            attempt, old_model, request
        )
        model, extracted_outputs = train_head_model(attempt, request, plan, _FIT_PROGRESS)
    model_vectors = ModelVectors(attempt, model, extracted_outputs)
    fit_model_transitions(model_vectors, plan, _FIT_PROGRESS, _FIT_PROGRESS)
    return model, extracted_outputs


def _abandon_fit(attempt: Attempt) -> None:
    """Delete the fit's checkpoints, whose network references block deleting the old model."""
    with attempt.context.database.write() as connection:
        attempt.delete_checkpoint(connection, TrainingPlan)
        attempt.delete_checkpoint(connection, Model)
        update_job(connection, attempt.job_id, lost_images=True)  # Also deletes its descriptors.


def _select_fallback_model(attempt: Attempt, old_model: Model, previous_name: str | None) -> str:
    """Select a model that stores no descriptors, preferring `previous_name`."""
    models_by_name = {model.name: model for model in attempt.context.registry.list_models()}
    pretrained_names = [
        name for name, model in models_by_name.items() if not model.training and not model.head
    ]
    extractor_names = [
        name
        for name in pretrained_names
        if models_by_name[name].extractors[0] in old_model.extractors
    ]
    for name in (previous_name, old_model.parent, *extractor_names):
        model = models_by_name.get(name or "")
        if model and not contains_descriptors(model.head) and not model.is_external:
            return model.name
    return attempt.context.registry.get_model(_FALLBACK_MODEL).name


def _wait_for_other_switch(attempt: Attempt, gallery: Gallery, old_name: str) -> Gallery:
    """Wait for any running job that is switching `gallery` to a model other than `old_name`."""
    is_running = (jobs.c.status == "running") & (jobs.c.id != attempt.job_id)
    while (gallery := attempt.context.reload_gallery(gallery)).next_model not in (None, old_name):
        switch_exists = sa.exists().where(is_running, jobs.c.switching_to == gallery.next_model)
        with attempt.context.database.read() as connection:
            if not connection.scalar(sa.select(switch_exists)):
                break
        time.sleep(0.2)
    return gallery


def _switch_gallery(
    attempt: Attempt, gallery: Gallery, old_name: str, new_name: str, extracted_outputs: _Extracted
) -> None:
    """Replace `old_name` with `new_name` as the gallery's active, previous or next model."""
    gallery = _wait_for_other_switch(attempt, gallery, old_name)
    previous_name: str | None = new_name
    if gallery.model == old_name:
        activate_model(attempt, gallery, new_name, _FIT_PROGRESS, extracted_outputs)
        previous_name = gallery.previous_model
    with attempt.context.database.write() as connection:
        try:
            lock_model(connection, previous_name or new_name)
        except NotFoundError:
            previous_name = None
        locked_gallery = lock_gallery(connection, gallery)
        if locked_gallery.previous_model == old_name:
            previous_name = None if previous_name == locked_gallery.model else previous_name
            update_gallery(connection, locked_gallery, previous_model=previous_name)
        if locked_gallery.next_model == old_name:
            update_gallery(connection, locked_gallery, next_model=None)


def _find_galleries_using(attempt: Attempt, name: str) -> list[Gallery]:
    with attempt.context.database.read() as connection:
        return [
            Gallery(*row) for row in connection.execute(galleries.select().where(uses_model(name)))
        ]


def _switch_all_galleries(
    attempt: Attempt, old_model: Model, new_model: Model | None, extracted_outputs: _Extracted
) -> None:
    """Switch every gallery off `old_model`, including any that is created concurrently.

    A gallery that cannot switch does not block the others, and raises ConflictError at the end.
    """
    errors: dict[int, str] = {}
    while pending_galleries := [
        gallery
        for gallery in _find_galleries_using(attempt, old_model.name)
        if gallery.id not in errors
    ]:
        for gallery in pending_galleries:
            previous_name = gallery.previous_model if gallery.model == old_model.name else None
            new_name = (
                new_model.name
                if new_model
                else _select_fallback_model(attempt, old_model, previous_name)
            )
            try:
                _switch_gallery(attempt, gallery, old_model.name, new_name, extracted_outputs)
            except (ConflictError, NotFoundError) as error:
                # The job's API key may have no access to other galleries' names.
                is_job_gallery = gallery.id == attempt.read_gallery().id
                errors[gallery.id] = (
                    str(error) if is_job_gallery else "another gallery cannot switch"
                )
    if causes := [
        errors[gallery.id]
        for gallery in _find_galleries_using(attempt, old_model.name)
        if gallery.id in errors
    ]:
        raise ConflictError(f"{old_model.name} cannot be deleted yet: {causes[0]}")


def replace_withdrawn_model(attempt: Attempt, name: str) -> ReplacementResult:
    """Refit the withdrawn model `name`, switch its galleries to the result, and delete it."""
    registry, new_model = attempt.context.registry, attempt.load_checkpoint(Model)
    reason = "images were erased"
    extracted_outputs: _Extracted = {}
    new_name = new_model.name if new_model else attempt.read_gallery().model
    if old_model := next((model for model in registry.list_models() if model.name == name), None):
        try:
            new_model, extracted_outputs = _refit_model(attempt, old_model)
        except (TrainingError, NotFoundError) as error:
            new_model, reason = None, f"it cannot be refitted: {error}"
            attempt.log(f"Using a fallback model, because {reason}")
            _abandon_fit(attempt)
        _switch_all_galleries(attempt, old_model, new_model, extracted_outputs)
        new_name = new_model.name if new_model else attempt.read_gallery().model
        time.sleep(_GRACE_SECONDS)
        with suppress(NotFoundError):
            remove_model(attempt.context, name=name)
        attempt.log(f"Deleted the model {name}")
    return ReplacementResult(
        model=new_name,
        replaces=name,
        refitted=new_model is not None,
        activated=attempt.read_gallery().model == new_name,
        reason=reason,
    )
