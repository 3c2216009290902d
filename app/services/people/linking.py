"""Submits link jobs, and stores the result of batch or live linking."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.people import assign_tracks, create_people, merge_people, read_identities
from app.database.tables import tracks
from app.errors import ConflictError
from app.queue.job_requests import JobRequest
from app.services.context import Context
from app.services.ingest.chunking import split_into_chunks
from app.services.jobs.jobs import Job, submit_job
from app.services.people.track_evidence import TrackRow, get_person_ids
from models.arrays import Integers
from models.linking.assignment import assign_people
from models.linking.neighbors import ProgressCallback

# Other writers wait for one transaction.
_MAX_BATCH_PEOPLE = 500
_MAX_BATCH_TRACKS = 2000

type TransactionOpener = Callable[[], AbstractContextManager[tuple[sa.Connection, Gallery]]]


@dataclass(frozen=True)
class PersonPlan:
    """The `tracks` of one person, as they were read, and the existing people that it continues."""

    tracks: list[TrackRow]
    person_ids: list[int]

    @property
    def has_changes(self) -> bool:
        current_ids = {row.person_id for row in self.tracks}
        return len(self.person_ids) != 1 or current_ids != set(self.person_ids)


def submit_link_job(context: Context, *, gallery: str, request: JobRequest) -> Job:
    return submit_job(context, "link", context.get_gallery(gallery), request)


def plan_people(rows: Sequence[TrackRow], clusters: Integers) -> list[PersonPlan]:
    """Return the changes that make `clusters` the people of `rows`."""
    is_pinned = np.array([row.is_pinned for row in rows])
    plans = (
        PersonPlan([rows[index] for index in assignment.tracks], assignment.person_ids)
        for assignment in assign_people(clusters, get_person_ids(rows), is_pinned)
    )
    return [plan for plan in plans if plan.has_changes]


def _find_unchanged_ids(
    connection: sa.Connection, locked_gallery: Gallery, rows: Sequence[TrackRow]
) -> set[int]:
    """Return the ids of the `rows` not erased, moved, assigned or labelled since the read."""
    expected_states = {row.id: (locked_gallery.id, row.person_id, row.identity) for row in rows}
    query = sa.select(*tracks.c["id", "gallery_id", "person_id", "identity"])
    actual_rows = connection.execute(query.where(tracks.c.id.in_(expected_states)))
    return {row.id for row in actual_rows if row[1:] == expected_states[row.id]}


def _move_tracks(
    connection: sa.Connection, locked_gallery: Gallery, plans: Sequence[PersonPlan]
) -> list[PersonPlan]:
    """Move tracks to their planned people. Return the pending merges and conflicting tracks."""
    rows = [row for plan in plans for row in plan.tracks if row.person_id not in plan.person_ids]
    if not rows:
        return list(plans)
    movable_ids = _find_unchanged_ids(connection, locked_gallery, rows)
    existing_ids = read_identities(
        connection, locked_gallery, [person_id for plan in plans for person_id in plan.person_ids]
    ).keys()
    plans = [
        PersonPlan(
            [row for row in plan.tracks if row.id in movable_ids],
            [person_id for person_id in plan.person_ids if person_id in existing_ids],
        )
        for plan in plans
    ]
    new_person_plans = [plan for plan in plans if plan.tracks and not plan.person_ids]
    new_ids = create_people(connection, len(new_person_plans))
    for plan, person_id in zip(new_person_plans, new_ids, strict=True):
        plan.person_ids.append(person_id)
    moves = {row.id: plan.person_ids[0] for plan in plans for row in plan.tracks}
    results = assign_tracks(connection, locked_gallery, moves)
    remaining_plans = (
        PersonPlan(
            [row._replace(person_id=None) for row in plan.tracks if not results[row.id]],
            plan.person_ids,
        )
        for plan in plans
    )
    return [plan for plan in remaining_plans if plan.tracks or len(plan.person_ids) > 1]


def _complete_plans(
    connection: sa.Connection, locked_gallery: Gallery, plans: Sequence[PersonPlan]
) -> None:
    """Merge people, and retry the conflicting tracks. One that still conflicts is a new person."""
    for plan in plans:
        for source in plan.person_ids[1:]:
            with suppress(ConflictError):  # A correction or a frame that arrived since.
                merge_people(connection, locked_gallery, plan.person_ids[0], [source])
    plans = [PersonPlan(plan.tracks, plan.person_ids[:1]) for plan in plans]
    rows = [
        row
        for plan in _move_tracks(connection, locked_gallery, plans)
        for row in plan.tracks
        if not row.person_id
    ]
    _move_tracks(connection, locked_gallery, [PersonPlan([row], []) for row in rows])


def store_plans(
    open_transaction: TransactionOpener,
    plans: Sequence[PersonPlan],
    report_progress: ProgressCallback = lambda completed_count, total: None,
) -> None:
    """Apply `plans` in short transactions. Changes made since their tracks were read take priority.

    All moves precede all merges, since a merge would include tracks with a pending move.
    """

    def split_plans(plans: Sequence[PersonPlan]) -> list[list[PersonPlan]]:
        limits = _MAX_BATCH_PEOPLE, _MAX_BATCH_TRACKS
        return list(split_into_chunks(plans, lambda plan: len(plan.tracks), *limits))

    remaining_plans: list[PersonPlan] = []
    for index, batch in enumerate(batches := split_plans(plans)):
        report_progress(index, len(batches))
        with open_transaction() as (connection, locked_gallery):
            remaining_plans += _move_tracks(connection, locked_gallery, batch)
    for batch in split_plans(remaining_plans):
        with open_transaction() as (connection, locked_gallery):
            _complete_plans(connection, locked_gallery, batch)
