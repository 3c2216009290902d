"""Queries on a gallery's tracks that exclude expired images."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.images import ROLES, Condition, is_expired, is_unexpired
from app.database.tables import images, tracks
from app.database.tracks import SUMMARY_AGGREGATES
from app.schemas.values import Selector


def _build_unexpired_columns(
    connection: sa.Connection, gallery: Gallery
) -> dict[str, sa.ColumnElement[Any]]:
    """Return replacements for the stored summaries, which count expired images until a sweep."""
    stale_ids = sa.union_all(
        *(sa.select(images.c.track_id).where(is_expired(gallery, role)) for role in ROLES)
    )
    if not gallery.has_retention or connection.execute(stale_ids.limit(1)).first() is None:
        return {}
    is_stale = tracks.c.id.in_(sa.select(stale_ids.cte()))
    in_track = (images.c.track_id == tracks.c.id) & is_unexpired(gallery)
    return {
        name: sa.case(
            (is_stale, sa.select(aggregate).where(in_track).correlate(tracks).scalar_subquery()),
            else_=tracks.c[name],
        ).label(name)
        for name, aggregate in SUMMARY_AGGREGATES.items()
    }


class VisibleTracks:
    """The tracks of `gallery` that have an unexpired gallery image.

    Attributes:
        rows: a subquery with the columns of `tracks`.
    """

    def __init__(self, connection: sa.Connection, gallery: Gallery) -> None:
        self._connection, self.gallery = connection, gallery
        columns = {**tracks.c, **_build_unexpired_columns(connection, gallery)}
        query = sa.select(*columns.values())
        query = query.where(tracks.c.gallery_id == gallery.id, columns["image_count"] > 0)
        self._query, self.rows = query, query.subquery()

    def matches_selector(self, selector: Selector, *, by_person: bool) -> Condition:
        """Match the tracks that overlap the time range of `selector` and have its labels.

        With `by_person`, the identity is that of the track's person.
        """
        column, conditions = self.rows.c, list[Condition]()
        if selector.identity and by_person:
            labelled_columns = self._query.subquery().c
            person_ids = sa.select(labelled_columns.person_id).where(
                labelled_columns.identity.in_(selector.identity)
            )
            conditions.append(column.person_id.in_(person_ids))
        elif selector.identity:
            conditions.append(column.identity.in_(selector.identity))
        if selector.camera:
            conditions.append(column.camera.in_(selector.camera))
        if selector.exclude_camera:
            conditions.append(
                column.camera.is_(None) | column.camera.not_in(selector.exclude_camera)
            )
        if selector.track:
            conditions.append(column.name.in_(selector.track))
        if selector.since:
            conditions.append(column.last_seen >= selector.since)
        if selector.until:
            conditions.append(column.first_seen <= selector.until)
        return sa.and_(sa.true(), *conditions)

    def read_identities(self, person_ids: Collection[int]) -> dict[int, str | None]:
        column = self.rows.c
        query = sa.select(column.person_id, sa.func.max(column.identity))
        query = query.where(column.person_id.in_(person_ids)).group_by(column.person_id)
        return dict(self._connection.execute(query).all())

    def read_covers(self, track_ids: Collection[int]) -> dict[int, int | None]:
        """Return the id of each track's largest crop that is not blank."""
        area = sa.cast(images.c.width, sa.BigInteger) * images.c.height
        # Unlike `role = 'gallery'`, this cannot make the planner use an index on the gallery.
        is_candidate = (images.c.role != "probe") & is_unexpired(self.gallery)
        cover = (
            sa.select(images.c.id)
            .where(images.c.track_id == tracks.c.id, is_candidate)
            .order_by(images.c.blank, area.desc(), images.c.id)
            .limit(1)
        )
        query = sa.select(tracks.c.id, cover.scalar_subquery()).where(tracks.c.id.in_(track_ids))
        return dict(self._connection.execute(query).all())
