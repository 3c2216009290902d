"""Groups all of a gallery's tracks into people."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel

from app.database.galleries import Gallery
from app.database.tables import tracks
from app.registry.transitions import (
    GalleryTransitions,
    TransitionRecord,
    read_trained_transitions,
    store_transitions,
)
from app.runtime.batching import iterate_batches
from app.services.erasure.gallery_reservations import write_when_unreserved
from app.services.people.linking import plan_people, store_plans
from app.services.people.track_evidence import (
    MAX_FRAMES_PER_TRACK,
    SHUFFLED_ORDER,
    TRACK_COLUMNS,
    TrackRow,
    fit_to_sample,
    has_images_in,
    list_distinct_names,
    read_constraints,
    read_frames,
    read_tracks,
)
from models.arrays import Floats, Integers
from models.linking.agglomeration import cluster_tracks
from models.linking.constraints import Constraints
from models.transitions.fitting import compute_weight, fit_transitions, is_contradicted
from models.transitions.model import Observations, TransitionModel
from worker.attempt import Attempt

_READ_BATCH_TRACKS = 500
# The travel times of fewer people only repeat the clusters that they were fitted to.
_MIN_TRAVEL_PERSON_COUNT = 20


class LinkResult(BaseModel):
    """A link job's counts, and the similarity at which it joined tracks."""

    model: str
    track_count: int
    person_count: int
    threshold: float | None


@dataclass(frozen=True)
class LinkingInput:
    """The tracks that have frames, with their `vectors` (T, R) under the gallery's similarity."""

    tracks: list[TrackRow]
    vectors: Floats
    constraints: Constraints
    threshold: float


def read_linking_input(
    attempt: Attempt,
    gallery: Gallery,
    shuffled_tracks: Sequence[TrackRow],
    max_frames: int = MAX_FRAMES_PER_TRACK,
) -> LinkingInput | None:
    """Read `shuffled_tracks` in short transactions. Return None if none has a vector."""
    database, report_progress = attempt.context.database, attempt.start_stage("reading", 0, 0.4)
    with database.read() as connection:
        similarity = fit_to_sample(
            connection, gallery, shuffled_tracks, len(shuffled_tracks), max_frames
        )
    if similarity is None:
        return None
    rows, blocks = [], []
    for batch in iterate_batches(
        sorted(shuffled_tracks, key=lambda row: row.id), _READ_BATCH_TRACKS
    ):
        with database.read() as connection:
            frames = read_frames(connection, gallery, batch, max_frames)
        if frames.tracks:
            rows += frames.tracks
            blocks.append(similarity.transform(frames))
        report_progress(len(rows), len(shuffled_tracks))
    if not rows:
        return None
    with database.read() as connection:
        constraints = read_constraints(connection, gallery, rows)
    return LinkingInput(rows, np.concatenate(blocks), constraints, similarity.model.threshold)


def compute_clusters(
    attempt: Attempt, linking_input: LinkingInput
) -> tuple[Integers, TransitionModel]:
    """Cluster by appearance, and again with the travel times of those clusters, if informative."""
    run_pass = partial(
        cluster_tracks, linking_input.vectors, linking_input.constraints, linking_input.threshold
    )
    clusters = run_pass(None, attempt.start_stage("grouping", 0.4, 0.6))
    observations = Observations(linking_input.constraints.cameras, linking_input.constraints.starts)
    transitions = fit_transitions(
        observations, clusters, weight=compute_weight(linking_input.vectors)
    )
    if transitions.pairs and clusters.max() + 1 >= _MIN_TRAVEL_PERSON_COUNT:
        clusters = run_pass(
            lambda first_indices, second_indices: transitions.compute_edge_bonus(
                observations[first_indices], observations[second_indices]
            ),
            attempt.start_stage("grouping with travel times", 0.6, 0.8),
        )
    return clusters, transitions


def _contradicts_training(
    attempt: Attempt, gallery: Gallery, linking_input: LinkingInput, clusters: Integers
) -> bool:
    """Return whether `clusters` contradict the travel times that the model was trained with."""
    with attempt.context.database.read() as connection:
        if (record_json := read_trained_transitions(connection, gallery.model)) is None:
            return False
    record = TransitionRecord.model_validate_json(record_json)
    trained_transitions = GalleryTransitions(record, gallery, is_from_linking=False)
    cameras = trained_transitions.get_camera_indices([row.camera for row in linking_input.tracks])
    observations = Observations(cameras, linking_input.constraints.starts)
    return is_contradicted(trained_transitions.model, observations, clusters)


def _store_transitions(
    attempt: Attempt,
    gallery: Gallery,
    linking_input: LinkingInput,
    clusters: Integers,
    transitions: TransitionModel,
) -> None:
    camera_names = list_distinct_names([row.camera for row in linking_input.tracks])
    record = TransitionRecord.from_fit(transitions, camera_names, gallery.read_at)
    disables_trained = _contradicts_training(attempt, gallery, linking_input, clusters)
    with write_when_unreserved(attempt.context, gallery) as (connection, locked_gallery):
        store_transitions(
            connection, gallery.model, record, locked_gallery, disables_trained=disables_trained
        )


def run_link_job(attempt: Attempt) -> LinkResult:
    context, gallery = attempt.context, attempt.read_gallery()
    query = sa.select(*TRACK_COLUMNS).where(has_images_in(gallery))
    with context.database.read() as connection:
        rows = read_tracks(connection, query.order_by(SHUFFLED_ORDER))
    if linking_input := read_linking_input(attempt, gallery, rows):
        clusters, transitions = compute_clusters(attempt, linking_input)
        plans = plan_people(linking_input.tracks, clusters)
        open_transaction = partial(write_when_unreserved, context, gallery)
        store_plans(open_transaction, plans, attempt.start_stage("storing", 0.8, 1))
        _store_transitions(attempt, gallery, linking_input, clusters, transitions)
    counts = sa.func.count(tracks.c.person_id), sa.func.count(tracks.c.person_id.distinct())
    with context.database.read() as connection:
        track_count, person_count = connection.execute(query.with_only_columns(*counts)).one()
    return LinkResult(
        model=gallery.model,
        track_count=track_count,
        person_count=person_count,
        threshold=linking_input.threshold if linking_input else None,
    )
