"""Reads the revision that each index must reach, at a low cost while no gallery changes."""

from collections.abc import Mapping
from datetime import datetime

import sqlalchemy as sa

from app.database.connection import Database
from app.database.galleries import Gallery
from app.database.tables import galleries

# A gallery's id, `switches` and creation time. An index serves one key, and so one model.
type ReplicaKey = tuple[int, int, datetime]

ANNOUNCED_SWITCH = sa.case((galleries.c.next_model.is_not(None), galleries.c.next_switches))
_COUNTERS = (*galleries.c["id", "revision", "switches"], ANNOUNCED_SWITCH)
_CHECKSUM = sa.select(sa.func.max(galleries.c.created_at), *map(sa.func.sum, _COUNTERS))
_REVISIONS = sa.select(galleries.c.created_at, *_COUNTERS)


def get_replica_key(gallery: Gallery) -> ReplicaKey:
    return gallery.id, gallery.switches, gallery.created_at


class RevisionReader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: tuple[object, Mapping[ReplicaKey, int]] = None, {}

    def read_revisions(self) -> Mapping[ReplicaKey, int]:
        """Return the revisions of the active and the announced model of every gallery."""
        cached_checksum, revisions = self._cache
        with self._database.read() as connection:
            # Read first, so that a concurrent write invalidates the cache at the next call.
            if (checksum := connection.execute(_CHECKSUM).one()) != cached_checksum:
                revisions = {
                    (gallery_id, switches, created_at): revision
                    for created_at, gallery_id, revision, *states in connection.execute(_REVISIONS)
                    for switches in states
                    if switches is not None
                }
                self._cache = checksum, revisions
        return revisions
