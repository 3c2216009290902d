"""Creates the trials of a comparison: probes for which two models find different people."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery, lock_gallery
from app.database.images import is_visible_in
from app.database.review import comparison_trials, comparisons
from app.database.tables import images, model_images
from app.registry.model_record import Model
from app.registry.registry import lock_model
from app.schemas.values import Selector
from app.services.context import Context
from app.services.models.crop_embedding import load_vectors
from app.services.training.label_arrays import (
    ImageLabels,
    read_holdout_assignments,
    read_image_labels,
)
from app.services.training.pair_labels import read_answers
from models.arrays import Floats, Integers, Mask
from models.evaluation.disagreements import select_disagreements
from models.groups import assign_singleton_groups
from models.learning import sampling
from models.learning.head import UNKNOWN

TRIAL_IMAGES = comparison_trials.c["probe", "model_result", "baseline_result"]
_MAX_POOL_SIZE = 4096
_FRAMES_PER_TRACK = 16
_MAX_NEW_TRIALS = 500
# Only the newest images of a larger gallery are sampled.
_MAX_ROW_COUNT = 100_000

VectorLoader = Callable[[Sequence[int]], dict[int, Floats]]


def match_comparison(gallery: Gallery, model: str) -> sa.ColumnElement[bool]:
    """Match the comparison of `model` with the gallery's active model."""
    columns = comparisons.c
    return sa.and_(
        columns.gallery_id == gallery.id, columns.model == model, columns.baseline == gallery.model
    )


def _read_recent_labels(connection: sa.Connection, gallery: Gallery) -> ImageLabels:
    cutoff_query = sa.select(images.c.id).where(is_visible_in(gallery, "gallery"))
    cutoff_query = cutoff_query.order_by(images.c.id.desc()).offset(_MAX_ROW_COUNT).limit(1)
    is_recent = images.c.id > (connection.scalar(cutoff_query) or 0)
    return read_image_labels(connection, gallery, Selector(), "gallery", condition=is_recent)


def _mask_supervised_tracks(
    connection: sa.Connection, gallery: Gallery, model: Model, metadata: ImageLabels
) -> Mask:
    """Mask the tracks that `model` was trained on with a label or an answer, and has memorized."""
    if model.training is None:
        return np.zeros(len(metadata.ids), np.bool_)
    assignments = read_holdout_assignments(connection, gallery)
    names = [name for name, is_held_out in assignments.items() if not is_held_out]
    is_supervised = np.isin(metadata.labels.identities, metadata.get_identity_indices(names))
    answers = read_answers(connection, gallery, until=model.training.read_at)
    is_training_answer = (answers.same & ~answers.held_out) | answers.different
    is_supervised |= np.isin(metadata.ids, answers.pairs[is_training_answer])
    trained_ids = connection.scalars(sa.select(model_images.c.image_id).filter_by(model=model.name))
    tracks = assign_singleton_groups(metadata.labels.tracks)
    is_trained = np.isin(tracks, tracks[np.isin(metadata.ids, trained_ids.all())])
    return is_trained & np.isin(tracks, tracks[is_supervised])


def _mask_used_tracks(
    connection: sa.Connection, gallery: Gallery, model: Model, metadata: ImageLabels, last_id: int
) -> Mask:
    """Mask the images up to `last_id`, and later frames of tracks that are already probes."""
    query = sa.select(comparison_trials.c.probe).join(comparisons)
    probe_ids = connection.scalars(query.where(match_comparison(gallery, model.name))).all()
    tracks = assign_singleton_groups(metadata.labels.tracks)
    return (metadata.ids <= last_id) | np.isin(tracks, tracks[np.isin(metadata.ids, probe_ids)])


def _select_trials(
    context: Context,
    gallery: Gallery,
    model: str,
    metadata: ImageLabels,
    is_eligible: Mask,
    load_model_vectors: VectorLoader,
) -> Integers:
    """Return image ids (T, 3), in the order of `TRIAL_IMAGES`, from a sample of the gallery."""
    labels, rng = metadata.labels, np.random.default_rng(zlib.crc32(model.encode()))
    rows = sampling.subsample_tracks(labels, np.ones_like(is_eligible), _FRAMES_PER_TRACK, rng)
    # The sample consists of whole hours, in which people recur.
    anonymous_labels = replace(labels, identities=np.full(len(is_eligible), UNKNOWN))
    rows = sampling.sort_by_training_priority(anonymous_labels, metadata.hours, rows, rng)[
        :_MAX_POOL_SIZE
    ]
    if not is_eligible[rows].any():
        return np.empty((0, 3), np.int64)
    ids = metadata.ids[rows].tolist()
    new_vectors = load_model_vectors(ids)
    old_vectors = load_vectors(context, gallery, gallery.model, ids, lambda *_: None)
    rows = rows[[image_id in new_vectors and image_id in old_vectors for image_id in ids]]
    new_matrix, old_matrix = (
        np.array([vectors[image_id] for image_id in metadata.ids[rows].tolist()])
        for vectors in (new_vectors, old_vectors)
    )
    views = sampling.get_evaluation_views(labels, cross_camera=metadata.has_multiple_cameras)
    trials = select_disagreements(
        (new_matrix, old_matrix), views[rows], labels.tracks[rows], is_eligible[rows], rng
    )
    return metadata.ids[rows[trials[:_MAX_NEW_TRIALS]]]


def add_trials(
    context: Context,
    gallery: Gallery,
    model: Model,
    load_model_vectors: VectorLoader,
    *,
    uses_labelled_probes: bool = True,
) -> None:
    """Create the comparison of `model` with the active model, or extend it with newer images."""
    is_comparison = match_comparison(gallery, model.name)
    state_query = sa.select(*comparisons.c["id", "last_image_id"]).where(is_comparison)
    newest_query = sa.select(sa.func.max(images.c.id)).where(is_visible_in(gallery, "gallery"))
    with context.database.read() as connection:
        state, newest_id = connection.execute(state_query).first(), connection.scalar(newest_query)
        if state and (newest_id or 0) <= state.last_image_id:
            return
        metadata = _read_recent_labels(connection, gallery)
        is_eligible = ~_mask_supervised_tracks(connection, gallery, model, metadata)
        if state:
            is_eligible &= ~_mask_used_tracks(
                connection, gallery, model, metadata, state.last_image_id
            )
    if not uses_labelled_probes:
        is_eligible &= metadata.labels.identities == UNKNOWN
    trials = _select_trials(context, gallery, model.name, metadata, is_eligible, load_model_vectors)
    values = {"last_image_id": int(metadata.ids.max(initial=0))}
    with context.database.write() as connection:
        lock_model(connection, model.name)
        lock_gallery(connection, gallery)
        if connection.execute(state_query).first() != state:
            return  # A concurrent request has added the trials.
        statement = (
            comparisons.update().where(is_comparison)
            if state
            else comparisons.insert().values(
                gallery_id=gallery.id, model=model.name, baseline=gallery.model, auto_activate=False
            )
        )
        comparison_id = connection.scalar(statement.values(values).returning(comparisons.c.id))
        existing_query = sa.select(images.c.id).where(images.c.id.in_(trials.ravel().tolist()))
        trials = trials[np.isin(trials, connection.scalars(existing_query).all()).all(axis=1)]
        if rows := [dict(zip(TRIAL_IMAGES.keys(), ids, strict=True)) for ids in trials.tolist()]:
            connection.execute(comparison_trials.insert().values(comparison_id=comparison_id), rows)
