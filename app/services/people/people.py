"""Lists, reads and erases people, and lists their visits. Summaries are computed from tracks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from app.audit.entry import record_details, record_identities, record_image_ids
from app.database.galleries import Gallery, find_gallery, read_gallery_by_id
from app.database.images import Condition
from app.database.people import TrackRow
from app.errors import NotFoundError
from app.schemas.values import Page, Selector
from app.services.context import Context
from app.services.erasure.erasure_requests import Selection, erase_selection
from app.services.people.presence import measure_presence, split_visits
from app.services.people.visible_tracks import VisibleTracks
from reid_client.people_responses import Person

_EXPORT_PAGE_SIZE = 500


class PersonVisit(NamedTuple):
    person_id: int
    identity: str | None
    start: datetime | None
    end: datetime | None
    dwell_seconds: float
    cameras: str
    track_count: int


def _read_person_ids(
    connection: sa.Connection,
    visible_tracks: VisibleTracks,
    selector: Selector,
    *,
    after: int,
    limit: int,
    newest_first: bool = False,
) -> Sequence[int]:
    person_id = visible_tracks.rows.c.person_id
    is_next = person_id < after if newest_first and after else person_id > after
    query = sa.select(person_id).where(
        is_next, visible_tracks.matches_selector(selector, by_person=True)
    )
    query = query.distinct().order_by(person_id.desc() if newest_first else person_id)
    return connection.scalars(query.limit(limit)).all()


def _read_tracks_by_person(
    connection: sa.Connection,
    visible_tracks: VisibleTracks,
    person_ids: Sequence[int],
    *filters: Condition,
) -> dict[int, list[TrackRow]]:
    """Return the tracks of each of `person_ids`, in that order. Omit people with no tracks."""
    rows = defaultdict(list)
    query = visible_tracks.rows.select().where(
        visible_tracks.rows.c.person_id.in_(person_ids), *filters
    )
    for row in connection.execute(query):
        rows[row.person_id].append(row)
    return {person_id: rows[person_id] for person_id in person_ids if person_id in rows}


def _describe_people(
    visible_tracks: VisibleTracks, people: dict[int, list[TrackRow]]
) -> list[Person]:
    longest_ids = [
        max(rows, key=lambda row: (row.image_count, -row.id)).id for rows in people.values()
    ]
    covers = visible_tracks.read_covers(longest_ids)
    items = [
        Person(
            id=person_id,
            identity=next((row.identity for row in rows if row.identity), None),
            cover=covers.get(track_id),
            **measure_presence(rows)._asdict(),
        )
        for (person_id, rows), track_id in zip(people.items(), longest_ids, strict=True)
    ]
    record_image_ids(filter(None, covers.values()))
    record_identities(person.identity for person in items)
    return items


def _create_not_found_error(person_id: int, gallery: Gallery) -> NotFoundError:
    return NotFoundError(
        f"there is no person {person_id} in the gallery {gallery.name!r}; "
        "it may have been merged or erased"
    )


def find_person_tracks(
    connection: sa.Connection, visible_tracks: VisibleTracks, person_ids: Sequence[int]
) -> dict[int, list[TrackRow]]:
    """Return the tracks of each of `person_ids`. Raise `NotFoundError` if one has none."""
    people = _read_tracks_by_person(connection, visible_tracks, person_ids)
    if missing_ids := set(person_ids) - people.keys():
        raise _create_not_found_error(min(missing_ids), visible_tracks.gallery)
    return people


def find_person(connection: sa.Connection, gallery: Gallery, person_id: int) -> Person:
    visible_tracks = VisibleTracks(connection, gallery)
    return _describe_people(
        visible_tracks, find_person_tracks(connection, visible_tracks, [person_id])
    )[0]


def get_person(context: Context, *, gallery: str, person_id: int) -> Person:
    with context.database.read() as connection:
        return find_person(connection, find_gallery(connection, gallery), person_id)


def list_people(
    context: Context,
    *,
    gallery: str,
    selector: Selector,
    after: int,
    limit: int,
    newest_first: bool,
) -> Page[Person]:
    """List the people that have a track in `selector`. A summary covers all of their tracks."""
    with context.database.read() as connection:
        visible_tracks = VisibleTracks(connection, find_gallery(connection, gallery))
        ids = _read_person_ids(
            connection,
            visible_tracks,
            selector,
            after=after,
            limit=limit + 1,
            newest_first=newest_first,
        )
        items = _describe_people(
            visible_tracks, _read_tracks_by_person(connection, visible_tracks, ids[:limit])
        )
    record_details(items=len(items))
    return Page[Person](items=items, next=str(ids[limit - 1]) if len(ids) > limit else None)


def erase_person(context: Context, *, gallery: str, person_id: int) -> None:
    target_gallery = context.get_gallery(gallery)
    if not erase_selection(context, target_gallery, Selection(person=[person_id])):
        raise _create_not_found_error(person_id, target_gallery)


def iterate_visits(
    context: Context, gallery: Gallery, selector: Selector, max_gap_seconds: float
) -> Iterator[PersonVisit]:
    """Yield the visits that the tracks in `selector` form, by person and then by time."""
    after = 0
    while True:
        with context.database.read() as connection:
            visible_tracks = VisibleTracks(connection, read_gallery_by_id(connection, gallery.id))
            ids = _read_person_ids(
                connection, visible_tracks, selector, after=after, limit=_EXPORT_PAGE_SIZE
            )
            is_selected = visible_tracks.matches_selector(selector, by_person=True)
            people = _read_tracks_by_person(connection, visible_tracks, ids, is_selected)
            identities = visible_tracks.read_identities(ids)
        if not ids:
            return
        record_identities(identities.values())
        for person_id, rows in people.items():
            for visit in map(measure_presence, split_visits(rows, max_gap_seconds)):
                yield PersonVisit(
                    person_id=person_id,
                    identity=identities.get(person_id),
                    start=visit.first_seen,
                    end=visit.last_seen,
                    dwell_seconds=visit.dwell_seconds,
                    cameras=",".join(visit.cameras),
                    track_count=visit.track_count,
                )
        after = ids[-1]
