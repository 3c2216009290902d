"""Trains a model on a gallery, validates it, and activates it if the request's policy allows.

The plan, the descriptors or training state, the model and the validation result are checkpointed.
"""

from collections.abc import Mapping
from urllib.parse import quote

from pydantic import BaseModel

from app.database.galleries import lock_gallery, read_gallery_by_id
from app.database.images import delete_unused_assignments
from app.database.tables import identity_marks
from app.errors import ConflictError
from app.queue.job_requests import TrainRequest, parse_train_request, split_source
from app.registry.embedder import Outputs
from app.registry.model_record import Model, Training
from app.services.models.withdrawal import REFIT_SETTING
from app.services.training.label_arrays import read_holdout_assignments
from app.services.training.training_plan import TrainingPlan, plan_training
from models.evaluation.comparison import Change, Comparison
from models.methods import METHODS
from worker.attempt import Attempt
from worker.jobs.activate import activate_model
from worker.jobs.refit import ReplacementResult, replace_withdrawn_model, train_head_model
from worker.training.fit_result import register_trained_model
from worker.training.model_vectors import ModelVectors
from worker.training.network_fitting import fit_network
from worker.training.transition_fitting import fit_model_transitions
from worker.training.validation import ValidationResult, validate_model

# The job's progress after training, and the fraction of the remainder that validation takes.
_HEAD_FIT_PROGRESS, _NETWORK_FIT_PROGRESS = 0.85, 0.97
_VALIDATION_FRACTION = 1 / 3


class TrainingResult(BaseModel):
    model: str
    activated: bool
    reason: str
    activate_with: str | None
    review_with: str | None
    compared_with: str
    comparison: Comparison | None
    camera_crossings: Change | None
    selected_images: int
    training: Training | None


def _load_or_create_plan(
    attempt: Attempt, request: TrainRequest, source_id: int | None
) -> TrainingPlan:
    plan = attempt.load_checkpoint(TrainingPlan)
    while plan is None:
        gallery, source = attempt.read_gallery(), None
        if source_id is not None:
            with attempt.context.database.read() as connection:
                source = read_gallery_by_id(connection, source_id, "the source gallery")
        plan = plan_training(attempt.context, gallery, request, source)
        with attempt.context.database.write() as connection:
            lock_gallery(connection, gallery)
            if plan.marks.keys() & read_holdout_assignments(connection, gallery):
                plan = None  # A concurrent job has assigned these identities to a split.
                continue
            rows = [
                {"identity": name, "held_out": held_out} for name, held_out in plan.marks.items()
            ]
            if rows:
                connection.execute(identity_marks.insert().values(gallery_id=gallery.id), rows)
                delete_unused_assignments(connection, gallery)  # An identity may have been erased.
            # The holdout assignments contain identity names, so they are not checkpointed.
            attempt.save_checkpoint(connection, plan.model_copy(update={"marks": {}}))
        attempt.log(
            f"Training on {len(plan.training.ids)} of {plan.selected} images, "
            f"with {len(set(plan.held_out.identities))} identities held out"
        )
    return plan


def _apply_activation_policy(
    attempt: Attempt,
    request: TrainRequest,
    model: str,
    validation: ValidationResult,
    extracted_outputs: Mapping[int, Outputs],
    start_progress: float,
) -> tuple[bool, str]:
    """Apply the `request.activate` policy. Return whether `model` was activated, and the reason."""
    gallery = attempt.read_gallery()
    if request.activate == "always":
        activate_model(attempt, gallery, model, start_progress, extracted_outputs)
        return True, f"activate is always; {validation.reason}"
    if request.activate == "never":
        return False, f"activate is never; {validation.reason}"
    if not validation.better:
        return False, validation.reason
    if not gallery.models_in_use <= {validation.compared_with, model}:
        return False, f"{validation.reason}, but another job switched the gallery's model"
    try:
        activate_model(attempt, gallery, model, start_progress, extracted_outputs)
    except ConflictError as error:
        return False, f"{validation.reason}, but {error}"
    return True, validation.reason


def run_training_job(attempt: Attempt) -> TrainingResult | ReplacementResult:
    if REFIT_SETTING in attempt.settings:
        return replace_withdrawn_model(attempt, str(attempt.settings[REFIT_SETTING]))
    settings, source_id = split_source(attempt.settings)
    request = parse_train_request(settings)
    plan = _load_or_create_plan(attempt, request, source_id)
    extracted_outputs: Mapping[int, Outputs] = {}
    trains_network = METHODS[request.method].trains_network
    fit_progress = _NETWORK_FIT_PROGRESS if trains_network else _HEAD_FIT_PROGRESS
    validation_progress = fit_progress + _VALIDATION_FRACTION * (1 - fit_progress)
    model = attempt.load_checkpoint(Model)
    if model is None and trains_network:
        model = register_trained_model(
            attempt, request, plan, fit_network(attempt, request, plan, fit_progress)
        )
    elif model is None:
        model, extracted_outputs = train_head_model(attempt, request, plan, fit_progress)
    model_vectors = ModelVectors(attempt, model, extracted_outputs)
    if (validation := attempt.load_checkpoint(ValidationResult)) is None:
        transitions_progress = (fit_progress + validation_progress) / 2
        fit_model_transitions(model_vectors, plan, fit_progress, transitions_progress)
        validation = validate_model(
            model_vectors, plan, request.activate, transitions_progress, validation_progress
        )
        with attempt.context.database.write() as connection:
            attempt.save_checkpoint(connection, validation)
    is_activated, reason = _apply_activation_policy(
        attempt, request, model.name, validation, model_vectors.extracted, validation_progress
    )
    gallery_name = quote(attempt.read_gallery().name, "")
    activation_request = f"POST /models/{quote(model.name)}/activate?gallery={gallery_name}"
    review_request = f"GET /review?compare={quote(model.name)}&gallery={gallery_name}"
    return TrainingResult(
        **validation.model_dump(exclude={"better", "reason", "is_reviewable"}),
        model=model.name,
        activated=is_activated,
        reason=reason,
        activate_with=None if is_activated else activation_request,
        review_with=review_request if validation.is_reviewable and not is_activated else None,
        selected_images=plan.selected,
        training=model.training,
    )
