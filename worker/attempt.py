"""A running job's access to its settings, log, progress and checkpoints."""

import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from app.database.checkpoints import JobCheckpoint
from app.database.galleries import Gallery, read_gallery_by_id
from app.database.jobs import append_log_line, update_job
from app.database.tables import job_checkpoints, jobs
from app.services.context import Context
from app.services.erasure.job_directories import create_per_image_lock
from models.estimator import Metrics
from worker.checkpoint_files import CheckpointFiles

_REPORT_INTERVAL_SECONDS = 0.5

# Called with a stage's completed amount and its total.
ProgressReporter = Callable[[float, float], None]


class JobProcess:
    """A process that works on a job: an attempt, or an assistant on another worker."""

    def __init__(self, context: Context, job_id: int) -> None:
        self.context, self.job_id = context, job_id
        self._last_line = ""

    def log(self, message: str, metrics: Metrics | None = None) -> None:
        """Append `message` to the job's log, unless it equals the previous line."""
        if message != self._last_line:
            with self.context.database.write() as connection:
                append_log_line(connection, self.job_id, message, metrics)
        self._last_line = message


class Attempt(JobProcess):
    """One execution of a job.

    Attributes:
        directory: holds the job's files, and is deleted when the job finishes.
        has_storage: whether persisted files go to shared storage, which other workers can read.
    """

    def __init__(self, context: Context, job_id: int) -> None:
        with context.database.read() as connection:
            row = connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).one()
        super().__init__(context, job_id)
        context.registry.store.job_id = job_id
        self.kind: str = row.kind
        self.settings: dict[str, object] = row.settings
        self.directory = context.settings.job_store / str(job_id)
        self._gallery_id: int = row.gallery_id
        self._progress: float = row.progress
        self._start_time, self._initial_progress = time.monotonic(), row.progress
        self._last_report_time = 0.0
        self._files: CheckpointFiles | None = None
        if storage := context.registry.store.storage:
            # Retry during an outage, so that no work is lost. Cancellation still ends the job.
            storage.on_outage = lambda error: self.log(f"Waiting to retry, because the job {error}")
            self._files = CheckpointFiles(storage, context.database, job_id)
            self._create_attempt_directory()
        self.has_storage = self._files is not None
        self.directory.mkdir(parents=True, exist_ok=True)

    def _create_attempt_directory(self) -> None:
        """Use a new directory: earlier attempts' files may be stale, or still being written."""
        old_directories = list(self.directory.glob("*/"))
        self._check_lease()
        for directory in old_directories:
            shutil.rmtree(directory, ignore_errors=True)
        self.directory /= uuid.uuid4().hex

    def _check_lease(self) -> None:
        with self.context.database.write():
            pass

    def read_gallery(self) -> Gallery:
        """Read the current state of the job's gallery."""
        with self.context.database.read() as connection:
            return read_gallery_by_id(connection, self._gallery_id)

    def update_job_row(self, **values: object) -> None:
        with self.context.database.write() as connection:
            update_job(connection, self.job_id, **values)

    def start_stage(
        self, name: str, start_progress: float, end_progress: float
    ) -> ProgressReporter:
        """Start the stage `name`, which spans the given range of the job's progress."""

        def report_progress(completed: float, total: float) -> None:
            now = time.monotonic()
            self._progress = max(
                self._progress,
                start_progress + (end_progress - start_progress) * completed / (total or 1),
            )
            if now > self._last_report_time + _REPORT_INTERVAL_SECONDS:
                progress_gain, seconds_left = self._progress - self._initial_progress, None
                if progress_gain > 0.02:
                    seconds_left = round(
                        (now - self._start_time) * (1 - self._progress) / progress_gain, 1
                    )
                self.update_job_row(
                    stage=name, progress=round(self._progress, 4), seconds_left=seconds_left
                )
                self._last_report_time = now

        self._last_report_time = 0.0
        report_progress(0, 1)
        return report_progress

    @contextmanager
    def lock_per_image_files(self) -> Iterator[bool]:
        """Block the deletion of per-image files, and yield whether they may be persisted.

        After an erasure they are deleted, and the job can use only those that it has open.
        """
        lost_images_query = sa.select(jobs.c.lost_images).where(jobs.c.id == self.job_id)
        with create_per_image_lock(self.context.settings, self.job_id):
            with self.context.database.read() as connection:
                is_allowed = not connection.scalar(lost_images_query)
            yield is_allowed

    def persist_file(self, name: str) -> None:
        """Persist the atomically written file `directory / name` for later attempts."""
        self._check_lease()
        if self._files:
            self._files.upload_file(name, self.directory / name)

    def restore_file(self, name: str) -> Path | None:
        """Restore the newest version of the file `name`. Return its path, or None if absent."""
        file = self.directory / name
        file_exists = self._files.download_file(name, file) if self._files else file.exists()
        return file if file_exists else None

    def _build_checkpoint_filter(self, schema: type[JobCheckpoint]) -> sa.ColumnElement[bool]:
        columns = job_checkpoints.c
        return (columns.job_id == self.job_id) & (columns.name == schema.checkpoint_name)

    def delete_checkpoint(self, connection: sa.Connection, schema: type[JobCheckpoint]) -> None:
        connection.execute(job_checkpoints.delete().where(self._build_checkpoint_filter(schema)))

    def load_checkpoint[Checkpoint: JobCheckpoint](
        self, schema: type[Checkpoint]
    ) -> Checkpoint | None:
        """Load the checkpoint of type `schema`, or return None if none was saved."""
        with self.context.database.read() as connection:
            data = connection.scalar(
                sa.select(job_checkpoints.c.data).where(self._build_checkpoint_filter(schema))
            )
        return None if data is None else schema.model_validate_json(data)

    def save_checkpoint(self, connection: sa.Connection, checkpoint: JobCheckpoint) -> None:
        data = checkpoint.model_dump_json(by_alias=True)
        row = {"job_id": self.job_id, "name": checkpoint.checkpoint_name, "data": data}
        connection.execute(job_checkpoints.insert(), row)
