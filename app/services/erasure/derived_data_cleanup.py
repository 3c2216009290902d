"""Deletes derived data after erasures. Pending cleanups are stored, so any process can run them."""

import contextvars
import logging
import math
import threading
import time
from dataclasses import dataclass

import sqlalchemy as sa

from app.database.galleries import Gallery, lock_gallery, read_gallery_by_id
from app.database.images import delete_unused_assignments
from app.database.tables import erasures, identity_marks
from app.errors import NotFoundError
from app.services.context import Context
from app.services.erasure.job_directories import clear_job_directories
from app.services.erasure.job_redaction import (
    delete_gallery_jobs,
    flag_jobs_with_erased_images,
    redact_erased_names,
)
from app.services.erasure.refit_scheduling import schedule_refits
from app.settings import MEGABYTE

# Scrubbing reads the whole database, so above this size a request leaves it to the sweeper.
_MAX_INLINE_BYTES = 512 * MEGABYTE
# The limit for a request within `_BURST_WINDOW_FACTOR` scrub durations of the previous one.
_MAX_BURST_INLINE_BYTES, _BURST_WINDOW_FACTOR = 32 * MEGABYTE, 4
_INLINE_TIMEOUT_SECONDS = 2
# Distinguishes a scrub in progress from one that is blocked by a long read transaction.
_MIN_SCRUB_BYTES_PER_SECOND = 50 * MEGABYTE

# One cleanup covers all pending erasures, including those of threads that wait for this lock.
_cleanup_lock = threading.Lock()

log = logging.getLogger(__name__)


@dataclass
class _CleanupTiming:
    scrub_seconds: float = 0
    last_request_time: float = -math.inf

    def is_in_burst(self) -> bool:
        return time.monotonic() < self.last_request_time + _BURST_WINDOW_FACTOR * self.scrub_seconds


_timing = _CleanupTiming()


def is_cleanup_pending(context: Context, gallery: Gallery) -> bool:
    is_pending = sa.exists().where(erasures.c.gallery_id == gallery.id)
    with context.database.read() as connection:
        return bool(connection.scalar(sa.select(is_pending)))


def _read_pending_erasures(context: Context) -> dict[int, int]:
    """Return the latest pending erasure id by gallery id. A gallery's ids commit in order."""
    latest_ids = sa.select(erasures.c.gallery_id, sa.func.max(erasures.c.id)).group_by("gallery_id")
    with context.database.read() as connection:
        return dict(connection.execute(latest_ids).all())


def _clean_gallery(context: Context, gallery_id: int) -> None:
    assignment_query = sa.select(sa.exists().where(identity_marks.c.gallery_id == gallery_id))
    try:
        with context.database.read() as connection:
            gallery, has_assignments = (
                read_gallery_by_id(connection, gallery_id),
                connection.scalar(assignment_query),
            )
        context.index_synchronizer.purge_erased_images(gallery)
        if has_assignments:
            with context.database.write() as connection:
                delete_unused_assignments(connection, lock_gallery(connection, gallery))
        redact_erased_names(context.database, gallery)
    except NotFoundError:
        delete_gallery_jobs(context.database, gallery_id)


def _run_cleanup(context: Context, timeout_seconds: float | None) -> None:
    """Run pending cleanups. If `timeout_seconds` is None, skip the scrub and leave them pending."""
    if not (pending_erasures := _read_pending_erasures(context)):
        return
    for gallery_id in pending_erasures:
        _clean_gallery(context, gallery_id)
    flag_jobs_with_erased_images(context)
    directories_cleared, start_time = (
        clear_job_directories(context.database, context.settings),
        time.monotonic(),
    )
    if timeout_seconds is None or not (
        context.database.scrub_deleted_rows(timeout_seconds) and directories_cleared
    ):
        return
    _timing.scrub_seconds = time.monotonic() - start_time
    with context.database.write() as connection:
        for gallery_id, latest_id in pending_erasures.items():
            is_completed = (erasures.c.gallery_id == gallery_id) & (erasures.c.id <= latest_id)
            connection.execute(erasures.delete().where(is_completed))


def run_pending_cleanups(
    context: Context, timeout_seconds: float, lock_timeout_seconds: float = -1
) -> None:
    """Run the pending cleanups, one thread at a time.

    Args:
        timeout_seconds: the maximum wait for read transactions that block the scrub.
        lock_timeout_seconds: the maximum wait for another cleanup, or -1 for no limit.
    """
    if _cleanup_lock.acquire(timeout=lock_timeout_seconds):
        try:
            _run_cleanup(context, timeout_seconds)
        finally:
            _cleanup_lock.release()


def run_inline_cleanup(context: Context, *, ignore_size_limit: bool = False) -> None:
    """Run the cleanup inside the erasing request. Errors are logged and not raised."""
    file = context.database.file
    size = file.stat().st_size if file else 0
    try:
        if not ignore_size_limit and size > (
            _MAX_BURST_INLINE_BYTES if _timing.is_in_burst() else _MAX_INLINE_BYTES
        ):
            return
        # The cleanup covers all galleries, so it runs without the principal and audit entry.
        empty_context = contextvars.Context()
        if file:
            lock_timeout_seconds = _INLINE_TIMEOUT_SECONDS + size / _MIN_SCRUB_BYTES_PER_SECOND
            empty_context.run(
                run_pending_cleanups, context, _INLINE_TIMEOUT_SECONDS, lock_timeout_seconds
            )
        else:
            empty_context.run(_run_cleanup, context, None)
        empty_context.run(schedule_refits, context)
    except Exception:
        log.exception("The cleanup after an erasure will be retried.")
    finally:
        _timing.last_request_time = time.monotonic()
