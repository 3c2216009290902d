"""Removes erased images from every snapshot in the data directory, in use or not."""

import numpy as np

from app.database.connection import Database
from app.database.galleries import read_gallery_by_id
from app.errors import NotFoundError
from app.search.snapshots import Snapshot, SnapshotDirectory, SnapshotSpec
from app.search.sync.database_reader import GalleryReader
from models.arrays import Integers


class SnapshotPurger:
    def __init__(self, database: Database, snapshots: SnapshotDirectory) -> None:
        self._database, self._snapshots = database, snapshots
        self._purged_revisions: dict[SnapshotSpec, int] = {}

    def purge_snapshots(self, gallery_id: int) -> None:
        # Listed before the gallery is read, so that a concurrent switch keeps its snapshot.
        with self._snapshots.acquire_lock():  # Waits for a write that began before the erasure.
            all_snapshots = self._snapshots.list_snapshots()
        snapshots = [
            snapshot for snapshot in all_snapshots if snapshot.spec.gallery_id == gallery_id
        ]
        if not snapshots:
            return
        try:
            with self._database.read() as connection:
                gallery = read_gallery_by_id(connection, gallery_id)
        except NotFoundError:
            for snapshot in snapshots:
                snapshot.delete()
            return
        readers = (GalleryReader(self._database, state) for state in gallery.indexed_states)
        readers_by_spec = {reader.get_snapshot_spec(): reader for reader in readers}
        for snapshot in snapshots:
            if snapshot.spec not in readers_by_spec:
                snapshot.delete()
        for spec, reader in readers_by_spec.items():
            self._erase_records(
                reader, spec, [snapshot for snapshot in snapshots if snapshot.spec == spec]
            )

    def _erase_records(
        self, reader: GalleryReader, spec: SnapshotSpec, matching_snapshots: list[Snapshot]
    ) -> None:
        revision = reader.gallery.revision
        purged_revision = self._purged_revisions.get(spec)
        if not matching_snapshots or (
            purged_revision is not None
            and reader.gallery.removal_revision <= purged_revision <= revision
        ):
            return

        def read_snapshot_ids() -> Integers:
            with self._snapshots.acquire_lock():
                return np.concatenate([snapshot.read_ids() for snapshot in matching_snapshots])

        if purged_revision is None or purged_revision > revision:
            # Once per process, since the database may have changed while no process ran.
            removed_ids = reader.find_deleted_ids(read_snapshot_ids())
        else:
            removed_ids = reader.read_removed_ids(purged_revision, read_snapshot_ids)[1]
        if len(removed_ids) or purged_revision is None:
            with self._snapshots.acquire_lock():
                for snapshot in matching_snapshots:
                    snapshot.erase_records(removed_ids)
        self._purged_revisions[spec] = revision
