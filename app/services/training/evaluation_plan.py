"""Selects the query images and the gallery images of an evaluation."""

from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery
from app.errors import InvalidError
from app.queue.job_requests import EvaluateRequest
from app.registry.model_record import Model
from app.services.context import Context
from app.services.models.vector_only import check_evaluation
from app.services.training.base_model import mask_trained_identities
from app.services.training.label_arrays import (
    ImageLabels,
    read_holdout_assignments,
    read_image_labels,
)
from models.arrays import Integers, Mask
from models.groups import intersect_groups
from models.learning import sampling
from models.learning.head import UNKNOWN


@dataclass(frozen=True)
class EvaluationPlan:
    """The images of an evaluation. `queries` and `searched` are indices into `metadata`.

    `is_trained` masks the images of identities that the model was trained on.
    """

    model: Model
    metadata: ImageLabels
    views: Integers
    cross_camera: bool
    queries: Integers
    searched: Integers
    is_trained: Mask


def _mask_held_out_images(
    connection: sa.Connection, gallery: Gallery, metadata: ImageLabels, is_untrained: Mask
) -> Mask:
    """Restrict `is_untrained` to the holdout, if one exists."""
    identities = metadata.labels.identities
    held_out_names = [
        name
        for name, is_held_out in read_holdout_assignments(connection, gallery).items()
        if is_held_out
    ]
    return (
        is_untrained & np.isin(identities, metadata.get_identity_indices(held_out_names))
        if held_out_names
        else is_untrained
    )


def _has_true_match(plan: EvaluationPlan) -> bool:
    identities = plan.metadata.labels.identities
    counts = [
        np.bincount(groups[plan.searched], minlength=len(groups) + 1)[groups[plan.queries]]
        for groups in (identities + 1, intersect_groups(identities, plan.views))
    ]
    return bool((counts[0] > counts[1]).any())


def plan_evaluation(
    context: Context, gallery: Gallery, request: EvaluateRequest, max_rows: int | None = None
) -> EvaluationPlan:
    """Select labelled images only, since an unlabelled image may be a true match."""
    model, rng = (
        context.registry.reload_model(request.model or gallery.model),
        np.random.default_rng(request.seed),
    )
    with context.database.read() as connection:
        check_evaluation(connection, gallery, request, model)
        metadata = read_image_labels(connection, gallery, request, max_rows=max_rows)
        labels = metadata.labels
        is_eligible = labels.identities != UNKNOWN
        labelled_count = int(is_eligible.sum())
        is_trained = mask_trained_identities(
            connection, gallery, [model.name] if model.training else [], metadata, max_rows
        )
        if request.identities == "held_out":
            is_eligible &= _mask_held_out_images(connection, gallery, metadata, ~is_trained)
    indices = sampling.subsample_tracks(labels, is_eligible, request.per_track, rng)
    gallery_indices = indices[~metadata.is_probe[indices]]
    searched_indices = sampling.sort_by_training_priority(
        labels, metadata.hours, gallery_indices, rng
    )[: request.max_images]
    probes = indices[metadata.is_probe[indices]]
    query_indices = {
        "gallery": searched_indices,
        "probes": probes,
        "both": np.concatenate([probes, searched_indices]),
    }
    cross_camera = (
        metadata.has_multiple_cameras if request.cross_camera is None else request.cross_camera
    )
    plan = EvaluationPlan(
        model=model,
        metadata=metadata,
        views=sampling.get_evaluation_views(labels, cross_camera=cross_camera),
        cross_camera=cross_camera,
        queries=rng.permutation(query_indices[request.queries])[: request.max_queries],
        searched=np.sort(searched_indices),
        is_trained=is_trained,
    )
    if not _has_true_match(plan):
        eligible_count = int(is_eligible.sum())
        holdout_hint = (
            f", of which {eligible_count} are held out from {model.name}; "
            "identities=all adds the rest"
        )
        scope = holdout_hint if eligible_count < labelled_count else ""
        raise InvalidError(
            f"an evaluation needs an identity in two {'cameras' if cross_camera else 'tracks'}, "
            f"and there is none among the {labelled_count} labelled images selected{scope}"
        )
    return plan
