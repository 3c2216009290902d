"""Trims `removals`, the log from which indexes and snapshots learn of removed images.

A trim leaves a marker row at the last revision that it deleted. A reader of the rows after an
earlier revision therefore gets the marker, and must then compare its ids with the stored ones.
"""

from collections.abc import Mapping

import sqlalchemy as sa

from app.database.connection import Database
from app.database.tables import galleries, removals

# The `image_id` of a marker row. No image has it.
TRIM_MARKER_ID = 0
_BATCH_SIZE = 10_000

_IS_REMOVAL = removals.c.image_id != TRIM_MARKER_ID


def _trim_batch(connection: sa.Connection, gallery_id: int, max_revision: int) -> bool:
    """Delete the oldest rows up to `max_revision`. Return False if there were none."""
    connection.execute(sa.select(galleries.c.id).filter_by(id=gallery_id).with_for_update())
    in_gallery, revision = removals.c.gallery_id == gallery_id, removals.c.revision
    query = sa.select(revision).where(in_gallery, _IS_REMOVAL, revision <= max_revision)
    if not (revisions := connection.scalars(query.order_by(revision).limit(_BATCH_SIZE)).all()):
        return False
    connection.execute(removals.delete().where(in_gallery, revision <= revisions[-1]))
    marker = {"gallery_id": gallery_id, "revision": revisions[-1], "image_id": TRIM_MARKER_ID}
    connection.execute(removals.insert(), marker)
    return True


class RemovalLogTrimmer:
    """Each call of `trim_log` deletes the rows that existed at the previous call."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._previous_revisions: Mapping[int, int] = {}

    def trim_log(self) -> None:
        for gallery_id, max_revision in self._previous_revisions.items():
            has_rows = True
            while has_rows:
                with self._database.write() as connection:
                    has_rows = _trim_batch(connection, gallery_id, max_revision)
        query = sa.select(removals.c.gallery_id, sa.func.max(removals.c.revision))
        with self._database.read() as connection:
            rows = connection.execute(query.where(_IS_REMOVAL).group_by(removals.c.gallery_id))
            self._previous_revisions = dict(rows.all())
