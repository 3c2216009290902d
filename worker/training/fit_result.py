"""Progress reporting and model registration, shared by head fitting and network training."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from app.database.tables import model_images
from app.queue.job_requests import TrainRequest
from app.registry.model_record import HeadRecord, Model, Training
from app.registry.registry import insert_model, is_name_taken
from app.services.training.training_plan import LabelledRows, TrainingPlan
from models.estimator import ProgressCallback, ProgressUpdate
from models.extractors.spec import ExtractorSpec
from models.learning.head import UNKNOWN
from worker.attempt import Attempt


@dataclass(frozen=True)
class FitResult:
    """A trained model whose files are stored. The camera ids in `rows` index `cameras`."""

    extractors: list[ExtractorSpec]
    head: HeadRecord | None
    dimension: int
    parent: str | None
    rows: LabelledRows
    cameras: list[str]
    report: dict[str, Any]
    teacher: FitResult | None = None


def reindex_cameras(rows: LabelledRows, names: list[str]) -> tuple[LabelledRows, list[str]]:
    """Renumber the cameras in `rows` from 0. Return the new rows and their camera names."""
    used_ids = sorted(set(rows.cameras) - {UNKNOWN}, key=lambda camera_id: names[camera_id])
    new_ids = {UNKNOWN: UNKNOWN} | {old_id: new_id for new_id, old_id in enumerate(used_ids)}
    renumbered_rows = rows.model_copy(
        update={"cameras": [new_ids[old_id] for old_id in rows.cameras]}
    )
    return renumbered_rows, [names[camera_id] for camera_id in used_ids]


def create_progress_callback(
    attempt: Attempt,
    stage: str,
    start_progress: float,
    end_progress: float,
    deadline: float = math.inf,
) -> ProgressCallback:
    """Return a callback that reports a fit's progress, and stops it at the monotonic `deadline`."""
    report_progress = attempt.start_stage(stage, start_progress, end_progress)

    def on_progress(update: ProgressUpdate) -> bool:
        report_progress(update.progress, 1)
        if update.message:
            attempt.log(update.message[:1].upper() + update.message[1:], update.metrics)
        return time.monotonic() > deadline

    return on_progress


def _insert_trained_model(
    connection: sa.Connection,
    attempt: Attempt,
    request: TrainRequest,
    plan: TrainingPlan,
    fit_result: FitResult,
    name: str,
) -> Model:
    """Insert the model, after its teacher if it has one, with the images that it learned from."""
    rows, parent = fit_result.rows, fit_result.parent
    if fit_result.teacher:
        arguments = connection, attempt, request, plan, fit_result.teacher, f"{name[:80]}-teacher"
        parent = _insert_trained_model(*arguments).name
    while is_name_taken(connection, name):
        name = f"{name[:80]}-{attempt.job_id}"
    model = Model(
        name=name,
        extractors=fit_result.extractors,
        head=fit_result.head,
        dimension=fit_result.dimension,
        cameras=fit_result.cameras,
        parent=parent,
        training=Training(
            method=request.method,
            # The selector stays in the job's record, since it may contain identity names.
            settings=request.method_settings.model_dump() | {"seed": request.seed},
            images=len(rows.ids),
            labelled_identities=len(set(rows.identities) - {UNKNOWN}),
            fingerprint=rows.compute_fingerprint(),
            read_at=plan.read_at,
            job=attempt.job_id,
            report=fit_result.report,
        ),
        created_at=datetime.now(UTC),
    )
    insert_model(connection, model)
    inherited_ids_query = sa.select(model_images.c.image_id).where(
        model_images.c.model.in_(plan.ancestors)
    )
    own_ids = set(rows.ids)
    ids = {
        *own_ids,
        *connection.scalars(inherited_ids_query),
        *(plan.source.ids if plan.source else []),
    }
    connection.execute(
        model_images.insert(),
        [{"model": name, "image_id": image_id, "own": image_id in own_ids} for image_id in ids],
    )
    return model


def register_trained_model(
    attempt: Attempt, request: TrainRequest, plan: TrainingPlan, fit_result: FitResult
) -> Model:
    name = request.name or f"{request.method}-{attempt.job_id}"
    with attempt.context.database.write() as connection:
        model = _insert_trained_model(connection, attempt, request, plan, fit_result, name)
        attempt.save_checkpoint(connection, model)
    attempt.log(f"Saved the model {model.name}")
    return model
