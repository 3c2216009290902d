"""Reads a gallery's events. Their labels and times are read from their tracks at that moment."""

from typing import NamedTuple

import sqlalchemy as sa

from app.database.galleries import Gallery, read_gallery_by_id
from app.database.tables import person_events
from app.schemas.values import Selector
from app.services.context import Context
from app.services.people.visible_tracks import VisibleTracks
from reid_client.people_responses import PersonEvent

_PAGE_SIZE = 500
_EVENT = person_events.c
_SELECT_IDS = sa.select(_EVENT.id).where(_EVENT.gallery_id == sa.bindparam("gallery"))
_SELECT_LAST_ID = _SELECT_IDS.order_by(_EVENT.id.desc()).limit(1)
_SELECT_NEXT_IDS = (
    _SELECT_IDS.where(_EVENT.id > sa.bindparam("after")).order_by(_EVENT.id).limit(_PAGE_SIZE)
)


class EventPage(NamedTuple):
    """The selected events among those up to `last_id`."""

    events: list[PersonEvent]
    last_id: int


def read_last_event_id(context: Context, gallery: Gallery) -> int:
    with context.database.read() as connection:
        return connection.scalar(_SELECT_LAST_ID, {"gallery": gallery.id}) or 0


def read_events(context: Context, gallery: Gallery, selector: Selector, after: int) -> EventPage:
    """Read the next events after the id `after`. If there is none, `last_id` is `after`.

    No event with a lower id can commit later, since writers hold the gallery's lock.
    """
    with context.database.read() as connection:
        ids = connection.scalars(_SELECT_NEXT_IDS, {"gallery": gallery.id, "after": after}).all()
        if not ids:
            return EventPage([], after)
        visible_tracks = VisibleTracks(connection, read_gallery_by_id(connection, gallery.id))
        track = visible_tracks.rows.c
        is_selected = visible_tracks.matches_selector(
            selector.model_copy(update={"identity": []}), by_person=False
        )
        query = sa.select(
            *_EVENT["id", "type", "person_id", "merged_id", "track_id", "created_at"],
            *track["camera", "first_seen", "identity"],
            track.name.label("track"),
        ).join_from(person_events, visible_tracks.rows, _EVENT.track_id == track.id)
        query = query.where(_EVENT.id.in_(ids), is_selected).order_by(_EVENT.id)
        rows = connection.execute(query).mappings().all()
        identities = visible_tracks.read_identities({row["person_id"] for row in rows})
    # A person that has since been merged has no tracks, so its event shows the track's label.
    events = [
        PersonEvent(**{**row, "identity": identities.get(row["person_id"], row["identity"])})
        for row in rows
    ]
    if selector.identity:
        events = [event for event in events if event.identity in selector.identity]
    return EventPage(events, ids[-1])
