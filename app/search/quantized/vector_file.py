"""An index's own snapshot, from which it reads the vectors that it rescores."""

import logging
import os
import weakref
from contextlib import suppress

import numpy as np

from app.search.quantized import kernels
from app.search.quantized.kernels import UInt64Array
from app.search.snapshots import (
    RECORD_HEADER_WORDS,
    Snapshot,
    SnapshotDirectory,
    SnapshotSpec,
    open_private_file,
    write_rows,
)
from models.arrays import Floats, Integers

EMPTY_STAMP, CORRUPT_STAMP = 0, 2  # Sentinel stamps. Valid stamps are odd.
_HEADER_OFFSET = 4 * RECORD_HEADER_WORDS

log = logging.getLogger(__name__)


class VectorFile:
    """A snapshot's vector records, read with `pread` so that only the page cache holds them.

    I/O errors are not raised: a missing or corrupt record is returned with a different stamp.
    """

    def __init__(self, snapshots: SnapshotDirectory, spec: SnapshotSpec) -> None:
        self._snapshots, self._spec = snapshots, spec
        self.snapshot: Snapshot | None = None
        self._vectors_descriptor = self._ids_descriptor = -1
        self.write_failed = False

    def __len__(self) -> int:
        """Return the record count, including a partially written last record."""
        if not self.snapshot:
            return 0
        record_count = -(
            -os.fstat(self._vectors_descriptor).st_size // (8 * self._spec.record_words)
        )
        return max(record_count, os.fstat(self._ids_descriptor).st_size // 8)

    @property
    def is_deleted(self) -> bool:
        return self.snapshot is not None and os.fstat(self._vectors_descriptor).st_nlink == 0

    def _open_snapshot(self, snapshot: Snapshot, descriptor: int) -> None:
        try:
            self._ids_descriptor = open_private_file(snapshot.ids_file)
        except OSError:
            os.close(descriptor)
            raise
        self.snapshot, self._vectors_descriptor = snapshot, descriptor
        for open_descriptor in (self._vectors_descriptor, self._ids_descriptor):
            weakref.finalize(self, os.close, open_descriptor)

    def open_existing(self) -> None:
        """Open an unused snapshot from an earlier process, if one exists."""
        with suppress(OSError), self._snapshots.acquire_lock():
            if snapshot_and_descriptor := self._snapshots.claim_snapshot(self._spec):
                self._open_snapshot(*snapshot_and_descriptor)

    def write(
        self, positions: Integers, ids: Integers, stamps: UInt64Array, vectors: Floats
    ) -> None:
        records = np.zeros((len(positions), self._spec.record_words), dtype=np.uint64)
        records[:, 1] = stamps
        floats = np.ascontiguousarray(vectors, dtype=np.float32)
        kernels.encode_float16(floats, records.view(np.uint16), _HEADER_OFFSET)
        records[:, 0] = kernels.compute_checksums(records)
        try:
            if not self.snapshot:
                self._open_snapshot(*self._snapshots.create_snapshot(self._spec))
            write_rows(
                self._ids_descriptor, positions, ids
            )  # Ids are written first, since erasure locates a vector by its id.
            write_rows(self._vectors_descriptor, positions, records)
            self.write_failed = False
        except OSError as error:
            if not self.write_failed:
                log.warning("An index cannot be saved, so its searches will be slower: %s", error)
            self.write_failed = True

    def read(self, positions: Integers) -> tuple[UInt64Array, Floats]:
        records = np.zeros((len(positions), self._spec.record_words), dtype=np.uint64)
        kernels.read_records(self._vectors_descriptor, positions, records)
        stamps, is_invalid = (
            records[:, 1].copy(),
            records[:, 0] != kernels.compute_checksums(records),
        )
        if is_invalid.any():
            stamps[is_invalid] = np.where(records[is_invalid].any(1), CORRUPT_STAMP, EMPTY_STAMP)
            records[is_invalid] = 0
        return stamps, kernels.decode_float16(
            records.view(np.uint16), _HEADER_OFFSET, self._spec.dimension
        )

    def zero_records(self, positions: Integers) -> None:
        if self.snapshot:
            try:
                self.snapshot.zero_records(
                    self._vectors_descriptor, self._ids_descriptor, np.sort(positions)
                )
            except OSError:
                self.delete()

    def delete(self) -> None:
        """Unlink the snapshot's files. The open descriptors remain readable."""
        if self.snapshot and not self.is_deleted:
            self.snapshot.delete()
