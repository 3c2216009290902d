"""The snapshot files of large indexes, and the erasure of records from any process's snapshot.

A snapshot is two files that are changed in place. `NAME.ids` has an image id for each position,
or 0. `NAME.vectors` has a record for each: a checksum, the image's stamp, and its vector in half
precision. Neither contains names, labels or statistics of several images.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from models.arrays import Integers

RECORD_HEADER_WORDS = 2
_NAME = re.compile(r"(\d+)-([0-9a-f]+)-(\d+)-\d+")


def open_private_file(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def write_rows(descriptor: int, positions: Integers, rows: np.ndarray) -> None:
    """Write `rows` at `positions`, with one call per contiguous run."""
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1).tolist()
    for start, end in zip(starts, [*starts[1:], len(positions)], strict=False):
        data, offset = rows[start:end].tobytes(), int(positions[start]) * rows[0].nbytes
        while data:
            written_bytes = os.pwrite(descriptor, data, offset)
            data, offset = data[written_bytes:], offset + written_bytes


@dataclass(frozen=True)
class SnapshotSpec:
    """Identifies a snapshot's contents. `key` depends on the model, switch, database and format."""

    gallery_id: int
    key: str
    dimension: int

    @property
    def record_words(self) -> int:
        return RECORD_HEADER_WORDS + -(-self.dimension // 4)


@dataclass(frozen=True)
class Snapshot:
    spec: SnapshotSpec
    stem: Path

    @property
    def ids_file(self) -> Path:
        return self.stem.with_suffix(".ids")

    @property
    def vectors_file(self) -> Path:
        return self.stem.with_suffix(".vectors")

    def read_ids(self) -> Integers:
        try:
            return np.fromfile(self.ids_file, dtype=np.int64)
        except FileNotFoundError:
            return np.zeros(0, dtype=np.int64)

    def delete(self) -> None:
        self.vectors_file.unlink(missing_ok=True)
        self.ids_file.unlink(missing_ok=True)

    def erase_records(self, ids: Integers) -> None:
        """Zero the records of `ids`. Delete the whole snapshot if that cannot be guaranteed."""
        with suppress(OSError), self.vectors_file.open("r+b") as vectors:
            stored_ids, size = self.read_ids(), os.fstat(vectors.fileno()).st_size
            if size <= 8 * self.spec.record_words * len(stored_ids):
                with self.ids_file.open("r+b") as ids_file:
                    self.zero_records(
                        vectors.fileno(), ids_file.fileno(), np.isin(stored_ids, ids).nonzero()[0]
                    )
                return
        self.delete()

    def zero_records(
        self, vectors_descriptor: int, ids_descriptor: int, positions: Integers
    ) -> None:
        """Zero the vectors before the ids, so that erasure can find a vector after a crash."""
        for descriptor, words in (
            (vectors_descriptor, self.spec.record_words),
            (ids_descriptor, 1),
        ):
            stored_positions = positions[positions * 8 * words < os.fstat(descriptor).st_size]
            zeros = np.zeros((min(len(stored_positions), 4096), words), dtype=np.uint64)
            for start in range(0, len(stored_positions), 4096):
                write_rows(descriptor, stored_positions[start : start + 4096], zeros)


class SnapshotDirectory:
    """The `indexes` directory. Gateways that share it each have their own snapshot."""

    def __init__(self, data_dir: Path) -> None:
        self._directory, self._lock_file = data_dir / "indexes", data_dir / "indexes.lock"
        with suppress(OSError):  # Created early, as the disk may be full later.
            self._lock_file.touch(0o600)

    def list_snapshots(self) -> list[Snapshot]:
        stems = sorted({path.with_suffix("") for path in self._directory.glob("*.*")})
        return [
            Snapshot(SnapshotSpec(int(name[1]), name[2], int(name[3])), stem)
            for stem in stems
            if (name := _NAME.fullmatch(stem.name))
        ]

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the inter-process lock that guards snapshot writes and erasure."""
        descriptor = open_private_file(self._lock_file)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def claim_snapshot(self, spec: SnapshotSpec) -> tuple[Snapshot, int] | None:
        """Lock an unused snapshot. Return it and the descriptor that holds the lock, or None."""
        for snapshot in self.list_snapshots():
            with suppress(OSError):
                if snapshot.spec == spec:
                    return snapshot, _open_locked_file(snapshot)
        return None

    def create_snapshot(self, spec: SnapshotSpec) -> tuple[Snapshot, int]:
        """Create a snapshot, and return it like `claim_snapshot`. The caller holds the lock."""
        self._directory.mkdir(mode=0o700, exist_ok=True)
        existing_snapshots, name = (
            self.list_snapshots(),
            f"{spec.gallery_id}-{spec.key}-{spec.dimension}",
        )
        candidates = (Snapshot(spec, self._directory / f"{name}-{number}") for number in count())
        snapshot = next(
            candidate for candidate in candidates if candidate not in existing_snapshots
        )
        return snapshot, _open_locked_file(snapshot)


def _open_locked_file(snapshot: Snapshot) -> int:
    descriptor = open_private_file(snapshot.vectors_file)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
