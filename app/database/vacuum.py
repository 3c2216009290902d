"""Removes the residue of deleted rows from the database's files.

SQLite's `secure_delete` zeroes a row in place. But the write-ahead log (WAL) has older versions of
its page, and a rebalanced page keeps copies of the rows that moved out of it, between its cell
pointers and its cells. VACUUM would drop those by writing the whole database twice while every
writer waits, so they are zeroed in place instead. No part of SQLite reads that "unallocated
region" (https://www.sqlite.org/fileformat2.html, section 1.6).
"""

import functools
import logging
import os
import sqlite3
import struct
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from app.database import console  # noqa: F401  Adds `upload_digests` to `schema` in a worker.
from app.database.tables import schema
from app.database.writer_lock import WriterLock, WriterLockTimeoutError

# The length of a b-tree page's header, by its first byte.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
# Overflow and freelist pages begin with a page number, whose first byte is under 2 below this.
_MAX_PAGE_COUNT = 2**25
_LOCK_BYTE_OFFSET = 2**30
_RESERVED_BYTES_OFFSET = 20
_BYTES_PER_TRANSACTION = 2**26
_BYTES_PER_READ = 2**20
_POLL_INTERVAL_SECONDS = 0.02
_MIN_BUSY_TIMEOUT_SECONDS = 0.1
# The PostgreSQL functions that emit the vacuum permission warning, which has no SQLSTATE.
_PERMISSION_CHECKS = ("vacuum_is_relation_owner", "vacuum_is_permitted_for_relation")

log = logging.getLogger(__name__)


class _BusyError(Exception):
    """Other connections kept the WAL in use until the deadline."""


@dataclass(frozen=True)
class _PageLayout:
    page_size: int
    page_count: int
    usable_size: int
    has_pointer_maps: bool

    def is_pointer_map(self, page_number: int) -> bool:
        """Pointer maps, which `auto_vacuum` adds, can begin like b-tree pages (section 1.8)."""
        if not self.has_pointer_maps:
            return False
        map_page_number = page_number - (page_number - 2) % (self.usable_size // 5 + 1)
        if map_page_number == _LOCK_BYTE_OFFSET // self.page_size + 1:
            map_page_number += 1
        return page_number == map_page_number


@functools.cache
def _open_descriptor(file: Path, inode: int) -> int:
    """Open `file` once and never close it, which would release this process's POSIX locks."""
    return os.open(file, os.O_RDWR)


def _zero_unallocated_regions(descriptor: int, file_offset: int, layout: _PageLayout) -> bool:
    """Zero the unallocated regions of one read's pages. Return True if any was not yet zero."""
    page_size = layout.page_size
    data, zeros = os.pread(descriptor, _BYTES_PER_READ, file_offset), memoryview(bytes(page_size))
    is_modified = False
    for page_offset in range(0, len(data), page_size):
        header_size = _HEADER_BYTES.get(data[page_offset])
        if header_size and not layout.is_pointer_map((file_offset + page_offset) // page_size + 1):
            cell_count, content_offset = struct.unpack_from(">HH", data, page_offset + 3)
            start, end = header_size + 2 * cell_count, content_offset or 2**16
            region = zeros[start:end]
            if start < end <= page_size and not data.startswith(region, page_offset + start):
                os.pwrite(descriptor, region, file_offset + page_offset + start)
                is_modified = True
    return is_modified


def _run_pragma(connection: sqlite3.Connection, pragma: str) -> tuple[int, ...]:
    return tuple(connection.execute(f"PRAGMA {pragma}").fetchone() or ())


def _wait_for_readers(
    connection: sqlite3.Connection, writer_lock: WriterLock, deadline: float
) -> None:
    """Wait until read transactions older than the last commit end, sleeping without the lock."""
    target_frame_count = -1
    while True:
        with writer_lock.acquire(deadline - time.monotonic()):
            is_busy, frame_count, copied_count = _run_pragma(connection, "wal_checkpoint(PASSIVE)")
        if target_frame_count < 0:
            target_frame_count = frame_count
        if not is_busy and copied_count >= min(target_frame_count, frame_count):
            return
        if time.monotonic() > deadline:
            raise _BusyError
        time.sleep(_POLL_INTERVAL_SECONDS)


@contextmanager
def _lock_with_empty_wal(
    file: Path, writer_lock: WriterLock, timeout_seconds: float
) -> Iterator[sqlite3.Connection]:
    """Hold a write transaction during which the WAL is empty, so nothing else writes `file`."""
    wal_file, deadline = Path(f"{file}-wal"), time.monotonic() + timeout_seconds
    busy_timeout = _MIN_BUSY_TIMEOUT_SECONDS
    # A new connection has no cached page that it could write back.
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        while True:
            _wait_for_readers(connection, writer_lock, deadline)
            _run_pragma(connection, f"busy_timeout = {round(1000 * busy_timeout)}")
            with writer_lock.acquire(deadline - time.monotonic()):
                is_busy = _run_pragma(connection, "wal_checkpoint(TRUNCATE)")[0]
                if not is_busy and _try_begin_write(connection):
                    with connection:
                        if not wal_file.stat().st_size:
                            yield connection
                            return
            if time.monotonic() > deadline:
                raise _BusyError
            time.sleep(_POLL_INTERVAL_SECONDS)
            max_busy_timeout = max(timeout_seconds / 2, _MIN_BUSY_TIMEOUT_SECONDS)
            busy_timeout = min(2 * busy_timeout, max_busy_timeout)


def _try_begin_write(connection: sqlite3.Connection) -> bool:
    try:
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
    return connection.in_transaction


def _read_layout(connection: sqlite3.Connection, descriptor: int) -> _PageLayout:
    [page_size], [page_count], [auto_vacuum] = (
        _run_pragma(connection, name) for name in ("page_size", "page_count", "auto_vacuum")
    )
    [reserved_bytes] = os.pread(descriptor, 1, _RESERVED_BYTES_OFFSET)
    return _PageLayout(page_size, page_count, page_size - reserved_bytes, bool(auto_vacuum))


def _scrub_range(
    connection: sqlite3.Connection, descriptor: int, start: int, layout: _PageLayout
) -> None:
    """Scrub up to `_BYTES_PER_TRANSACTION` bytes, from the file offset `start`."""
    end = min(start + _BYTES_PER_TRANSACTION, layout.page_count * layout.page_size)
    offsets = range(start, end, _BYTES_PER_READ)
    if sum(_zero_unallocated_regions(descriptor, offset, layout) for offset in offsets):
        os.fsync(descriptor)
        # Any write makes the other connections drop their cached pages.
        [user_version] = _run_pragma(connection, "user_version")
        _run_pragma(connection, f"user_version = {user_version}")


def scrub_sqlite(file: Path, writer_lock: WriterLock, timeout_seconds: float) -> bool:
    """Scrub `file` in short transactions. Return True only if all of it was scrubbed.

    `timeout_seconds` limits each wait for other connections.
    """
    file = file.resolve()
    descriptor, start = _open_descriptor(file, file.stat().st_ino), 0
    try:
        while True:
            with _lock_with_empty_wal(file, writer_lock, timeout_seconds) as connection:
                layout = _read_layout(connection, descriptor)
                if layout.page_count >= _MAX_PAGE_COUNT:
                    log.warning(
                        "Cleanup stays pending: %s has %d pages, and scrubbing supports under %d.",
                        *(file, layout.page_count, _MAX_PAGE_COUNT),
                    )
                    return False
                _scrub_range(connection, descriptor, start, layout)
            start += _BYTES_PER_TRANSACTION
            if start >= file.stat().st_size:
                return True
            time.sleep(_POLL_INTERVAL_SECONDS)
    except _BusyError, WriterLockTimeoutError:
        return False


def vacuum_postgresql(engine: sa.Engine) -> bool:
    """Free dead rows, and refresh the planner statistics, which contain common values.

    Return False if PostgreSQL skipped a table, because it is locked or belongs to another role.
    """
    options = "ANALYZE, INDEX_CLEANUP ON, TRUNCATE OFF, SKIP_LOCKED"
    skip_messages: list[str] = []

    def record_skip(notice: Any) -> None:
        is_locked = notice.sqlstate == "55P03"
        if is_locked or notice.source_function in _PERMISSION_CHECKS:
            skip_messages.append(notice.message_primary)

    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        driver_connection: Any = connection.connection.driver_connection
        driver_connection.add_notice_handler(record_skip)
        try:
            connection.exec_driver_sql(f"VACUUM ({options}) {', '.join(schema.tables)}")
        finally:
            driver_connection.remove_notice_handler(record_skip)
    if skip_messages:
        log.info("Cleanup stays pending: %s", skip_messages[0])
    return not skip_messages
