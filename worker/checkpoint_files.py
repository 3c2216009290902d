"""Stores a job's checkpoint files in shared storage.

Each version has a unique key, and a database row points to the newest. That row is written under
the job's lease, so an attempt that has lost the lease cannot overwrite it.
"""

import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from pydantic import BaseModel

from app.database.connection import Database
from app.database.jobs import UNFINISHED_STATUSES, LeaseLostError
from app.database.tables import job_checkpoints, jobs
from app.registry.storage import Storage, StorageError, compute_sha256
from app.services.erasure.job_directories import PER_IMAGE_SUFFIXES

_KEY_PREFIX = "checkpoints"
_RELIST_SECONDS = 3600


class _FileVersion(BaseModel):
    key: str
    sha256: str


class CheckpointFiles:
    def __init__(self, storage: Storage, database: Database, job_id: int) -> None:
        self._storage, self._database, self._job_id = storage, database, job_id

    def _build_row_filter(self, name: str) -> sa.ColumnElement[bool]:
        job_filter = job_checkpoints.c.job_id == self._job_id
        return job_filter & (job_checkpoints.c.name == f"file:{name}")

    def upload_file(self, name: str, file: Path) -> None:
        key = f"{_KEY_PREFIX}/{self._job_id}-{uuid.uuid4().hex}"
        data = _FileVersion(key=key, sha256=compute_sha256(file)).model_dump_json()
        self._storage.call_with_retry(partial(self._storage.upload_file, file, key))
        delete_statement = (
            job_checkpoints.delete()
            .where(self._build_row_filter(name))
            .returning(job_checkpoints.c.data)
        )
        try:
            with self._database.write() as connection:
                previous_data = connection.scalar(delete_statement)
                row = {"job_id": self._job_id, "name": f"file:{name}", "data": data}
                connection.execute(job_checkpoints.insert(), row)
        except LeaseLostError:
            self._try_delete_object(key)
            raise
        if previous_data:
            self._try_delete_object(_FileVersion.model_validate_json(previous_data).key)

    def _try_delete_object(self, key: str) -> None:
        with suppress(StorageError):  # The garbage collector deletes it after the job ends.
            self._storage.delete(key)

    def download_file(self, name: str, file: Path) -> bool:
        with self._database.read() as connection:
            data = connection.scalar(
                sa.select(job_checkpoints.c.data).where(self._build_row_filter(name))
            )
        if data is None:
            return False
        version = _FileVersion.model_validate_json(data)
        if file.exists() and compute_sha256(file) == version.sha256:
            return True
        download_file = partial(self._storage.download_file, version.key, version.sha256, file)
        return self._storage.call_with_retry(download_file)


class CheckpointFileCollector:
    """Deletes the files of finished jobs. It lists the storage when a job finishes, and hourly."""

    def __init__(self, storage: Storage, database: Database) -> None:
        self._storage, self._database = storage, database
        self._active_job_ids: set[int] = set()
        self._next_listing_time = 0.0

    def track_job(self, job_id: int) -> None:
        """Track `job_id`, which may start and finish between two calls of `collect_garbage`."""
        self._active_job_ids.add(job_id)

    def _delete_per_image_files(self) -> None:
        """Delete the per-image files of jobs that had images erased."""
        columns = job_checkpoints.c
        is_per_image = sa.or_(
            *(columns.name.like(f"file:%{suffix}") for suffix in PER_IMAGE_SUFFIXES)
        )
        query = sa.select(job_checkpoints).join(jobs).where(jobs.c.lost_images, is_per_image)
        with self._database.read() as connection:
            rows = connection.execute(query).mappings().all()
        for row in rows:
            self._storage.delete(_FileVersion.model_validate_json(row["data"]).key)
            with self._database.write() as connection:
                connection.execute(job_checkpoints.delete().filter_by(**row))

    def collect_garbage(self) -> None:
        self._delete_per_image_files()
        tracked_ids = set(self._active_job_ids)
        unfinished_ids = read_unfinished_job_ids(self._database)
        if tracked_ids - unfinished_ids or time.monotonic() > self._next_listing_time:
            # List before querying, so that a concurrently resumed job's new files are excluded.
            names = self._storage.list_names(_KEY_PREFIX)
            unfinished_ids = read_unfinished_job_ids(self._database)
            for name in names:
                job_id = name.partition("-")[0]
                if job_id.isdecimal() and int(job_id) not in unfinished_ids:
                    self._storage.delete(f"{_KEY_PREFIX}/{name}")
            self._next_listing_time = time.monotonic() + _RELIST_SECONDS
        self._active_job_ids -= tracked_ids - unfinished_ids
        self._active_job_ids |= unfinished_ids


def read_unfinished_job_ids(database: Database) -> set[int]:
    with database.read() as connection:
        return set(
            connection.scalars(sa.select(jobs.c.id).where(jobs.c.status.in_(UNFINISHED_STATUSES)))
        )
