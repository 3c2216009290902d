"""Serializes the writes and checkpoints of one SQLite database, across threads and processes.

Before 3.51.3, SQLite can lose committed transactions if one connection starts a checkpoint while
another's commit resets the write-ahead log (https://sqlite.org/wal.html#the_wal_reset_bug).
SQLite's own write lock does not prevent that: an automatic checkpoint runs after the commit has
released it, and a TRUNCATE checkpoint that cannot get it continues as a PASSIVE one.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

_POLL_INTERVAL_SECONDS = 0.002


class WriterLockTimeoutError(sa.exc.TimeoutError):
    """Another process held the writer lock for the whole timeout."""


class WriterLock:
    def __init__(self, database_file: Path) -> None:
        self._path = Path(f"{database_file.resolve()}-lock")
        self._thread_lock = threading.Lock()  # Threads queue here, and so do not poll.
        # As with SQLite's -wal file, any user who can write the database can use the lock file.
        with suppress(OSError):
            self._path.touch(mode=0o600, exist_ok=False)
            database_status = database_file.stat()
            self._path.chmod(database_status.st_mode & 0o660)
            os.chown(self._path, database_status.st_uid, database_status.st_gid)

    @contextmanager
    def acquire(self, timeout_seconds: float) -> Iterator[None]:
        """Hold the lock. `timeout_seconds` limits the wait for other processes."""
        with self._thread_lock:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                deadline = time.monotonic() + timeout_seconds
                while not _try_lock(descriptor):
                    if time.monotonic() > deadline:
                        raise WriterLockTimeoutError(
                            f"another process held {self._path} for {timeout_seconds:g} seconds"
                        )
                    time.sleep(_POLL_INTERVAL_SECONDS)
                yield
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
                os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
