"""Synchronizes each gallery's index with the database, and purges erased images from snapshots."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from app.database.connection import OUTAGE_ERRORS, Database
from app.database.galleries import Gallery, read_gallery_by_id
from app.database.tables import galleries
from app.errors import NotFoundError
from app.runtime.periodic import PeriodicTask, run_periodic_tasks
from app.search.index import COMPRESSION_THRESHOLD, Index
from app.search.snapshots import SnapshotDirectory
from app.search.sync.database_reader import GalleryReader
from app.search.sync.preloading import send_heartbeats
from app.search.sync.replica import IndexReplica, LoadAbortedError
from app.search.sync.revisions import ANNOUNCED_SWITCH, ReplicaKey, RevisionReader, get_replica_key
from app.search.sync.snapshot_erasure import SnapshotPurger

_POLL_INTERVAL_SECONDS = 0.5
_MAX_LOAD_ATTEMPTS = 3
_MIN_IDLE_SECONDS = 60
# From this image count, a model switch waits for gateways to load the index and to calibrate.
_MIN_PRELOAD_IMAGES = 2000

log = logging.getLogger(__name__)


@contextmanager
def _suppress_task_errors() -> Iterator[None]:
    """Suppress expected errors and log the others. The task is retried at the next poll."""
    try:
        with suppress(NotFoundError, LoadAbortedError, *OUTAGE_ERRORS):
            yield
    except Exception:
        log.exception("Index maintenance failed and will be retried.")


class IndexSynchronizer:
    """Manages index replicas, compressed from `compression_threshold` vectors.

    Attributes:
        on_preload: called with a gallery's next state once its index is loaded. The switch waits.
    """

    def __init__(
        self,
        database: Database,
        data_dir: Path,
        compression_threshold: int = COMPRESSION_THRESHOLD,
        max_bytes: float = math.inf,
    ) -> None:
        self._database, self._compression_threshold = database, compression_threshold
        self._snapshots = SnapshotDirectory(data_dir)
        self._purger = SnapshotPurger(database, self._snapshots)
        self._lock = threading.Lock()
        self._replicas: dict[ReplicaKey, IndexReplica] = {}
        self._revisions, self._max_bytes = RevisionReader(database), max_bytes
        self._polled_revisions: Mapping[ReplicaKey, int] = {}
        # Only a search loads these again.
        self._evicted_keys: set[ReplicaKey] = set()
        self._stopping = threading.Event()
        self.on_preload: Callable[[Gallery], None] = lambda gallery: None

    def get_index(self, gallery: Gallery) -> Index:
        """Return the index of `gallery.model`, synchronized to at least `gallery.revision`."""
        replica = self._get_or_create_replica(gallery)
        replica.last_used_at = time.monotonic()
        return replica.sync_to_revision(gallery)

    def find_compressed_index(self, gallery: Gallery) -> Index | None:
        """Return the synchronized index of `gallery`, if it is compressed and already loaded."""
        replica = self._copy_replicas().get(get_replica_key(gallery))
        if replica and replica.index and replica.index.compressed:
            return replica.sync_to_revision(gallery)
        return None

    def purge_erased_images(self, gallery: Gallery) -> None:
        """Delete all data of the images removed from `gallery` from the data directory."""
        self._purger.purge_snapshots(gallery.id)
        for state in gallery.indexed_states:
            replica = self._copy_replicas().get(get_replica_key(state))
            if replica and replica.index and not replica.update_lock.locked():
                replica.sync_to_revision(state)

    def is_large(self, gallery: Gallery) -> bool:
        return GalleryReader(self._database, gallery).has_min_image_count(
            min(self._compression_threshold, _MIN_PRELOAD_IMAGES)
        )

    def drop_gallery(self, gallery: Gallery) -> None:
        """Drop the replicas and snapshots of an erased `gallery`."""
        with self._lock:
            self._replicas = {
                key: replica for key, replica in self._replicas.items() if key[0] != gallery.id
            }
        self._purger.purge_snapshots(gallery.id)

    def get_index_sizes(self) -> list[int]:
        """Return the vector count of each in-memory index."""
        return [
            len(index.labels)
            for replica in self._copy_replicas().values()
            if (index := replica.index)
        ]

    def get_replication_lag(self) -> int:
        """Return the number of revisions that the in-memory indexes have not applied."""
        replicas, revisions = self._copy_replicas(), self._revisions.read_revisions()
        loaded_replicas = (
            (key, replica)
            for key, replica in replicas.items()
            if replica.index and key in revisions
        )
        return sum(max(0, revisions[key] - replica.revision) for key, replica in loaded_replicas)

    @contextmanager
    def run_maintenance(self) -> Iterator[None]:
        """Run each maintenance task in its own thread until the context exits."""
        self._stopping.clear()
        tasks = [
            PeriodicTask(
                _suppress_task_errors()(task),
                _POLL_INTERVAL_SECONDS,
                self._stopping,
                run_immediately=True,
            )
            for task in (
                self.sync_replicas,
                self.preload_indexes,
                self.prune_replicas,
                self.evict_replicas,
                self.tune_indexes,
            )
        ]
        with run_periodic_tasks(tasks):
            yield

    def prune_replicas(self) -> None:
        """Drop replicas made obsolete by an erasure, a model switch or a database restore."""
        replicas = {
            key: (replica, replica.revision) for key, replica in self._copy_replicas().items()
        }
        # Read second, so that a concurrently created gallery is not treated as erased.
        revisions = self._revisions.read_revisions()
        for key, (replica, revision) in replicas.items():
            # A search that read its gallery just before a switch still needs the old index.
            is_obsolete = (
                key not in revisions
                and time.monotonic() - replica.last_used_at > _POLL_INTERVAL_SECONDS
            )
            if (is_obsolete and not replica.update_lock.locked()) or revisions.get(
                key, revision
            ) < revision:
                self._replace_replica(key, replica, None)
        loading_gallery_ids = {
            key[0]
            for key, (replica, _) in replicas.items()
            if replica.update_lock.locked() and not replica.index
        }
        for gallery_id in {
            snapshot.spec.gallery_id for snapshot in self._snapshots.list_snapshots()
        } - loading_gallery_ids:
            with _suppress_task_errors():
                self._purger.purge_snapshots(gallery_id)

    def evict_replicas(self, min_idle_seconds: float = _MIN_IDLE_SECONDS) -> None:
        """Drop the least recently searched indexes until the others fit `max_bytes`."""
        replicas = sorted(self._copy_replicas().items(), key=lambda item: item[1].last_used_at)
        for key, replica in replicas:
            if time.monotonic() - replica.last_used_at < min_idle_seconds or not self.is_full():
                return
            if not replica.update_lock.locked() and replica.index:
                self._evicted_keys.add(key)
                self._replace_replica(key, replica, None)

    def is_full(self) -> bool:
        indexes = (replica.index for replica in self._copy_replicas().values())
        return sum(index.byte_count for index in indexes if index) > self._max_bytes

    def sync_replicas(self) -> None:
        """Load and synchronize the indexes of large galleries before a search needs them."""
        replicas, previous_revisions = self._copy_replicas(), self._polled_revisions
        self._polled_revisions = revisions = self._revisions.read_revisions()
        snapshot_gallery_ids = {
            snapshot.spec.gallery_id for snapshot in self._snapshots.list_snapshots()
        }
        may_be_modified = bool(previous_revisions) and previous_revisions is not revisions
        for key, revision in revisions.items():
            has_snapshot = key[0] in snapshot_gallery_ids
            if has_snapshot or (may_be_modified and previous_revisions.get(key) != revision):
                with _suppress_task_errors():
                    self._sync_replica(key, replicas.get(key), revision, has_snapshot)

    def _sync_replica(
        self, key: ReplicaKey, replica: IndexReplica | None, revision: int, has_snapshot: bool
    ) -> None:
        if replica and (replica.revision >= revision or replica.update_lock.locked()):
            return
        if not replica and (key in self._evicted_keys or self.is_full()):
            return
        if not (has_snapshot or self._should_preload(key[0])):
            return
        gallery = self._read_gallery(key[0])
        next_state = gallery.indexed_states[-1]
        if key == get_replica_key(gallery):
            self._get_or_create_replica(gallery).sync_to_revision(gallery, self._stopping.is_set)
        elif replica and replica.index and key == get_replica_key(next_state):
            replica.sync_to_revision(next_state, self._stopping.is_set)

    def preload_indexes(self) -> list[threading.Thread]:
        """Start and return a loader thread for the index of each announced model switch."""
        query = galleries.select().where(ANNOUNCED_SWITCH.is_not(None))
        with self._database.read() as connection:
            upcoming_states = [Gallery(*row).next_state for row in connection.execute(query)]
        replicas = self._copy_replicas()
        new_replicas = [
            self._get_or_create_replica(state)
            for state in upcoming_states
            if state and get_replica_key(state) not in replicas
        ]
        threads = [
            threading.Thread(target=self._preload_replica, args=(replica,), daemon=True)
            for replica in new_replicas
        ]
        for thread in threads:
            thread.start()
        return threads

    def _preload_replica(self, replica: IndexReplica) -> None:
        gallery = replica.gallery
        with _suppress_task_errors(), send_heartbeats(self._database, gallery) as is_cancelled:
            for _ in range(_MAX_LOAD_ATTEMPTS):
                with suppress(*OUTAGE_ERRORS):
                    replica.sync_to_revision(
                        gallery, lambda: self._stopping.is_set() or is_cancelled()
                    )
                    self.on_preload(gallery)
                    return
                self._stopping.wait(_POLL_INTERVAL_SECONDS)
            log.warning("Database unavailable: the index will be loaded after the model switch.")

    def tune_indexes(self) -> None:
        """Repair, retrain and rebuild compressed indexes, concurrently with searches."""
        for key, replica in self._copy_replicas().items():
            with _suppress_task_errors():
                if not replica.needs_rebuild:
                    replica.tune_index(self._stopping.is_set)
                elif get_replica_key(gallery := self._read_gallery(key[0])) == key:
                    new_replica = IndexReplica(
                        self._database, self._snapshots, gallery, self._compression_threshold
                    )
                    new_replica.sync_to_revision(gallery, self._stopping.is_set)
                    self._replace_replica(key, replica, new_replica)
                    replica.delete_snapshot()

    def _read_gallery(self, gallery_id: int) -> Gallery:
        with self._database.read() as connection:
            return read_gallery_by_id(connection, gallery_id)

    def _should_preload(self, gallery_id: int) -> bool:
        return GalleryReader(self._database, self._read_gallery(gallery_id)).has_min_image_count(
            self._compression_threshold // 4
        )

    def _copy_replicas(self) -> dict[ReplicaKey, IndexReplica]:
        with self._lock:
            return dict(self._replicas)

    def _get_or_create_replica(self, gallery: Gallery) -> IndexReplica:
        with self._lock:
            if (key := get_replica_key(gallery)) not in self._replicas:
                new_replica = IndexReplica(
                    self._database, self._snapshots, gallery, self._compression_threshold
                )
                self._replicas[key] = new_replica
            return self._replicas[key]

    def _replace_replica(
        self, key: ReplicaKey, old_replica: IndexReplica, new_replica: IndexReplica | None
    ) -> None:
        with self._lock:
            if self._replicas.get(key) is old_replica:
                del self._replicas[key]
                if new_replica:
                    self._replicas[key] = new_replica
