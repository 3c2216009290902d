"""Compares a new model with the active one, and tests whether its gain is significant."""

from functools import partial

import numpy as np

from app.database.checkpoints import JobCheckpoint
from app.database.galleries import Gallery, lock_gallery
from app.database.review import comparisons
from app.services.models.crop_embedding import load_vectors
from app.services.review.comparison_trials import add_trials
from app.services.review.comparisons import find_comparison
from app.services.training.training_plan import LabelledRows, TrainingPlan
from models.arrays import Floats
from models.evaluation.comparison import (
    Change,
    Comparison,
    compare_camera_crossings,
    compare_models,
)
from models.evaluation.metrics import Labels
from models.groups import assign_singleton_groups
from models.learning import sampling
from worker.attempt import ProgressReporter
from worker.training.model_vectors import ModelVectors

_UNLABELLED_SAMPLE_SIZE = 1000


class ValidationResult(JobCheckpoint):
    """The result of comparing a new model with the active one.

    Attributes:
        comparison: the metrics on held-out identities, if there are at least two.
        camera_crossings: the label-free metric that is used otherwise.
        is_reviewable: whether a comparison review has pairs to review.
    """

    checkpoint_name = "Verdict"

    compared_with: str
    better: bool
    is_reviewable: bool = False
    reason: str
    comparison: Comparison | None = None
    camera_crossings: Change | None = None


def evaluate_improvement(comparison: Comparison | None) -> tuple[bool, str]:
    min_count = sampling.MIN_VALIDATION_IDENTITIES
    count = comparison.identities if comparison else 0
    if comparison is None or count < min_count:
        return False, f"validation needs {min_count} held-out identities, and there are {count}"
    min_gain, max_gain = comparison.map.gain_interval
    summary = (
        f"on {count} held-out identities mAP goes from {comparison.map.before:.1f} to "
        f"{comparison.map.after:.1f} (a gain between {min_gain:.1f} and {max_gain:.1f})"
    )
    if min_gain <= 0:
        return False, f"{summary}, which is not statistically significant"
    if comparison.rank1.after < comparison.rank1.before:
        return False, f"{summary}, but rank-1 decreases"
    return True, summary


def _start_review(
    model_vectors: ModelVectors,
    gallery: Gallery,
    result: ValidationResult,
    policy: str,
    progress: ProgressReporter,
) -> ValidationResult:
    """Create the comparison review, which labels may decide at once, and update `result`."""
    context, model = model_vectors.attempt.context, model_vectors.model
    # Labels that the test on held-out identities has rejected must not be tested again.
    identity_count = result.comparison.identities if result.comparison else 0
    add_trials(
        context,
        gallery,
        model,
        partial(model_vectors.load_vectors, progress=progress),
        uses_labelled_probes=identity_count < sampling.MIN_VALIDATION_IDENTITIES,
    )
    if (comparison := find_comparison(context, gallery, model.name)) is None:
        return result
    row, tally = comparison
    tally_summary = f"it wins {tally.wins} and loses {tally.losses} of the labelled tracks compared"
    if tally.status == "better":
        return result.model_copy(update={"better": True, "reason": tally_summary})
    if policy == "if_better":
        with context.database.write() as connection:
            is_unswitched = lock_gallery(connection, gallery).switches == gallery.switches
            update = comparisons.update().filter_by(id=row.id)
            connection.execute(update.values(auto_activate=is_unswitched))
    reason = f"{result.reason}; {tally_summary}" if tally.wins + tally.losses else result.reason
    if is_reviewable := tally.status == "undecided":
        reason += "; a review of the pairs on which the two models disagree can prove it better"
    return result.model_copy(update={"reason": reason, "is_reviewable": is_reviewable})


def validate_model(
    model_vectors: ModelVectors,
    plan: TrainingPlan,
    policy: str,
    start_progress: float,
    end_progress: float,
) -> ValidationResult:
    """Validate on held-out identities, or else start a review. `policy` is `activate`."""
    attempt = model_vectors.attempt
    gallery, progress = (
        attempt.read_gallery(),
        attempt.start_stage("comparing", start_progress, end_progress),
    )

    def embed_with_both_models(rows: LabelledRows) -> tuple[LabelledRows, Floats, Floats]:
        old_vectors = load_vectors(
            attempt.context, gallery, gallery.model, rows.ids, lambda *_: None
        )
        new_vectors = model_vectors.load_vectors(rows.ids, progress)
        rows = rows.select_rows(
            np.flatnonzero(
                [image_id in old_vectors and image_id in new_vectors for image_id in rows.ids]
            )
        )
        old_matrix, new_matrix = (
            np.array([vectors[image_id] for image_id in rows.ids])
            for vectors in (old_vectors, new_vectors)
        )
        return rows, old_matrix, new_matrix

    comparison = cross_camera_rate_change = None
    rows, old_matrix, new_matrix = embed_with_both_models(plan.held_out)
    labels = rows.labels
    views = sampling.get_evaluation_views(labels, cross_camera=plan.cross_camera)
    if len(valid_identities := sampling.find_multi_view_identities(labels.identities, views)) > 1:
        is_valid = np.isin(labels.identities, valid_identities)
        comparison = compare_models(
            old_matrix[is_valid],
            new_matrix[is_valid],
            Labels(labels.identities[is_valid], views[is_valid]),
        )
    elif plan.cross_camera:
        sample = np.arange(min(len(plan.training.ids), _UNLABELLED_SAMPLE_SIZE))
        rows, old_matrix, new_matrix = embed_with_both_models(plan.training.select_rows(sample))
        if assign_singleton_groups(rows.labels.tracks).any():
            cross_camera_rate_change = compare_camera_crossings(
                old_matrix, new_matrix, rows.labels.cameras, rows.labels.tracks
            )
    is_better, reason = evaluate_improvement(comparison)
    if plan.ancestors and not is_better:
        reason += f"; identities in the training images of {plan.ancestors[-1]} are excluded"
    result = ValidationResult(
        compared_with=gallery.model,
        better=is_better,
        reason=reason,
        comparison=comparison,
        camera_crossings=cross_camera_rate_change,
    )
    is_worse = comparison is not None and comparison.map.gain_interval[1] < 0
    if is_better or policy == "always" or gallery.model == model_vectors.model.name:
        return result
    return _start_review(model_vectors, gallery, result, "never" if is_worse else policy, progress)
