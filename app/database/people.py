"""Assigns tracks to people. Every write keeps the invariants of a person, and records its events.

A person has at most one identity, and no two tracks that are in one camera at the same moment,
unless the user gave both the same identity. Writers hold the lock of the tracks' gallery.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from app.database.bulk import allocate_ids, insert_columns
from app.database.galleries import Gallery
from app.database.tables import people, person_events, person_separations, tracks
from app.errors import ConflictError

type TrackRow = sa.Row[*tuple[Any, ...]]

_SEPARATION = person_separations.c
_UPDATE_PERSON = tracks.update().where(tracks.c.id == sa.bindparam("key"))
_other = tracks.alias()
_SELECT_OVERLAPPING = sa.select(tracks.c.person_id).where(
    tracks.c.id.in_(sa.bindparam("ids", expanding=True)),
    sa.exists().where(
        _other.c.gallery_id == tracks.c.gallery_id,
        _other.c.person_id == tracks.c.person_id,
        _other.c.last_seen >= tracks.c.first_seen,
        _other.c.first_seen <= tracks.c.last_seen,
        _other.c.camera == tracks.c.camera,
        _other.c.id != tracks.c.id,
    ),
)


def belongs_to(gallery: Gallery, person_ids: Collection[int]) -> sa.ColumnElement[bool]:
    """Match the tracks of `person_ids` in `gallery`."""
    return (tracks.c.gallery_id == gallery.id) & tracks.c.person_id.in_(person_ids)


def read_person_tracks(
    connection: sa.Connection, gallery: Gallery, person_ids: Collection[int]
) -> Sequence[TrackRow]:
    return connection.execute(tracks.select().where(belongs_to(gallery, person_ids))).all()


def read_identities(
    connection: sa.Connection, gallery: Gallery, person_ids: Collection[int]
) -> dict[int, str | None]:
    """Return the identity of each of `person_ids` that has a track in `gallery`."""
    query = sa.select(tracks.c.person_id, sa.func.max(tracks.c.identity))
    query = query.where(belongs_to(gallery, person_ids)).group_by(tracks.c.person_id)
    return dict(connection.execute(query).all())


def read_separations(connection: sa.Connection, gallery: Gallery) -> list[tuple[int, int]]:
    """Return the pairs of person ids that a user has split, each with the lower id first."""
    query = sa.select(person_separations).where(
        _SEPARATION.person_id < _SEPARATION.other_id,
        sa.exists().where(
            tracks.c.gallery_id == gallery.id, tracks.c.person_id == _SEPARATION.person_id
        ),
    )
    return [(row.person_id, row.other_id) for row in connection.execute(query)]


def read_separated_ids(connection: sa.Connection, person_ids: Collection[int]) -> set[int]:
    """Return the ids of the people that a user has split from any of `person_ids`."""
    query = sa.select(_SEPARATION.other_id).where(_SEPARATION.person_id.in_(person_ids))
    return set(connection.scalars(query))


def add_separations(connection: sa.Connection, person_id: int, other_ids: Collection[int]) -> None:
    rows = [
        {"person_id": first_id, "other_id": second_id}
        for other_id in set(other_ids) - read_separated_ids(connection, [person_id])
        for first_id, second_id in ((person_id, other_id), (other_id, person_id))
    ]
    if rows:
        connection.execute(person_separations.insert(), rows)


def create_people(connection: sa.Connection, count: int) -> list[int]:
    """Return `count` new person ids. Pass each to `assign_tracks` in the same transaction."""
    person_ids = allocate_ids(connection, people, count)
    if person_ids:
        insert_columns(connection, people, {"id": person_ids}, {})
    return person_ids


def delete_empty_people(connection: sa.Connection, person_ids: Iterable[int | None]) -> None:
    """Delete each person in `person_ids` that has no track."""
    if candidate_ids := set(filter(None, person_ids)):
        query = sa.select(people.c.id).where(
            people.c.id.in_(candidate_ids), ~sa.exists().where(tracks.c.person_id == people.c.id)
        )
        connection.execute(people.delete().where(people.c.id.in_(query)))


def _iterate_concurrent_pairs(
    rows: Iterable[TrackRow], *, exempt_labelled: bool = True
) -> Iterator[tuple[int, int]]:
    """Yield the ids of tracks that overlap in time in one camera.

    With `exempt_labelled`, skip the pairs in which both tracks have an identity.
    """
    timed_rows = (row for row in rows if row.camera and row.first_seen)
    active_tracks: dict[tuple[str, bool], list[TrackRow]] = defaultdict(list)
    for row in sorted(timed_rows, key=lambda row: row.first_seen):
        for is_labelled in (False,) if row.identity and exempt_labelled else (False, True):
            earlier_rows = active_tracks[row.camera, is_labelled]
            earlier_rows[:] = [
                other_row for other_row in earlier_rows if other_row.last_seen >= row.first_seen
            ]
            yield from ((other_row.id, row.id) for other_row in earlier_rows)
        active_tracks[row.camera, bool(row.identity)].append(row)


def _create_concurrency_error(first_id: int, second_id: int) -> ConflictError:
    return ConflictError(
        f"tracks {first_id} and {second_id} are in one camera at the same moment, "
        "so they are two people"
    )


def check_one_person(rows: Sequence[TrackRow]) -> None:
    """Raise `ConflictError` if the tracks `rows` cannot be one person."""
    identities = sorted({row.identity for row in rows if row.identity})
    if len(identities) > 1:
        raise ConflictError(
            f"one person cannot have the identities {identities[0]!r} and {identities[1]!r}; "
            "POST /identities/merge merges two identities"
        )
    for pair in _iterate_concurrent_pairs(rows):
        raise _create_concurrency_error(*pair)


def check_not_concurrent(
    first_tracks: Sequence[TrackRow], second_tracks: Sequence[TrackRow]
) -> None:
    """Raise `ConflictError` if `first_tracks` and `second_tracks` share a frame."""
    first_ids = {row.id for row in first_tracks}
    for pair in _iterate_concurrent_pairs([*first_tracks, *second_tracks], exempt_labelled=False):
        if len(first_ids.intersection(pair)) == 1:
            raise _create_concurrency_error(*pair)


def _find_conflicting_ids(rows: Sequence[TrackRow], changed_ids: Collection[int]) -> set[int]:
    """Return the tracks to remove from one person. Pinned, unchanged and older tracks stay."""
    labelled_rows = [row for row in rows if row.identity]
    labelled_rows.sort(key=lambda row: (row.id in changed_ids, not row.is_pinned, row.id))
    removed_ids = {row.id for row in labelled_rows if row.identity != labelled_rows[0].identity}
    remaining_rows = [row for row in rows if row.id not in removed_ids]
    concurrent_ids = defaultdict(set)
    for first_id, second_id in _iterate_concurrent_pairs(remaining_rows):
        concurrent_ids[first_id].add(second_id)
        concurrent_ids[second_id].add(first_id)
    remaining_rows.sort(key=lambda row: (not row.is_pinned, row.id in changed_ids, row.id))
    for row in remaining_rows:
        if row.id not in removed_ids:
            removed_ids |= concurrent_ids[row.id]
    return removed_ids


def detach_conflicting_tracks(
    connection: sa.Connection,
    locked_gallery: Gallery,
    person_ids: Iterable[int | None],
    changed_ids: Collection[int],
) -> set[int]:
    """Restore the invariants of `person_ids` after a change. Return the detached tracks' ids."""
    if not (candidate_ids := set(filter(None, person_ids))):
        return set()
    rows_by_person = defaultdict(list)
    for row in read_person_tracks(connection, locked_gallery, candidate_ids):
        rows_by_person[row.person_id].append(row)
    changed_ids = set(changed_ids)
    detached_ids = {
        track_id
        for rows in rows_by_person.values()
        for track_id in _find_conflicting_ids(rows, changed_ids)
    }
    if detached_ids:
        update = tracks.update().where(tracks.c.id.in_(detached_ids))
        connection.execute(
            update.values(person_id=None, is_pinned=False, revision=locked_gallery.revision)
        )
    return detached_ids


def find_overlapping_people(connection: sa.Connection, track_ids: Collection[int]) -> list[int]:
    """Return the people in which one of `track_ids` is concurrent with another track."""
    return list(connection.scalars(_SELECT_OVERLAPPING, {"ids": list(track_ids)}))


def record_events(
    connection: sa.Connection,
    locked_gallery: Gallery,
    events: Sequence[tuple[str, int, int, int | None]],
) -> None:
    """Store `events`, each a type, a person id, a track id and a merged person's id."""
    if events:
        names = "type", "person_id", "track_id", "merged_id"
        columns = dict(zip(names, zip(*events, strict=True), strict=True))
        shared_values = {"gallery_id": locked_gallery.id, "created_at": datetime.now(UTC)}
        insert_columns(connection, person_events, columns, shared_values)


def assign_tracks(
    connection: sa.Connection, locked_gallery: Gallery, assignments: Mapping[int, int | None]
) -> dict[int, int | None]:
    """Apply `assignments` of track ids to person ids. Return each existing track's final person.

    A pinned track does not move, nor does a track whose new person has been deleted. A track that
    conflicts with its new person is left without a person.
    """
    query = tracks.select().where(tracks.c.id.in_(assignments))
    rows = [row for row in connection.execute(query) if row.gallery_id == locked_gallery.id]
    has_tracks = sa.exists().where(tracks.c.person_id == people.c.id)
    people_query = sa.select(people.c.id, has_tracks)
    people_query = people_query.where(people.c.id.in_(set(filter(None, assignments.values()))))
    has_appeared: dict[int | None, bool] = {
        None: True,
        **dict(connection.execute(people_query).all()),
    }
    moves = {
        row.id: assignments[row.id]
        for row in sorted(rows, key=lambda row: (not row.first_seen, row.first_seen or 0, row.id))
        if row.image_count
        and not row.is_pinned
        and assignments[row.id] != row.person_id
        and assignments[row.id] in has_appeared
    }
    if moves:
        parameters = [{"key": key, "person_id": person_id} for key, person_id in moves.items()]
        connection.execute(_UPDATE_PERSON.values(revision=locked_gallery.revision), parameters)
    detached_ids = detach_conflicting_tracks(connection, locked_gallery, moves.values(), moves)
    moves |= dict.fromkeys(detached_ids)
    events = []
    for track_id, person_id in moves.items():
        if person_id:
            event_type = "seen" if has_appeared[person_id] else "appeared"
            events.append((event_type, person_id, track_id, None))
            has_appeared[person_id] = True
    record_events(connection, locked_gallery, events)
    delete_empty_people(connection, [*has_appeared, *(row.person_id for row in rows)])
    return {row.id: moves.get(row.id, row.person_id) for row in rows}


def merge_people(
    connection: sa.Connection, locked_gallery: Gallery, target_id: int, source_ids: Collection[int]
) -> None:
    """Move every track of `source_ids` to `target_id`, and delete `source_ids`.

    Raises:
        ConflictError: they cannot be one person, or a user has split them. Nothing is written.
    """
    person_ids = {target_id, *source_ids}
    rows = read_person_tracks(connection, locked_gallery, person_ids)
    if missing_ids := person_ids - {row.person_id for row in rows}:
        raise ConflictError(f"person {min(missing_ids)} has been merged or erased")
    check_one_person(rows)
    separated_ids = read_separated_ids(connection, person_ids)
    if separated_ids & person_ids:
        raise ConflictError(f"a user has split the people {sorted(separated_ids & person_ids)}")
    add_separations(connection, target_id, separated_ids)
    update = tracks.update().where(belongs_to(locked_gallery, person_ids - {target_id}))
    connection.execute(update.values(person_id=target_id, revision=locked_gallery.revision))
    # An event expires with its track, so it refers to the newest one.
    newest_ids = {row.person_id: row.id for row in sorted(rows, key=lambda row: row.id)}
    del newest_ids[target_id]
    events = [("merged", target_id, track_id, source) for source, track_id in newest_ids.items()]
    record_events(connection, locked_gallery, events)
    delete_empty_people(connection, source_ids)
