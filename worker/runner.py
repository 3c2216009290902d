"""Runs jobs, for both the local worker and the Celery worker.

Each attempt runs in a child process, which frees its memory on exit, can be killed immediately, and
cannot delay the heartbeat that this module sends.
"""

import logging
import os
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from app.database.connection import OUTAGE_ERRORS, Database
from app.database.embedding_ranges import AssistantLease, find_job_to_assist
from app.database.gpu_workers import register_gpu_worker
from app.database.jobs import Lease, ProcessLease, claim_job, is_lease_expired, release_jobs
from app.queue.broker import announce_queued_jobs
from app.registry.model_store import ModelStore
from app.registry.storage import Storage, StorageError
from app.runtime.periodic import PeriodicTask
from app.runtime.processes import build_module_command, spawn_process
from app.services.erasure.job_directories import clear_job_directories
from app.services.erasure.video_uploads import VideoUploads
from app.services.models.file_collector import ModelFileCollector
from app.settings import Settings
from worker.checkpoint_files import CheckpointFileCollector

POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


@contextmanager
def suppress_outages() -> Iterator[None]:
    try:
        yield
    except (*OUTAGE_ERRORS, sa.exc.DBAPIError, OSError, StorageError) as error:
        log.warning("The worker will retry: %s", getattr(error, "orig", error))
        time.sleep(1)


def _describe_exit_status(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed, possibly out of memory (a lower max_images needs less)"
    if status == os.EX_TEMPFAIL:
        return "the database was unavailable, or its disk was full"
    return f"its process exited with status {status}"


class JobRunner:
    """Claims and supervises jobs. Setting `stop_event` kills and requeues the running ones."""

    def __init__(self, settings: Settings, *, has_gpu: bool = False) -> None:
        self.database = Database(settings)
        self.database.migrate_schema()
        self.stop_event = threading.Event()
        self._settings = settings
        url = settings.storage_url
        self._checkpoint_collector = (
            CheckpointFileCollector(Storage(url), self.database) if url else None
        )
        self._gpu_worker_id, self._next_registration = uuid.uuid4().hex if has_gpu else None, 0.0
        self._running_leases: set[Lease] = set()
        self._failed_assists: set[Lease] = set()
        self._register_gpu()

    def _register_gpu(self) -> None:
        lease_seconds = self._settings.job_lease_seconds
        if self._gpu_worker_id and time.monotonic() >= self._next_registration:
            with self.database.write() as connection:
                register_gpu_worker(connection, self._gpu_worker_id, lease_seconds)
            self._next_registration = time.monotonic() + lease_seconds / 5

    def run_job(self, job_id: int) -> None:
        """Claim job `job_id` and run it to completion. Do nothing unless it is queued."""
        if self.stop_event.is_set():
            return
        with self.database.write() as connection:
            lease = claim_job(connection, job_id, self._settings.job_lease_seconds)
        if lease is None:
            return
        if self._checkpoint_collector:
            self._checkpoint_collector.track_job(job_id)
        log.info("Running job %s.", job_id)
        self._running_leases.add(lease)
        try:
            status = self._run_process(lease, "worker.execute", job_id, lease.attempt)
        finally:
            self._running_leases.remove(lease)
        with self.database.write() as connection:
            is_graceful = status is None or self.stop_event.is_set()
            release_jobs(
                connection,
                lease.ownership_condition,
                None if is_graceful else _describe_exit_status(status or 0),
            )
        self.run_maintenance()

    def assist_job(self) -> None:
        """If this worker is idle, embed ranges of another worker's model switch."""
        if self._running_leases:
            return
        with self.database.read() as connection:
            job_lease = find_job_to_assist(connection, self._failed_assists)
        if job_lease is None:
            return
        log.info("Assisting job %s.", job_lease.job_id)
        lease = AssistantLease(job_lease.job_id, uuid.uuid4().hex)
        status = self._run_process(lease, "worker.assist", lease.job_id, lease.owner)
        if status not in (None, os.EX_OK, os.EX_TEMPFAIL):
            self._failed_assists.add(job_lease)
        with self.database.write() as connection:
            lease.release(connection)

    def start_assisting(self) -> None:
        self._create_periodic_task(self.assist_job).start()

    def _run_process(self, lease: ProcessLease, module: str, *arguments: object) -> int | None:
        """Run `module` under `lease`. Return its exit status, or None if it was stopped here."""
        command = build_module_command(module, *arguments)
        with spawn_process(command, self._settings.to_environment()) as process:
            os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + self._settings.job_niceness)
            status = self._supervise_process(process, lease)
            process.kill()
        return status

    def _supervise_process(
        self, process: subprocess.Popen[bytes], lease: ProcessLease
    ) -> int | None:
        """Renew `lease` until `process` exits. Return its status, or None if it must be killed."""
        lease_seconds, renewed_at = self._settings.job_lease_seconds, time.monotonic()
        while process.poll() is None and not self.stop_event.wait(POLL_SECONDS):
            with suppress_outages():
                with self.database.read() as connection:
                    if connection.scalar(lease.active_job_query) is None:
                        return None
                if time.monotonic() > renewed_at + lease_seconds / 5:
                    with self.database.write() as connection:
                        lease.renew(connection, lease_seconds)
                    renewed_at = time.monotonic()
        return process.returncode

    def run_maintenance(self) -> None:
        """Requeue jobs whose lease has expired, and delete the files of finished jobs."""
        with self.database.read() as connection:
            has_expired_lease = connection.scalar(sa.select(sa.exists().where(is_lease_expired())))
        if has_expired_lease:
            with self.database.write() as connection:
                release_jobs(
                    connection, is_lease_expired(), "its worker stopped sending heartbeats"
                )
        self._register_gpu()
        clear_job_directories(self.database, self._settings)
        announce_queued_jobs(self.database, self._settings)

    def run_maintenance_loop(self) -> None:
        if (
            self._checkpoint_collector
        ):  # In its own thread, so that a hung storage blocks no requeue.
            self._create_periodic_task(self._checkpoint_collector.collect_garbage).start()
        if self._settings.broker_url:  # There may be no gateway to clean this data directory.
            collect_model_files = ModelFileCollector(
                self.database, ModelStore(self.database, self._settings)
            ).collect_files
            self._create_periodic_task(collect_model_files).start()
        url = self._settings.storage_url
        uploads = VideoUploads(self.database, self._settings, Storage(url) if url else None)
        self._create_periodic_task(uploads.collect_files).start()
        self._create_periodic_task(self.run_maintenance).run()

    def _create_periodic_task(self, task: Callable[[], None]) -> PeriodicTask:
        return PeriodicTask(suppress_outages()(task), 1, self.stop_event)
