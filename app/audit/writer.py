"""Writes a gateway's audit entries in batches, on a background thread."""

import asyncio
import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from app.audit.entry import LOCAL, DetailValue, Entry
from app.database.audit import audit_entries, digest_identity, read_salt, store_entries
from app.database.connection import OUTAGE_ERRORS, Database
from app.settings import MEGABYTE, Settings
from models.atomic_files import write_atomically

FLUSH_INTERVAL_SECONDS = 0.2
# Mutations may use twice this limit, so that a burst of searches cannot displace them.
_MAX_PENDING_BYTES = 32 * MEGABYTE
_BATCH_SIZE = 500
_RETRY_SECONDS = 1
_SHUTDOWN_TIMEOUT_SECONDS = 3
_MAINTENANCE_INTERVAL_SECONDS = 60
_MAX_UNAUTHENTICATED_PER_INTERVAL = 600
_FLUSH_TIMEOUT_SECONDS = 2
_UNAUTHENTICATED_CATEGORY = "calls without a key"
_OVERLOAD_CATEGORY = "calls turned away"
_LOST_CATEGORY = "entries lost"
_ENTRIES = TypeAdapter(list[Entry])

log = logging.getLogger(__name__)


def _estimate_bytes(entry: Entry) -> int:
    id_lists = entry.images, entry.probes, entry.jobs, entry.asked, entry.erased_ids
    name_bytes = sum(80 + 4 * len(name) for name in entry.identities)
    return 1200 + 40 * sum(map(len, id_lists)) + name_bytes


def _classify_unauthenticated(entry: Entry) -> str | None:
    """Return an unauthenticated entry's rate limit category. Overload is a separate one."""
    if entry.status == 401 or (entry.status == 403 and entry.key in (None, LOCAL)):
        return _UNAUTHENTICATED_CATEGORY
    return _OVERLOAD_CATEGORY if entry.key is None else None


class AuditWriter:
    """Buffers and stores audit entries. It logs its own run, which a crash leaves unfinished."""

    def __init__(
        self, database: Database, settings: Settings, max_pending_bytes: int = _MAX_PENDING_BYTES
    ) -> None:
        self._database = database
        self._retention_days = settings.audit_days
        self._max_pending_bytes = max_pending_bytes
        self._spool_directory = settings.data_dir / "unwritten-audit"
        self._lock = threading.Lock()
        self._wake_event = threading.Event()
        self._is_running = False
        self._pending: list[tuple[Entry, int]] = []
        self._flush_futures: list[Future[None]] = []
        self._pending_bytes = 0
        self._is_failing = False
        self._unauthenticated_counts: Counter[str] = Counter()
        self._dropped_summaries: dict[str, Entry] = {}
        with database.read() as connection:
            self._salt = read_salt(connection)

    def add_entry(self, entry: Entry) -> None:
        # Capped, so that a large export is logged whole and displaces no other entry.
        size = min(_estimate_bytes(entry), self._max_pending_bytes // 4)
        with self._lock:
            # Unauthenticated callers must not be able to fill the disk.
            if category := _classify_unauthenticated(entry):
                self._unauthenticated_counts[category] += 1
            if (
                category
                and self._unauthenticated_counts[category] > _MAX_UNAUTHENTICATED_PER_INTERVAL
            ):
                self._count_dropped(category, 1)
            elif self._pending_bytes + size > self._max_pending_bytes * (
                2 if entry.is_mutation else 1
            ):
                self._count_dropped(_LOST_CATEGORY, 1)
            else:
                self._pending.append((entry, size))
                self._pending_bytes += size

    def _count_dropped(self, category: str, count: int) -> None:
        entry = self._dropped_summaries.setdefault(
            category, Entry("service", category, outcome="failed")
        )
        until = datetime.now(UTC).isoformat()
        entry.details = {"count": int(entry.details.get("count") or 0) + count, "until": until}

    def flush_entries(self) -> Future[None]:
        """Return a future that completes when the pending entries are stored, or storing fails."""
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()  # A caller that times out must not cancel it.
        with self._lock:
            if self._is_failing or not self._is_running:
                future.set_result(None)
            else:
                self._flush_futures.append(future)
        self._wake_event.set()
        return future

    async def wait_for_flush(self) -> None:
        """Wait for `flush_entries`, for at most `_FLUSH_TIMEOUT_SECONDS`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT_SECONDS):
                await asyncio.wrap_future(self.flush_entries())

    def _queue_summaries(self, *names: str) -> None:
        with self._lock:
            self._pending += [
                (self._dropped_summaries.pop(name), 0)
                for name in names
                if name in self._dropped_summaries
            ]

    def _store_batch(self, batch: list[tuple[Entry, int]]) -> None:
        try:
            with self._database.write() as connection:
                store_entries(connection, [entry for entry, _ in batch])
        except OUTAGE_ERRORS:
            raise
        except Exception:  # A retry would block every later entry.
            log.exception("%s audit entries could not be stored.", len(batch))
            with self._lock:
                self._count_dropped(_LOST_CATEGORY, len(batch))
        with self._lock:
            del self._pending[: len(batch)]
            self._pending_bytes -= sum(size for _, size in batch)

    def _write_pending_entries(self) -> None:
        if not self._is_failing:
            self._queue_summaries(_LOST_CATEGORY)
        with self._lock:
            futures, self._flush_futures = self._flush_futures, []
            entry_count = len(self._pending)
        try:
            for start in range(0, entry_count, _BATCH_SIZE):
                self._store_batch(self._pending[: min(_BATCH_SIZE, entry_count - start)])
            self._is_failing = False
        except OUTAGE_ERRORS as error:
            if not self._is_failing:
                log.warning("Audit entries wait for the database: %s", error)
            self._is_failing = True
        for future in futures:
            future.set_result(None)

    def _delete_old_entries(self, days: float) -> bool:
        """Delete one batch of entries older than `days`. Return True if more may remain."""
        cutoff = datetime.now(UTC) - timedelta(days=days)
        query = sa.select(audit_entries.c.id).where(audit_entries.c.at < cutoff).limit(_BATCH_SIZE)
        with self._database.read() as connection:
            ids = connection.scalars(query).all()
        if ids:
            with self._database.write() as connection:
                connection.execute(audit_entries.delete().where(audit_entries.c.id.in_(ids)))
        return len(ids) == _BATCH_SIZE

    def _run_write_loop(self) -> None:
        summary_time = time.monotonic()
        prune_time = -float(_MAINTENANCE_INTERVAL_SECONDS)
        while self._is_running:
            self._write_pending_entries()
            now = time.monotonic()
            if now > summary_time + _MAINTENANCE_INTERVAL_SECONDS and not self._is_failing:
                self._queue_summaries(_UNAUTHENTICATED_CATEGORY, _OVERLOAD_CATEGORY)
                summary_time, self._unauthenticated_counts = now, Counter()
            if self._retention_days and now > prune_time + _MAINTENANCE_INTERVAL_SECONDS:
                with suppress(sa.exc.SQLAlchemyError):
                    if not self._delete_old_entries(self._retention_days):
                        prune_time = now
            self._wake_event.wait(_RETRY_SECONDS if self._is_failing else FLUSH_INTERVAL_SECONDS)
            self._wake_event.clear()
        self._queue_summaries(*self._dropped_summaries)
        self._write_pending_entries()

    def spool_pending_entries(self) -> None:
        """Save pending entries to a file for the next start, with digests in place of names."""
        self._queue_summaries(*self._dropped_summaries)
        entries = [
            replace(
                entry,
                identities=[],
                digests=[
                    *entry.digests,
                    *(digest_identity(self._salt, name) for name in entry.identities),
                ],
                requested_gallery=None,
            )
            for entry, _ in list(self._pending)
        ]
        try:
            if entries:
                self._spool_directory.mkdir(mode=0o700, exist_ok=True)
                spool_path = self._spool_directory / f"{uuid.uuid4().hex}.json"
                with write_atomically(spool_path) as temporary_path:
                    temporary_path.write_bytes(_ENTRIES.dump_json(entries))
                self._pending = []
        except OSError as error:
            log.error("%s audit entries are lost: %s", len(entries), error)

    def _store_spooled_entries(self) -> None:
        if not self._spool_directory.exists():
            return
        with FileLock(self._spool_directory / "lock"):
            for file in self._spool_directory.glob("*.json"):
                try:
                    entries = _ENTRIES.validate_json(file.read_bytes())
                except ValidationError:
                    entries = [Entry("service", _LOST_CATEGORY, outcome="failed")]
                with self._database.write() as connection:
                    store_entries(connection, entries)
                file.unlink()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        with suppress(*OUTAGE_ERRORS):  # The files remain for the next start.
            self._store_spooled_entries()
        run_entry = Entry("service", "reid serve", LOCAL, begun=True)
        self.add_entry(run_entry)
        self._is_running = True
        thread = threading.Thread(target=self._run_write_loop, daemon=True)
        thread.start()
        try:
            yield
        finally:
            details: dict[str, DetailValue] = {"until": datetime.now(UTC).isoformat()}
            with self._lock:
                self._pending.append((replace(run_entry, outcome="ok", details=details), 0))
            self._is_running = False
            self._wake_event.set()
            thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
            self.spool_pending_entries()
