"""Compares a model with the active one by a blind review, and activates a proven model."""

import threading
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import sqlalchemy as sa

from app.database.galleries import Gallery, lock_gallery
from app.database.jobs import UNFINISHED_STATUSES
from app.database.review import comparisons
from app.database.tables import galleries, jobs
from app.errors import ConflictError
from app.queue.broker import announce_queued_jobs
from app.queue.job_requests import ActivateRequest
from app.services.context import Context
from app.services.jobs.jobs import insert_job
from app.services.models.crop_embedding import load_vectors
from app.services.models.model_access import get_visible_model
from app.services.models.vector_only import check_model_switch
from app.services.models.withdrawal import check_not_withdrawn
from app.services.review.comparison_tally import Tally, tally_trials
from app.services.review.comparison_trials import add_trials, match_comparison
from app.services.review.review_queue import read_pairs
from models.evaluation.sequential_test import MIN_EVIDENCE, compute_evidence, count_missing_wins
from reid_client.responses import Pair
from reid_client.transition_responses import ModelComparison

# By gallery id and model. A retry waits for the sample that an earlier request is embedding.
_COMPARISON_LOCKS = WeakValueDictionary[tuple[int, str], threading.Lock]()


def find_comparison(
    context: Context, gallery: Gallery, model: str
) -> tuple[sa.Row[Any], Tally] | None:
    """Return the comparison of `model` with the active model, or its last one if it is active."""
    condition = match_comparison(gallery, model)
    if model == gallery.model:
        condition = (comparisons.c.gallery_id == gallery.id) & (comparisons.c.model == model)
    query = comparisons.select().where(condition).order_by(comparisons.c.id.desc())
    with context.database.read() as connection:
        row = connection.execute(query).first()
        return (row, tally_trials(connection, gallery, row.id)) if row else None


def _extend_comparison(context: Context, gallery: Gallery, name: str) -> None:
    model = context.registry.get_model(name)  # A scoped key may not see its training record.
    model.check_runnable()
    check_not_withdrawn(context, model)
    with context.database.read() as connection:
        check_model_switch(connection, gallery, model)
    load_model_vectors = partial(load_vectors, context, gallery, name, progress=lambda *_: None)
    add_trials(context, gallery, model, load_model_vectors)


def _open_comparison(context: Context, gallery: Gallery, name: str) -> tuple[sa.Row[Any], Tally]:
    """Return the comparison of the model `name`. Add trials first if it has none to review."""
    get_visible_model(context, name)
    with _COMPARISON_LOCKS.setdefault((gallery.id, name), threading.Lock()):
        comparison = find_comparison(context, gallery, name)
        if name != gallery.model and (comparison is None or comparison[1].status == "inconclusive"):
            _extend_comparison(context, gallery, name)
            comparison = find_comparison(context, gallery, name)
    if comparison is None:
        raise ConflictError(f"{name} is the active model of {gallery.name!r}; compare another one")
    return comparison


def list_comparison_pairs(context: Context, *, gallery: str, model: str, limit: int) -> list[Pair]:
    """Return the next pairs to review, or none once the test has ended."""
    target_gallery = context.get_gallery(gallery)
    _, tally = _open_comparison(context, target_gallery, model)
    is_open = tally.status == "undecided" and model != target_gallery.model
    pairs = tally.open_pairs[:limit] if is_open else []
    return read_pairs(context, pairs, [None] * len(pairs))


def _summarize_comparison(row: sa.Row[Any], tally: Tally, active_model: str) -> str:
    name, prefix = row.model, f"{active_model} serves now."
    counts = f"{name} won {tally.wins} and lost {tally.losses} of the tracks compared"
    if name == active_model:
        return f"{prefix} Against {row.baseline}, {counts}. There is nothing left to do."
    match tally.status:
        case "better" if row.auto_activate:
            return f"{prefix} {counts}, which proves it better. It will be activated shortly."
        case "better" if row.activation_job:
            return f"{prefix} {counts}, so job {row.activation_job} was queued to activate it."
        case "better":
            return f"{prefix} {counts}, which proves it better. Activate it to use it."
        case "worse":
            return f"{prefix} {counts}, which proves it worse. Keep {active_model}."
        case "inconclusive":
            return (
                f"{prefix} {counts}, which proves nothing, and no disagreement is left to review. "
                f"Keep {active_model}, or add images and compare again."
            )
    missing_wins = count_missing_wins(tally.wins, tally.losses)
    return (
        f"{prefix} To find out whether {name} is better, review the pairs on which the two "
        f"disagree. It needs {missing_wins} more {'win' if missing_wins == 1 else 'wins'}"
        + (", and is then activated." if row.auto_activate else ".")
    )


def describe_comparison(context: Context, *, gallery: str, model: str) -> ModelComparison:
    target_gallery = context.get_gallery(gallery)
    row, tally = _open_comparison(context, target_gallery, model)
    return ModelComparison(
        **{name: getattr(tally, name) for name in ("status", "wins", "losses", "ties", "pending")},
        model=row.model,
        compared_with=row.baseline,
        active_model=target_gallery.model,
        evidence=compute_evidence(tally.wins, tally.losses),
        min_evidence=MIN_EVIDENCE,
        auto_activate=row.auto_activate,
        activation_job=row.activation_job,
        summary=_summarize_comparison(row, tally, target_gallery.model),
    )


def _queue_activation(context: Context, gallery: Gallery, row: sa.Row[Any]) -> None:
    """Queue the activation once, unless another switch of `gallery` is under way."""
    is_switching = sa.exists().where(
        jobs.c.gallery_id == gallery.id,
        jobs.c.status.in_(UNFINISHED_STATUSES),
        (jobs.c.kind == "activate") | jobs.c.switching_to.is_not(None),
    )
    is_due = sa.exists().where(comparisons.c.id == row.id, comparisons.c.auto_activate)
    with context.database.write() as connection:
        locked_gallery = lock_gallery(connection, gallery)
        if locked_gallery.model != row.baseline or not connection.scalar(
            sa.select(is_due & ~is_switching)
        ):
            return
        job_id = insert_job(
            connection, "activate", locked_gallery, ActivateRequest(model=row.model)
        )
        update = comparisons.update().filter_by(id=row.id)
        connection.execute(update.values(auto_activate=False, activation_job=job_id))
    announce_queued_jobs(context.database, context.settings)


def activate_proven_models(context: Context, gallery: str | None = None) -> None:
    """Activate the models trained under `if_better` that have won, in `gallery` or in all."""
    query = sa.select(comparisons).join(galleries, galleries.c.id == comparisons.c.gallery_id)
    query = query.where(comparisons.c.auto_activate, comparisons.c.baseline == galleries.c.model)
    query = query.where(galleries.c.name == gallery) if gallery else query
    with context.database.read() as connection:
        rows = connection.execute(query.order_by(comparisons.c.id.desc())).all()
    for row in rows:
        target_gallery = context.get_gallery_by_id(row.gallery_id)
        with context.database.read() as connection:
            status = tally_trials(connection, target_gallery, row.id).status
        if status == "better":
            _queue_activation(context, target_gallery, row)
