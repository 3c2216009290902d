"""An in-memory index and the database revision that it has been synchronized to."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from app.database.connection import Database
from app.database.galleries import Gallery
from app.observability import metrics
from app.search.exact import ExactStore
from app.search.index import Index
from app.search.labels.label_table import LabelColumns, LabelTable
from app.search.snapshots import SnapshotDirectory, SnapshotSpec
from app.search.sync.database_reader import GalleryReader
from models.arrays import Floats, Integers
lazy from app.search.quantized.index import QuantizedStore
lazy from app.search.quantized.loading import compile_kernels, compress_index, restore_snapshot
lazy from app.search.quantized.tuning import IndexTuner
lazy from app.search.quantized.vector_file import VectorFile

_REPAIR_BATCH_SIZE = 2048


class LoadAbortedError(Exception):
    """Loading was aborted by a shutdown or a cancelled model switch."""


def _compress_index(
    reader: GalleryReader, snapshots: SnapshotDirectory, spec: SnapshotSpec, index: Index
) -> QuantizedStore:
    fetch_vectors = partial(reader.read_vectors, spec.dimension)
    return compress_index(index, VectorFile(snapshots, spec), fetch_vectors, spec.dimension)


def _list_ids(index: Index, *added_ids: Integers) -> Integers:
    return np.concatenate([index.labels.ids[index.labels.live.positions], *added_ids])


class IndexReplica:
    def __init__(
        self,
        database: Database,
        snapshots: SnapshotDirectory,
        gallery: Gallery,
        compression_threshold: int,
    ) -> None:
        self._database, self._snapshots, self._compression_threshold = (
            database,
            snapshots,
            compression_threshold,
        )
        self.gallery, self.revision, self.last_used_at = gallery, -1, time.monotonic()
        self.index: Index | None = None
        self._tuner: IndexTuner | None = None
        self.update_lock = threading.Lock()

    def sync_to_revision(
        self, gallery: Gallery, should_stop: Callable[[], bool] = lambda: False
    ) -> Index:
        """Return the index, after applying every write up to at least `gallery.revision`."""
        if self.index is None or self.revision < gallery.revision:
            with self.update_lock, metrics.CATCH_UP.time():
                reader = GalleryReader(self._database, gallery)
                if self.index is None:
                    self.index = self._load_index(reader, should_stop)
                elif self.revision < gallery.revision:
                    # Later changes are read too. Applying them is idempotent.
                    self._apply_changes(
                        self.index, reader, reader.read_changed_images(self.revision), should_stop
                    )
                if self.revision < gallery.revision:
                    self.gallery, self.revision = gallery, gallery.revision
        return self.index

    def _load_index(self, reader: GalleryReader, should_stop: Callable[[], bool]) -> Index:
        spec, restored_snapshot = reader.get_snapshot_spec(), None
        if any(snapshot.spec == spec for snapshot in self._snapshots.list_snapshots()):
            restored_snapshot = restore_snapshot(reader, self._snapshots, spec)
        compress = partial(_compress_index, reader, self._snapshots, spec)
        if restored_snapshot:
            labels, store, missing_ids = restored_snapshot
            index, pages = (
                Index(labels, store, compress, self._compression_threshold),
                reader.read_by_ids(missing_ids),
            )
        else:
            index = Index(
                LabelTable(), ExactStore(spec.dimension), compress, self._compression_threshold
            )
            pages = reader.read_all_images()
        self._apply_changes(index, reader, pages, should_stop, reader.gallery.revision)
        return index

    def _lock_snapshots_if_needed(
        self, index: Index, added_count: int
    ) -> AbstractContextManager[None]:
        writes_snapshot = (
            index.compressed or len(index.labels) + added_count >= index.compression_threshold
        )
        return self._snapshots.acquire_lock() if writes_snapshot else nullcontext()

    def _apply_changes(
        self,
        index: Index,
        reader: GalleryReader,
        pages: Iterable[tuple[LabelColumns, Floats]],
        should_stop: Callable[[], bool],
        since_revision: int | None = None,
    ) -> None:
        """Apply `pages` and removals. Read removals under the snapshot lock, to keep purges."""
        since_revision = self.revision if since_revision is None else since_revision
        previous_revision, has_pages = since_revision, False
        for rows, vectors in pages:
            if should_stop():
                raise LoadAbortedError
            with self._lock_snapshots_if_needed(index, len(rows.ids)):
                latest_revision, removed_ids = reader.read_removed_ids(
                    since_revision, partial(_list_ids, index, rows.ids)
                )
                index.remove(removed_ids)
                is_present = ~np.isin(rows.ids, removed_ids)
                index.put(
                    *(
                        (rows, vectors)
                        if is_present.all()
                        else (rows.select_rows(is_present), vectors[is_present])
                    )
                )
            # The next page may have been read before these removals, so they are read again for it.
            since_revision, previous_revision, has_pages = previous_revision, latest_revision, True
        if not has_pages:
            index.remove(reader.read_removed_ids(since_revision, partial(_list_ids, index))[1])

    def _repair_snapshot(self, should_stop: Callable[[], bool]) -> None:
        """Rewrite missing or corrupt snapshot records, until a disk write fails."""
        while (index := self.index) and (store := index.compressed) and store.damaged_positions:
            with self.update_lock:
                positions = [
                    store.damaged_positions.pop()
                    for _ in range(min(len(store.damaged_positions), _REPAIR_BATCH_SIZE))
                ]
                reader = GalleryReader(self._database, self.gallery)
                pages = reader.read_by_ids(np.sort(index.labels.ids[positions]))
                self._apply_changes(index, reader, pages, should_stop)
            if store.file.write_failed:
                return

    def tune_index(self, should_stop: Callable[[], bool]) -> None:
        if not self.index or len(self.index.labels) < self._compression_threshold // 4:
            return

        compile_kernels()
        if store := self.index.compressed:
            self._repair_snapshot(should_stop)
            self._tuner = self._tuner or IndexTuner(self.index, store)
            self._tuner.tune_index(should_stop)

    def delete_snapshot(self) -> None:
        if self.index and (store := self.index.compressed):
            with self._snapshots.acquire_lock():
                store.file.delete()

    @property
    def needs_rebuild(self) -> bool:
        """Whether a compressed index is over half empty, or its files have been deleted."""
        if not (self.index and (store := self.index.compressed)):
            return False
        return store.file.is_deleted or 2 * len(self.index.labels) < self.index.labels.extent
