"""Stores uploaded videos for their jobs, and deletes them when the jobs end."""

import re
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from app.database.connection import Database
from app.database.jobs import UNFINISHED_STATUSES
from app.database.tables import galleries, job_checkpoints, jobs
from app.errors import ConflictError
from app.queue.job_requests import VideoRequest
from app.registry.storage import VIDEO_DIRECTORY, Storage
from app.settings import Settings

PARTIAL_SUFFIX = ".partial"
# A cancelled job can be resumed for this long. An aborted upload's file is deleted after it.
RESUME_SECONDS = 3600
_NAME = re.compile(r"(?P<gallery_id>\d+)-(?P<time>\d+)-[0-9a-f]{32}")
_MISSING_UPLOAD = "the job's video has been deleted; upload it again, which stores no crop twice"


def _build_needed_condition() -> sa.ColumnElement[bool]:
    """Match the jobs that need their upload. An erasure in its gallery ends a cancelled job."""
    revision = sa.select(galleries.c.removal_revision).where(galleries.c.id == jobs.c.gallery_id)
    return jobs.c.status.in_(UNFINISHED_STATUSES) | sa.and_(
        jobs.c.status == "cancelled",
        jobs.c.finished_at > datetime.now(UTC) - timedelta(seconds=RESUME_SECONDS),
        jobs.c.settings["removal_revision"].as_integer() == revision.scalar_subquery(),
    )


def check_upload_exists(connection: sa.Connection, job_id: int) -> None:
    if not connection.scalar(sa.select(_build_needed_condition()).where(jobs.c.id == job_id)):
        raise ConflictError(_MISSING_UPLOAD)


class VideoUploads:
    """The uploads in the data directory, or at REID_STORAGE_URL if it is set."""

    def __init__(self, database: Database, settings: Settings, storage: Storage | None) -> None:
        self._database, self._directory, self._storage = database, settings.video_store, storage
        self._listed_state: object = None
        self._next_listing_time = 0.0

    def store_file(self, path: Path, gallery_id: int) -> str:
        """Move or copy the file at `path`, and return the upload's name."""
        name = f"{gallery_id}-{int(time.time())}-{uuid.uuid4().hex}"
        if self._storage:
            self._storage.upload_file(path, f"{VIDEO_DIRECTORY}/{name}")
        else:
            path.rename(self._directory / name)
        return name

    def fetch_file(self, request: VideoRequest, download_directory: Path) -> Path:
        """Return the path of the upload of `request`, downloading it if necessary."""
        path = self._directory / request.upload
        if self._storage and not path.exists():
            key, path = f"{VIDEO_DIRECTORY}/{request.upload}", download_directory / "video"
            self._storage.call_with_retry(
                partial(self._storage.download_file, key, request.sha256, path)
            )
        if not path.exists():
            raise ConflictError(
                "the uploaded video is not on this worker: gateways and workers must share one "
                "REID_STORAGE_URL or one data directory, and upload it again"
            )
        return path

    def delete_file(self, name: str) -> None:
        (self._directory / name).unlink(missing_ok=True)
        if self._storage:
            self._storage.delete(f"{VIDEO_DIRECTORY}/{name}")

    def _read_job_uploads(self) -> tuple[dict[str, bool], set[int]]:
        """Return whether each recent job needs its upload, and the ids of the galleries."""
        cutoff = datetime.now(UTC) - timedelta(seconds=RESUME_SECONDS)
        query = sa.select(jobs.c.settings["upload"].as_string(), _build_needed_condition()).where(
            jobs.c.kind == "video", jobs.c.finished_at.is_(None) | (jobs.c.finished_at > cutoff)
        )
        with self._database.read() as connection:
            gallery_ids = set(connection.scalars(sa.select(galleries.c.id)))
            return dict(connection.execute(query).all()), gallery_ids

    def _delete_checkpoint(self, name: str) -> None:
        """Delete the checkpoint of the job of upload `name`, which contains colour histograms."""
        job_ids = sa.select(jobs.c.id).where(jobs.c.settings["upload"].as_string() == name)
        with self._database.write() as connection:
            connection.execute(
                job_checkpoints.delete().where(job_checkpoints.c.job_id.in_(job_ids))
            )

    def _delete_unneeded_uploads(self, names: Iterable[str]) -> None:
        is_needed, gallery_ids = self._read_job_uploads()  # After the listing, so it is newer.
        for name in names:
            if match := _NAME.match(name):
                # The job of a recent upload may not have been inserted yet.
                is_recent = int(match["time"]) > time.time() - RESUME_SECONDS
                if int(match["gallery_id"]) not in gallery_ids or not is_needed.get(
                    name, is_recent
                ):
                    self._delete_checkpoint(name)
                    self.delete_file(name)

    def collect_files(self) -> None:
        """Delete the uploads that no job needs. The storage is listed after a change, or hourly."""
        paths = list(self._directory.glob("*"))
        for path in paths:
            with suppress(FileNotFoundError):
                is_stale = path.stat().st_mtime < time.time() - RESUME_SECONDS
                if is_stale and path.suffix == PARTIAL_SUFFIX:
                    path.unlink()
        if paths:
            self._delete_unneeded_uploads(path.name for path in paths)
        if self._storage:
            state = self._read_job_uploads()
            if state != self._listed_state or time.monotonic() > self._next_listing_time:
                self._delete_unneeded_uploads(self._storage.list_names(VIDEO_DIRECTORY))
                self._listed_state = state
                self._next_listing_time = time.monotonic() + RESUME_SECONDS
