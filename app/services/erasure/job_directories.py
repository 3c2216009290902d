"""Deletes the local working directories of jobs."""

import shutil
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout

from app.database.connection import Database
from app.database.jobs import UNFINISHED_STATUSES
from app.database.tables import jobs
from app.settings import Settings

# The suffixes of job files that have one row per image.
PER_IMAGE_SUFFIXES = (".npy", ".npz")
_LOCK_TIMEOUT_SECONDS = 0.2


def create_per_image_lock(settings: Settings, job_id: int | str) -> FileLock:
    """Return the lock that a job holds while it opens, renames or deletes per-image files."""
    return FileLock(settings.job_store / str(job_id) / "per-image.lock")


def _list_per_image_files(directory: Path) -> list[Path]:
    """List per-image files in `directory`, including temporary `NAME.npy.RANDOM.part` files."""
    return [file for file in directory.glob("**/*") if set(file.suffixes) & set(PER_IMAGE_SUFFIXES)]


def clear_job_directories(database: Database, settings: Settings) -> bool:
    """Delete finished jobs' directories, and the descriptors of jobs with erased images.

    A running job keeps its open files. Return False if a job's lock timed out.
    """
    # The data directory may already contain an unrelated `jobs` directory.
    directories = [path for path in settings.job_store.glob("*") if path.name.isdecimal()]
    if not directories:
        return True
    query = sa.select(jobs.c.id, jobs.c.lost_images).where(jobs.c.status.in_(UNFINISHED_STATUSES))
    with database.read() as connection:
        lost_images, all_cleared = dict(connection.execute(query).all()), True
    for directory in directories:
        try:
            if int(directory.name) not in lost_images:
                shutil.rmtree(directory, ignore_errors=True)
            elif lost_images[int(directory.name)]:
                with create_per_image_lock(settings, directory.name).acquire(_LOCK_TIMEOUT_SECONDS):
                    for file in _list_per_image_files(directory):
                        file.unlink(missing_ok=True)
        except Timeout:
            all_cleared = False
    return all_cleared
