"""Erases expired images and completes pending cleanups. Every replica runs a sweeper."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.removal_log import RemovalLogTrimmer
from app.database.tables import galleries, images, models
from app.errors import NotFoundError
from app.runtime.periodic import PeriodicTask, run_periodic_tasks
from app.services.context import Context
from app.services.erasure.batch_deletion import remove_expired_images
from app.services.erasure.derived_data_cleanup import run_pending_cleanups
from app.services.erasure.job_directories import clear_job_directories
from app.services.erasure.refit_scheduling import schedule_refits
from app.services.erasure.video_uploads import VideoUploads
from app.services.galleries.bulk_recovery import finish_abandoned_operations
from app.services.matching.calibration import calibrate_gallery
from app.services.matching.precomputation import CalibrationPrecomputer, precompute_calibrations
from app.services.models.file_collector import ModelFileCollector
from app.services.people.identification import fit_gallery_similarity
from app.services.review.comparisons import activate_proven_models

_INTERVAL_SECONDS = 1
# A task waits this many times its duration, so that constant erasure leaves time for requests.
_BACKOFF_FACTOR = 4
# An answer is checked in its own request, so only new labels wait for the sweeper.
_COMPARISON_BACKOFF_FACTOR = 100
_CALIBRATION_BACKOFF_FACTOR = 30
_CLEANUP_TIMEOUT_SECONDS = 4
# A running gateway applies a removal within seconds.
_REMOVAL_LOG_INTERVAL_SECONDS = 600
_SECONDS_PER_DAY = 86_400
_RETENTION_COLUMNS = {
    "gallery": galleries.c.retention_days,
    "probe": galleries.c.probe_retention_days,
}
# It changes whenever a gallery is created, is erased or loses an image.
_REMOVAL_CHECKSUM = sa.select(
    sa.func.count(), sa.func.max(galleries.c.id), sa.func.sum(galleries.c.removal_revision)
)

log = logging.getLogger(__name__)


def _find_overdue_galleries(connection: sa.Connection) -> list[Gallery]:
    """Return the galleries with an image that is past its retention, on hold or not."""
    now = time.time()
    conditions = (
        sa.extract("epoch", _select_oldest_time(role)) + _SECONDS_PER_DAY * days <= now
        for role, days in _RETENTION_COLUMNS.items()
    )
    has_retention = sa.func.coalesce(*_RETENTION_COLUMNS.values()).is_not(None)
    query = galleries.select().where(has_retention, sa.or_(*conditions))
    return [Gallery(*row) for row in connection.execute(query)]


def _select_oldest_time(role: str) -> sa.ScalarSelect[datetime]:
    condition = (images.c.gallery_id == galleries.c.id) & (images.c.role == role)
    return sa.select(sa.func.min(images.c.received_at)).where(condition).scalar_subquery()


class _Sweeper:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.precomputer = CalibrationPrecomputer(context)
        self._purged_revisions: dict[int, int] = {}
        self._purged_checksum: object = None
        self._last_checked_state: object = None
        self._recalibrated_checksum: object = None

    def _list_galleries(self, condition: sa.ColumnElement[bool]) -> list[Gallery]:
        with self._context.database.read() as connection:
            rows = connection.execute(galleries.select().where(condition))
            return [Gallery(*row) for row in rows]

    def _read_removal_checksum(self) -> object:
        with self._context.database.read() as connection:
            return connection.execute(_REMOVAL_CHECKSUM).one()

    def remove_expired_images(self) -> None:
        with self._context.database.read() as connection:
            overdue_galleries = _find_overdue_galleries(connection)
        for gallery in overdue_galleries:
            with suppress(NotFoundError):
                remove_expired_images(self._context, gallery)

    def purge_caches(self) -> None:
        """Purge this replica's indexes and job files of images that any replica erased."""
        checksum = self._read_removal_checksum()
        if checksum != self._purged_checksum:
            galleries_with_removals = self._list_galleries(galleries.c.removal_revision > 0)
            for gallery in galleries_with_removals:
                if self._purged_revisions.get(gallery.id) != gallery.removal_revision:
                    self._context.index_synchronizer.purge_erased_images(gallery)
            self._purged_revisions = {
                gallery.id: gallery.removal_revision for gallery in galleries_with_removals
            }
            self._purged_checksum = checksum
        clear_job_directories(self._context.database, self._context.settings)

    def purge_calibrations(self) -> None:
        """Refit this replica's site statistics and calibrations without the erased images."""
        checksum = self._read_removal_checksum()
        if checksum != self._recalibrated_checksum:
            galleries_by_id = {gallery.id: gallery for gallery in self._list_galleries(sa.true())}
            self._context.calibrations.purge_stale_values(
                galleries_by_id,
                partial(calibrate_gallery, self._context),
                self.precomputer.gallery_ids,
            )
            self._context.similarities.purge_stale_values(
                galleries_by_id, partial(fit_gallery_similarity, self._context)
            )
            self._recalibrated_checksum = checksum

    def replace_models(self) -> None:
        """Replace withdrawn models. Skip the check if no gallery or model has changed."""
        with self._context.database.read() as connection:
            state = (
                connection.execute(_REMOVAL_CHECKSUM).one(),
                connection.execute(sa.select(*models.c["name", "removed"])).all(),
            )
        if state != self._last_checked_state and not schedule_refits(self._context):
            self._last_checked_state = state


def _log_failures(task: Callable[[], object]) -> Callable[[], None]:
    """Wrap `task` to log its exceptions. Consecutive ones of one type are logged once."""
    last_error_type: type[Exception] | None = None

    def run_task() -> None:
        nonlocal last_error_type
        try:
            task()
            last_error_type = None
        except Exception as error:
            if type(error) is not last_error_type:
                log.warning("The sweeper will retry: %s", getattr(error, "orig", error))
            last_error_type = type(error)

    return run_task


@contextmanager
def run_sweeper(context: Context) -> Iterator[None]:
    """Run each task in its own thread, so that slow storage or a long read blocks no other."""
    sweeper, stop_event = _Sweeper(context), threading.Event()
    context.index_synchronizer.on_preload = partial(precompute_calibrations, context)
    storage = context.registry.store.storage
    tasks: list[tuple[Callable[[], object], float]] = [
        (sweeper.remove_expired_images, 0),
        (lambda: finish_abandoned_operations(context), 0),
        (sweeper.purge_caches, _BACKOFF_FACTOR),
        (lambda: run_pending_cleanups(context, _CLEANUP_TIMEOUT_SECONDS), _BACKOFF_FACTOR),
        (lambda: activate_proven_models(context), _COMPARISON_BACKOFF_FACTOR),
        (VideoUploads(context.database, context.settings, storage).collect_files, _BACKOFF_FACTOR),
        (sweeper.precomputer.precompute_changed, _BACKOFF_FACTOR),
        (sweeper.purge_calibrations, _CALIBRATION_BACKOFF_FACTOR),
        (sweeper.replace_models, _BACKOFF_FACTOR),
        (
            ModelFileCollector(context.database, context.registry.store).collect_files,
            _BACKOFF_FACTOR,
        ),
    ]
    periodic_tasks = [
        PeriodicTask(
            _log_failures(task),
            _INTERVAL_SECONDS,
            stop_event,
            run_immediately=True,
            backoff_factor=backoff_factor,
        )
        for task, backoff_factor in tasks
    ]
    trim_log = _log_failures(RemovalLogTrimmer(context.database).trim_log)
    periodic_tasks.append(
        PeriodicTask(trim_log, _REMOVAL_LOG_INTERVAL_SECONDS, stop_event, run_immediately=True)
    )
    with run_periodic_tasks(periodic_tasks):
        yield
