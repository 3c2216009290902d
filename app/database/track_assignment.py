"""Assigns images to tracks. The result does not depend on the order in which they arrive.

A track is the frames with one camera and track name, with no gap over `MAX_TRACK_GAP`. Frames
with that name and no capture time are one more track. An image without a name has its own track.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.database.bulk import allocate_ids, insert_columns
from app.database.galleries import Gallery
from app.database.people import (
    TrackRow,
    delete_empty_people,
    detach_conflicting_tracks,
    find_overlapping_people,
    record_events,
)
from app.database.tables import images, people, person_events, tracks
from app.database.tracks import (
    SUMMARY_COLUMNS,
    UPDATE_TRACK,
    TrackSummary,
    pin_uncovered_holds,
    refresh_tracks,
)

MAX_TRACK_GAP = timedelta(minutes=10)

_EARLIEST_BOUND = datetime.min.replace(tzinfo=UTC) + MAX_TRACK_GAP
_LATEST_BOUND = datetime.max.replace(tzinfo=UTC) - MAX_TRACK_GAP
_SELECT_NAMED = tracks.select().where(
    tracks.c.gallery_id == sa.bindparam("gallery"),
    tracks.c.name.in_(sa.bindparam("names", expanding=True)),
)
_SELECT_UNTIMED = _SELECT_NAMED.where(tracks.c.last_seen.is_(None))
_SELECT_NEARBY = _SELECT_NAMED.where(
    tracks.c.last_seen >= sa.bindparam("since"), tracks.c.first_seen <= sa.bindparam("until")
)
_SELECT_MEMBERSHIPS = (
    sa.select(images.c.id, images.c.track_id, tracks.c.person_id)
    .join_from(images, tracks, tracks.c.id == images.c.track_id)
    .where(images.c.id.in_(sa.bindparam("ids", expanding=True)))
)


class Membership(NamedTuple):
    track_id: int
    person_id: int | None


@dataclass(slots=True)
class _Group:
    """The stored tracks `rows` and the new images at `indices` that form one track."""

    camera: str | None
    name: str | None
    summary: TrackSummary
    indices: list[int] = field(default_factory=list)
    rows: list[TrackRow] = field(default_factory=list)


def read_memberships(connection: sa.Connection, image_ids: Sequence[int]) -> dict[int, Membership]:
    """Return the track and the person of each of `image_ids` that is stored."""
    rows = connection.execute(_SELECT_MEMBERSHIPS, {"ids": image_ids})
    return {row.id: Membership(row.track_id, row.person_id) for row in rows}


def _create_image_group(index: int, record: Mapping[str, Any], role: str) -> _Group:
    captured_at = record["captured_at"]
    start, end = record.get("track_start") or captured_at, record.get("track_end") or captured_at
    summary = TrackSummary(start, end, int(role == "gallery"), record["identity"])
    return _Group(record["camera"], record["track"], summary, [index])


def _read_stored_groups(
    connection: sa.Connection, locked_gallery: Gallery, groups: Sequence[_Group]
) -> Iterator[_Group]:
    """Yield the stored tracks that the named `groups` may continue."""
    rows: list[TrackRow] = []
    if names := {group.name for group in groups if not group.summary.first_seen}:
        rows += connection.execute(
            _SELECT_UNTIMED, {"gallery": locked_gallery.id, "names": [*names]}
        )
    if names := {group.name for group in groups if group.summary.first_seen}:
        start = min(filter(None, (group.summary.first_seen for group in groups)))
        since = max(start, _EARLIEST_BOUND) - MAX_TRACK_GAP
        end = max(filter(None, (group.summary.last_seen for group in groups)))
        until = min(end, _LATEST_BOUND) + MAX_TRACK_GAP
        parameters = {
            "gallery": locked_gallery.id,
            "names": [*names],
            "since": since,
            "until": until,
        }
        rows += connection.execute(_SELECT_NEARBY, parameters)
    for row in rows:
        summary = TrackSummary(*(getattr(row, name) for name in SUMMARY_COLUMNS))
        yield _Group(row.camera, row.name, summary, rows=[row])


def _join_groups(groups: Sequence[_Group]) -> Iterator[_Group]:
    """Join the named `groups` that are one track. Yield the groups with a new image."""
    groups_by_key = defaultdict(list)
    for group in groups:
        groups_by_key[group.camera, group.name, not group.summary.first_seen].append(group)
    for same_name_groups in groups_by_key.values():
        current_group, *later_groups = sorted(
            same_name_groups, key=lambda group: group.summary.first_seen or 0
        )
        joined_groups = [current_group]
        for group in later_groups:
            start, end = group.summary.first_seen, current_group.summary.last_seen
            if start and end and start - end > MAX_TRACK_GAP:
                joined_groups.append(current_group := group)
            else:
                current_group.summary.add_summary(group.summary)
                current_group.indices += group.indices
                current_group.rows += group.rows
        yield from (group for group in joined_groups if group.indices)


def _merge_tracks(
    connection: sa.Connection,
    locked_gallery: Gallery,
    target_row: TrackRow,
    merged_rows: Sequence[TrackRow],
) -> None:
    """Move the images and events of `merged_rows` to `target_row`, and delete `merged_rows`."""
    ids = [row.id for row in merged_rows]
    move_images = images.update().where(images.c.track_id.in_(ids))
    connection.execute(move_images.values(track_id=target_row.id, revision=locked_gallery.revision))
    move_events = person_events.update().where(person_events.c.track_id.in_(ids))
    connection.execute(move_events.values(track_id=target_row.id))
    connection.execute(tracks.delete().where(tracks.c.id.in_(ids)))
    if person_ids := {row.person_id for row in merged_rows} - {None, target_row.person_id}:
        delete_empty_people(connection, person_ids)
        person_ids -= set(connection.scalars(sa.select(people).where(people.c.id.in_(person_ids))))
        events = [("merged", target_row.person_id, target_row.id, source) for source in person_ids]
        record_events(connection, locked_gallery, events)


def _extend_tracks(
    connection: sa.Connection, locked_gallery: Gallery, groups: Sequence[_Group]
) -> list[Membership]:
    pin_uncovered_holds(
        connection, ((row, group.summary) for group in groups for row in group.rows)
    )
    target_rows, person_ids = [], []
    for group in groups:
        target_row, *merged_rows = sorted(
            group.rows, key=lambda row: (not row.is_pinned, not row.person_id, row.id)
        )
        if merged_rows:
            _merge_tracks(connection, locked_gallery, target_row, merged_rows)
        target_rows.append(target_row)
        if group.summary.identity != target_row.identity:
            person_ids.append(target_row.person_id)
    updates = [
        group.summary.to_columns() | {"key": target_row.id, "revision": locked_gallery.revision}
        for group, target_row in zip(groups, target_rows, strict=True)
    ]
    connection.execute(UPDATE_TRACK, updates)
    if assigned_ids := [row.id for row in target_rows if row.person_id]:
        person_ids += find_overlapping_people(connection, assigned_ids)
    detached_ids = detach_conflicting_tracks(connection, locked_gallery, person_ids, assigned_ids)
    return [
        Membership(row.id, None if row.id in detached_ids else row.person_id) for row in target_rows
    ]


def _insert_tracks(
    connection: sa.Connection, locked_gallery: Gallery, groups: Sequence[_Group]
) -> list[Membership]:
    ids = allocate_ids(connection, tracks, len(groups))
    columns = {name: [getattr(group.summary, name) for group in groups] for name in SUMMARY_COLUMNS}
    columns |= {name: [getattr(group, name) for group in groups] for name in ("camera", "name")}
    shared_values = {"gallery_id": locked_gallery.id, "revision": locked_gallery.revision}
    insert_columns(connection, tracks, columns | {"id": ids}, shared_values)
    return [Membership(track_id, None) for track_id in ids]


def assign_images(
    connection: sa.Connection,
    locked_gallery: Gallery,
    role: str,
    records: Sequence[Mapping[str, Any]],
) -> list[Membership]:
    """Create or extend the tracks of `records`. The caller stores each image's `track_id`."""
    groups = [_create_image_group(index, record, role) for index, record in enumerate(records)]
    named_groups = [group for group in groups if group.name]
    groups = [group for group in groups if not group.name]
    groups += _join_groups(
        [*named_groups, *_read_stored_groups(connection, locked_gallery, named_groups)]
    )
    groups.sort(key=lambda group: min(group.indices))
    memberships: dict[int, Membership] = {}
    for write_tracks, subset in (
        (_extend_tracks, [group for group in groups if group.rows]),
        (_insert_tracks, [group for group in groups if not group.rows]),
    ):
        if subset:
            for group, membership in zip(
                subset, write_tracks(connection, locked_gallery, subset), strict=True
            ):
                memberships |= dict.fromkeys(group.indices, membership)
    return [memberships[index] for index in range(len(records))]


def reassign_image(connection: sa.Connection, locked_gallery: Gallery, image_id: int) -> None:
    """Find the track of an image whose camera, track name or capture time has changed."""
    is_this_image = images.c.id == image_id
    record = connection.execute(images.select().where(is_this_image)).one()._asdict()
    old_id = record["track_id"]
    has_other_images = sa.exists().where(images.c.track_id == old_id, ~is_this_image)
    if old_id and not connection.scalar(sa.select(has_other_images)):
        # The track follows its only image, and so keeps its id and its person.
        group = _create_image_group(0, record, record["role"])
        columns = {"camera": group.camera, "name": group.name, "revision": locked_gallery.revision}
        connection.execute(UPDATE_TRACK, group.summary.to_columns() | columns | {"key": old_id})
        person_id = connection.scalar(sa.select(tracks.c.person_id).filter_by(id=old_id))
        detach_conflicting_tracks(connection, locked_gallery, [person_id], [old_id])
        if not group.name:
            return
    [(track_id, _)] = assign_images(connection, locked_gallery, record["role"], [record])
    connection.execute(images.update().where(is_this_image).values(track_id=track_id))
    refresh_tracks(connection, locked_gallery, [old_id, track_id])


def move_tracks_to_camera(
    connection: sa.Connection, locked_gallery: Gallery, ids: Sequence[int]
) -> None:
    """Copy the new camera and track name of the images `ids` to their tracks."""
    query = sa.select(*images.c["track_id", "camera", "track"]).where(images.c.id.in_(ids))
    updates = {
        track_id: {"key": track_id, "camera": camera, "name": name}
        for track_id, camera, name in connection.execute(query)
    }
    connection.execute(UPDATE_TRACK.values(revision=locked_gallery.revision), [*updates.values()])
    person_ids = find_overlapping_people(connection, updates)
    detach_conflicting_tracks(connection, locked_gallery, person_ids, updates)
