"""Keeps a restore from expiring images that the replaced database retained."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.database.tables import galleries, gallery_reservations, images

_PERIOD_COLUMNS = galleries.c.retention_days, galleries.c.probe_retention_days
_REPLACED_IMAGES = sa.table("replaced_images", sa.column("id"), sa.column("gallery_id"))


def capture_retention(connection: sa.Connection) -> Sequence[Sequence[Any]]:
    """Return each gallery's id and periods, and copy each image's gallery to a temporary table."""
    connection.exec_driver_sql(
        f"CREATE TEMPORARY TABLE {_REPLACED_IMAGES.name} AS "
        f"SELECT id, gallery_id FROM {images.name}"
    )
    return connection.execute(sa.select(galleries.c.id, *_PERIOD_COLUMNS)).all()


def _add_reserved_galleries(connection: sa.Connection, gallery_ids: set[int]) -> set[int]:
    """Add the other galleries of an unfinished merge, which needs their retention to be equal."""
    columns = gallery_reservations.c
    operation_ids = sa.select(columns.operation_id).where(columns.gallery_id.in_(gallery_ids))
    query = sa.select(columns.gallery_id).where(columns.operation_id.in_(operation_ids))
    return gallery_ids | set(connection.scalars(query))


def apply_longer_retention(connection: sa.Connection, periods: Sequence[Sequence[Any]]) -> None:
    """Apply each gallery's `periods` to it, and to the galleries merged into it since the backup.

    A longer period in the backup is not replaced.
    """
    restored_ids = {gallery_id: {gallery_id} for gallery_id, *_ in periods}
    query = sa.select(_REPLACED_IMAGES.c.gallery_id, images.c.gallery_id).distinct()
    query = query.join_from(_REPLACED_IMAGES, images, images.c.id == _REPLACED_IMAGES.c.id)
    for replaced_id, restored_id in connection.execute(query):
        restored_ids[replaced_id].add(restored_id)
    for gallery_id, *gallery_periods in periods:
        gallery_ids = _add_reserved_galleries(connection, restored_ids[gallery_id])
        for column, days in zip(_PERIOD_COLUMNS, gallery_periods, strict=True):
            is_shorter = sa.true() if days is None else column < days
            update = galleries.update().where(galleries.c.id.in_(gallery_ids), is_shorter)
            connection.execute(update.values({column: days}))
