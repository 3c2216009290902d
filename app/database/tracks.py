"""Keeps the row of each track consistent with its images."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.holds import pin_identity_holds
from app.database.people import TrackRow, delete_empty_people, detach_conflicting_tracks
from app.database.tables import images, tracks
from app.database.track_labels import IS_UNLABELLED

UPDATE_TRACK = tracks.update().where(tracks.c.id == sa.bindparam("key"))
IMAGE_START = sa.func.coalesce(images.c.track_start, images.c.captured_at)
IMAGE_END = sa.func.coalesce(images.c.track_end, images.c.captured_at)

_HAS_CONFLICT = sa.func.min(images.c.identity).is_distinct_from(sa.func.max(images.c.identity))
SUMMARY_AGGREGATES: dict[str, sa.ColumnElement[Any]] = {
    "first_seen": sa.func.min(IMAGE_START),
    "last_seen": sa.func.max(IMAGE_END),
    "image_count": sa.func.count().filter(images.c.role == "gallery"),
    "identity": sa.case((_HAS_CONFLICT, None), else_=sa.func.min(images.c.identity)),
    "has_conflicting_labels": _HAS_CONFLICT,
}
SUMMARY_COLUMNS = tuple(SUMMARY_AGGREGATES)


@dataclass(slots=True)
class TrackSummary:
    """The columns of a track that its images determine."""

    first_seen: datetime | None
    last_seen: datetime | None
    image_count: int
    identity: str | None
    has_conflicting_labels: bool = False

    def add_summary(self, other: TrackSummary) -> None:
        if self.first_seen and self.last_seen and other.first_seen and other.last_seen:
            self.first_seen = min(self.first_seen, other.first_seen)
            self.last_seen = max(self.last_seen, other.last_seen)
        self.image_count += other.image_count
        identities = {self.identity, other.identity} - {None}
        self.has_conflicting_labels |= other.has_conflicting_labels or len(identities) > 1
        self.identity = None if self.has_conflicting_labels else self.identity or other.identity

    def to_columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SUMMARY_COLUMNS}


def summarize_tracks(
    connection: sa.Connection, track_ids: Collection[int]
) -> dict[int, TrackSummary]:
    """Summarize the images of each of `track_ids` that has any."""
    query = sa.select(images.c.track_id, *SUMMARY_AGGREGATES.values())
    query = query.where(images.c.track_id.in_(track_ids)).group_by(images.c.track_id)
    return {row[0]: TrackSummary(*row[1:]) for row in connection.execute(query)}


def pin_uncovered_holds(
    connection: sa.Connection, changes: Iterable[tuple[TrackRow, TrackSummary]]
) -> None:
    """Pin identity holds on the images of tracks in `changes` whose labels now conflict."""
    if ids := [
        row.id for row, summary in changes if row.identity and summary.has_conflicting_labels
    ]:
        pin_identity_holds(connection, images.c.track_id.in_(ids) & IS_UNLABELLED)


def refresh_tracks(
    connection: sa.Connection, locked_gallery: Gallery, track_ids: Iterable[int | None]
) -> None:
    """Recompute `track_ids` after their images were relabelled, moved or deleted.

    Delete the tracks and people that are left empty, and restore the invariants of the others.
    """
    ids = set(filter(None, track_ids))
    summaries = summarize_tracks(connection, ids)
    rows = connection.execute(tracks.select().where(tracks.c.id.in_(ids))).all()
    updates, changed_rows = [], []
    for row in rows:
        if summary := summaries.get(row.id):
            person_id = row.person_id if summary.image_count else None
            membership = {"person_id": person_id, "is_pinned": row.is_pinned and bool(person_id)}
            updates.append(summary.to_columns() | membership | {"key": row.id})
            is_within_old_times = not row.first_seen or (
                row.first_seen <= summary.first_seen and summary.last_seen <= row.last_seen
            )
            if summary.identity != row.identity or not is_within_old_times:
                changed_rows.append(row)
    pin_uncovered_holds(
        connection, ((row, summaries[row.id]) for row in rows if row.id in summaries)
    )
    if updates:
        connection.execute(UPDATE_TRACK.values(revision=locked_gallery.revision), updates)
    if empty_ids := ids - summaries.keys():
        connection.execute(tracks.delete().where(tracks.c.id.in_(empty_ids)))
    delete_empty_people(connection, (row.person_id for row in rows))
    person_ids = (row.person_id for row in changed_rows)
    detach_conflicting_tracks(
        connection, locked_gallery, person_ids, [row.id for row in changed_rows]
    )


def update_images(
    connection: sa.Connection,
    locked_gallery: Gallery,
    condition: sa.ColumnElement[bool],
    **values: Any,
) -> list[int]:
    """Update the images that meet `condition`, refresh their tracks, and return the ids."""
    update = images.update().where(condition).values(**values, revision=locked_gallery.revision)
    rows = connection.execute(update.returning(images.c.id, images.c.track_id)).all()
    refresh_tracks(connection, locked_gallery, (row.track_id for row in rows))
    return [row.id for row in rows]
