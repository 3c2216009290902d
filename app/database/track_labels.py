"""SQL for the rule that a label on one frame covers the unlabelled frames of its track."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.tables import holds, images, tracks

_track = tracks.alias()


def select_track_column(name: str) -> sa.ScalarSelect[Any]:
    """Select the column `name` of an image's track, within a query on `images`."""
    query = sa.select(_track.c[name]).where(_track.c.id == images.c.track_id)
    return query.correlate(images).scalar_subquery()


EFFECTIVE_IDENTITY: sa.ColumnElement[str | None] = sa.func.coalesce(
    images.c.identity, select_track_column("identity")
)
# With `IS NULL`, the planner would scan all the unlabelled images of the gallery.
IS_UNLABELLED = sa.func.coalesce(images.c.identity, "") == ""


def select_covered_images(
    gallery: Gallery, *columns: sa.ColumnElement[Any]
) -> sa.Select[*tuple[Any, ...]]:
    """Select from the unlabelled images of named tracks. The caller filters `tracks.c.identity`."""
    # The `+ 0` makes the planner start from the index on the tracks' identity.
    query = sa.select(*columns).join_from(tracks, images, images.c.track_id == tracks.c.id)
    return query.where(
        images.c.gallery_id + 0 == gallery.id, tracks.c.name.is_not(None), IS_UNLABELLED
    )


def read_covering_track_ids(
    connection: sa.Connection, gallery: Gallery, names: Collection[str]
) -> list[int]:
    """Return the tracks that have unlabelled images and one of the identities `names`."""
    if not names:
        return []
    query = select_covered_images(gallery, tracks.c.id).where(tracks.c.identity.in_(names))
    return list(connection.scalars(query.distinct()))


def read_linked_track_ids(
    connection: sa.Connection, gallery: Gallery, names: Collection[str]
) -> list[int]:
    """Return the unlabelled tracks of the people that show one of `names`, unless it is on hold."""
    is_on_hold = sa.exists().where(
        holds.c.gallery_id == gallery.id, holds.c.identity == _track.c.identity
    )
    person_ids = sa.select(_track.c.person_id).where(
        _track.c.gallery_id == gallery.id, _track.c.identity.in_(names), ~is_on_hold
    )
    query = sa.select(tracks.c.id).where(
        tracks.c.gallery_id == gallery.id,
        tracks.c.person_id.in_(person_ids),
        tracks.c.identity.is_(None),
        ~tracks.c.has_conflicting_labels,
    )
    return list(connection.scalars(query))
