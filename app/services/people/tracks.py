"""Lists and reads tracks and their images."""

from collections.abc import Sequence

import sqlalchemy as sa

from app.audit.entry import record_details, record_identities, record_image_ids, record_images
from app.database.galleries import find_gallery
from app.database.images import RECORD_COLUMNS, is_unexpired
from app.database.people import TrackRow
from app.database.tables import images
from app.errors import NotFoundError
from app.schemas.values import Page, Selector
from app.services.context import Context
from app.services.people.visible_tracks import VisibleTracks
from reid_client.people_responses import Track
from reid_client.responses import ImageRecord


def _describe_tracks(visible_tracks: VisibleTracks, rows: Sequence[TrackRow]) -> list[Track]:
    covers = visible_tracks.read_covers([row.id for row in rows])
    record_image_ids(filter(None, covers.values()))
    record_identities({row.identity for row in rows})
    return [
        Track(**row._asdict(), track=row.name, pinned=row.is_pinned, cover=covers.get(row.id))
        for row in rows
    ]


def find_tracks(
    connection: sa.Connection, visible_tracks: VisibleTracks, track_ids: Sequence[int]
) -> Sequence[TrackRow]:
    rows = connection.execute(
        visible_tracks.rows.select().where(visible_tracks.rows.c.id.in_(track_ids))
    ).all()
    if missing_ids := set(track_ids) - {row.id for row in rows}:
        raise NotFoundError(
            f"there is no track {min(missing_ids)} in the gallery {visible_tracks.gallery.name!r}"
        )
    return rows


def list_tracks(
    context: Context,
    *,
    gallery: str,
    selector: Selector,
    person_ids: Sequence[int],
    is_linked: bool | None,
    after: int,
    limit: int,
    newest_first: bool,
) -> Page[Track]:
    with context.database.read() as connection:
        visible_tracks = VisibleTracks(connection, find_gallery(connection, gallery))
        column = visible_tracks.rows.c
        query = visible_tracks.rows.select().where(
            visible_tracks.matches_selector(selector, by_person=False)
        )
        if person_ids:
            query = query.where(column.person_id.in_(person_ids))
        if is_linked is not None:
            query = query.where(column.person_id.is_not(None) == is_linked)
        if after:
            query = query.where(column.id < after if newest_first else column.id > after)
        query = query.order_by(column.id.desc() if newest_first else column.id).limit(limit + 1)
        rows = connection.execute(query).all()
        items = _describe_tracks(visible_tracks, rows[:limit])
    record_details(items=len(items))
    return Page[Track](items=items, next=str(items[-1].id) if len(rows) > limit else None)


def get_track(context: Context, *, gallery: str, track_id: int) -> Track:
    with context.database.read() as connection:
        visible_tracks = VisibleTracks(connection, find_gallery(connection, gallery))
        return _describe_tracks(
            visible_tracks, find_tracks(connection, visible_tracks, [track_id])
        )[0]


def list_track_images(
    context: Context, *, gallery: str, track_id: int, after: int, limit: int
) -> Page[ImageRecord]:
    with context.database.read() as connection:
        target_gallery = find_gallery(connection, gallery)
        find_tracks(connection, VisibleTracks(connection, target_gallery), [track_id])
        # The `+ 0` makes the planner use the index on the track.
        query = sa.select(*RECORD_COLUMNS).where(
            images.c.track_id == track_id,
            images.c.gallery_id + 0 == target_gallery.id,
            images.c.role != "probe",
            images.c.id > after,
            is_unexpired(target_gallery),
        )
        rows = connection.execute(query.order_by(images.c.id).limit(limit + 1)).mappings()
        records = [ImageRecord(**row) for row in rows]
    page = Page[ImageRecord].from_items(records, limit, lambda record: record.id)
    record_images(page.items)
    record_details(items=len(page.items))
    return page
