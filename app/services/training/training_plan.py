"""Selects the training and validation images of a training job."""

import hashlib
from datetime import UTC, datetime

import numpy as np
from pydantic import BaseModel

from app.database.checkpoints import PLAN_CHECKPOINT_NAME, JobCheckpoint
from app.database.galleries import Gallery
from app.errors import InvalidError
from app.queue.job_requests import TrainRequest
from app.schemas.values import Selector
from app.services.context import Context
from app.services.models.vector_only import check_training
from app.services.training.base_model import BaseModelSpec, find_base_model, mask_trained_identities
from app.services.training.label_arrays import (
    ImageLabels,
    read_holdout_assignments,
    read_image_labels,
)
from app.services.training.pair_labels import merge_answer_labels, read_answers
from models.arrays import Integers, Mask
from models.errors import TrainingError
from models.learning import sampling
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN
from models.training.spa.settings import check_source

_MAX_HOLDOUT_IMAGES_PER_IDENTITY = 8


class LabelledRows(BaseModel):
    """Image ids, with their labels as numbers."""

    ids: list[int]
    identities: list[int]
    cameras: list[int]
    tracks: list[int]
    different: list[tuple[int, int]] = []

    @classmethod
    def from_labels(
        cls, ids: Integers, label_arrays: LabelArrays, indices: Integers
    ) -> LabelledRows:
        labels = {
            name: numbers.tolist()
            for name, numbers in vars(label_arrays.select_rows(indices)).items()
        }
        return cls(ids=ids[indices].tolist(), **labels)

    @property
    def labels(self) -> LabelArrays:
        labels = (self.identities, self.cameras, self.tracks)
        identities, cameras, tracks = (np.array(numbers, dtype=np.int64) for numbers in labels)
        pairs = np.array(self.different, dtype=np.int64).reshape(-1, 2)
        return LabelArrays(identities, cameras, tracks, pairs)

    def select_rows(self, indices: Integers) -> LabelledRows:
        return LabelledRows.from_labels(np.array(self.ids, dtype=np.int64), self.labels, indices)

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 of the ids and labels that is independent of row order."""
        return hashlib.sha256(
            self.select_rows(np.argsort(self.ids)).model_dump_json(exclude_defaults=True).encode()
        ).hexdigest()


class TrainingPlan(BaseModelSpec, JobCheckpoint):
    """The data of a training job.

    Attributes:
        training: the training images, in order of priority.
        source: another gallery's labelled images, for a method that needs them.
        marks: the new holdout assignments, by identity name. True means held out.
    """

    checkpoint_name = PLAN_CHECKPOINT_NAME

    training: LabelledRows
    source: LabelledRows | None = None
    held_out: LabelledRows
    cross_camera: bool
    camera_names: list[str]
    marks: dict[str, bool]
    selected: int
    read_at: datetime


def _assign_holdout(
    metadata: ImageLabels,
    eligible_identities: Integers,
    assignments: dict[str, bool],
    fraction: float,
    rng: np.random.Generator,
) -> dict[str, bool]:
    """Assign the unassigned identities to splits, so that `fraction` of all are held out."""
    names = [metadata.identity_names[identity] for identity in rng.permutation(eligible_identities)]
    missing_count = sampling.compute_holdout_count(len(names), fraction) - sum(
        assignments.get(name, False) for name in names
    )
    selected_names = set(
        [name for name in names if name not in assignments][: max(missing_count, 0)]
    )
    return {
        name: name in selected_names for name in metadata.identity_names if name not in assignments
    }


def _expand_to_tracks(tracks: Integers, mask: Mask) -> Mask:
    return mask | np.isin(tracks, tracks[mask & (tracks != UNKNOWN)])


def _select_source_rows(
    context: Context,
    gallery: Gallery,
    request: TrainRequest,
    held_out_names: list[str],
    rng: np.random.Generator,
    max_rows: int | None,
) -> LabelledRows:
    """Select source images, excluding identity names that are held out in either gallery."""
    with context.database.read() as connection:
        metadata = read_image_labels(connection, gallery, Selector(), "gallery", max_rows=max_rows)
        source_held_out_names = [
            name
            for name, is_held_out in read_holdout_assignments(connection, gallery).items()
            if is_held_out
        ]
    labels = metadata.labels
    is_held_out = np.isin(
        labels.identities, metadata.get_identity_indices(source_held_out_names + held_out_names)
    )
    is_allowed = (labels.identities != UNKNOWN) & ~_expand_to_tracks(labels.tracks, is_held_out)
    usable_indices = sampling.subsample_tracks(labels, is_allowed, request.per_track, rng)
    indices = sampling.sort_by_training_priority(labels, metadata.hours, usable_indices, rng)[
        : request.max_images
    ]
    try:
        check_source(labels.select_rows(indices))
    except TrainingError as error:
        raise InvalidError(f"{error}, after the holdout split and track subsampling") from None
    return LabelledRows.from_labels(metadata.ids, labels, indices)


def plan_training(
    context: Context,
    gallery: Gallery,
    request: TrainRequest,
    source: Gallery | None,
    max_rows: int | None = None,
) -> TrainingPlan:
    """Build the plan without writing. Raise `InvalidError` if the data does not suit the method."""
    if source and source.id == gallery.id:
        raise InvalidError("source: must be another gallery than the training target")
    check_training(context, gallery, request, source)
    base_model = find_base_model(context, gallery, request)
    read_at, rng = datetime.now(UTC), np.random.default_rng(request.seed)
    with context.database.read() as connection:
        metadata = read_image_labels(connection, gallery, request, "gallery", max_rows=max_rows)
        assignments = read_holdout_assignments(connection, gallery)
        is_trained = mask_trained_identities(
            connection, gallery, base_model.ancestors, metadata, max_rows
        )
        labels, held_out_by_answer = merge_answer_labels(
            metadata, read_answers(connection, gallery)
        )
    views = sampling.get_evaluation_views(labels, cross_camera=metadata.has_multiple_cameras)
    eligible_identities = sampling.find_multi_view_identities(
        metadata.labels.identities[~is_trained], views[~is_trained]
    )
    held_out_by_answer &= request.holdout > 0
    is_unnamed = labels.identities >= len(metadata.identity_names)
    is_unnamed |= labels.identities == UNKNOWN
    # An identity that a pair answer held out stays held out after it is named.
    newly_named_identities = {
        metadata.identity_names[identity]
        for identity in np.unique(labels.identities[held_out_by_answer & ~is_unnamed])
    }
    new_assignments = dict.fromkeys(newly_named_identities - assignments.keys(), True)
    new_assignments |= _assign_holdout(
        metadata, eligible_identities, assignments | new_assignments, request.holdout, rng
    )
    held_out_names = [
        name for name, is_held_out in (assignments | new_assignments).items() if is_held_out
    ]
    is_held_out = np.isin(labels.identities, metadata.get_identity_indices(held_out_names))
    is_held_out |= held_out_by_answer & is_unnamed
    is_trained |= np.isin(
        labels.identities, labels.identities[is_trained & (labels.identities != UNKNOWN)]
    )
    training_labels = labels if request.method_settings.uses_answers else metadata.labels

    is_validation = is_held_out & ~is_trained & (labels.identities != UNKNOWN)
    validation_indices = sampling.subsample_tracks(labels, is_validation, request.per_track, rng)
    ranks = sampling.rank_round_robin(
        labels.identities[validation_indices], views[validation_indices]
    )
    is_allowed = ~_expand_to_tracks(labels.tracks, is_held_out)
    if request.method_settings.only_labelled:
        is_allowed &= training_labels.identities != UNKNOWN
    usable_indices = sampling.subsample_tracks(training_labels, is_allowed, request.per_track, rng)
    indices = sampling.sort_by_training_priority(
        training_labels, metadata.hours, usable_indices, rng
    )[: request.max_images]
    training_rows = LabelledRows.from_labels(metadata.ids, training_labels, indices)
    try:
        request.method_settings.validate_job_labels(training_rows.labels)
    except TrainingError as error:
        raise InvalidError(
            f"{error}. Of the {len(metadata.ids)} gallery images selected, "
            f"{len(indices)} remain after the holdout split and track subsampling."
        ) from None
    return TrainingPlan(
        **dict(base_model),
        training=training_rows,
        source=_select_source_rows(context, source, request, held_out_names, rng, max_rows)
        if source
        else None,
        held_out=LabelledRows.from_labels(
            metadata.ids, labels, validation_indices[ranks < _MAX_HOLDOUT_IMAGES_PER_IDENTITY]
        ),
        cross_camera=metadata.has_multiple_cameras,
        camera_names=metadata.camera_names,
        marks=new_assignments,
        selected=len(metadata.ids),
        read_at=read_at,
    )
