"""Deletes the files of removed models, and those that a job stored and never registered.

Only files recorded in this database are deleted, as another database may share the directory.
"""

import re
import shutil
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from app.database.connection import Database
from app.database.jobs import UNFINISHED_STATUSES
from app.database.tables import job_outputs, jobs, models
from app.registry.model_store import ModelStore

# A head's hash or a network's directory name, at the start of a final or temporary filename.
_NAME = re.compile(r"(?:head-)?([^.]*)")
_TEMPORARY_NAME = re.compile(r"job-(\d+)-")
_SCAN_INTERVALS_SECONDS = 60, 3600

_UNFINISHED_JOBS = sa.select(jobs.c.id).where(jobs.c.status.in_(UNFINISHED_STATUSES))


def _find_unreferenced_names(database: Database) -> set[str]:
    """Return unreferenced names. Read jobs first, as a job registers its model before it ends."""
    outputs = sa.select(job_outputs.c.name, job_outputs.c.job_id.in_(_UNFINISHED_JOBS))
    with database.read() as connection:
        references = [
            (name, bool(is_unfinished)) for name, is_unfinished in connection.execute(outputs)
        ]
        for model in connection.execute(sa.select(*models.c["head", "extractors", "removed"])):
            names = [spec["folder"] for spec in model.extractors if "folder" in spec]
            names += [model.head["sha256"]] if model.head else []
            references += [(name, not model.removed) for name in names]
    return {name for name, _ in references} - {
        name for name, is_referenced in references if is_referenced
    }


def _delete_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def _delete_if_unreferenced(
    database: Database, store: ModelStore, files: Iterable[tuple[str, Callable[[], None]]]
) -> None:
    """Delete the unreferenced `files`, each given as its name and a delete callback."""
    deleters = [
        (match[1], delete_file) for name, delete_file in files if (match := _NAME.match(name))
    ]
    if _find_unreferenced_names(database).intersection(name for name, _ in deleters):
        with store.lock_files():
            unreferenced_names = _find_unreferenced_names(database)
            for name, delete_file in deleters:
                if name in unreferenced_names:
                    delete_file()


def _collect_local_files(database: Database, store: ModelStore) -> None:
    paths = [*store.directory.glob("*"), *store.directory.glob("unfinished/*")]
    with database.read() as connection:
        unfinished_jobs = set(connection.scalars(_UNFINISHED_JOBS))
    for path in paths:
        if (job := _TEMPORARY_NAME.match(path.name)) and int(job[1]) not in unfinished_jobs:
            _delete_path(path)
    _delete_if_unreferenced(
        database, store, ((path.name, partial(_delete_path, path)) for path in paths)
    )


def _collect_remote_files(database: Database, store: ModelStore) -> None:
    if storage := store.storage:
        for directory in ("heads", "networks"):
            # Delete a network's manifest first, so that it never references a missing file.
            names = sorted(
                storage.list_names(directory), key=lambda name: not name.endswith(".json")
            )
            files = ((name, partial(storage.delete, f"{directory}/{name}")) for name in names)
            _delete_if_unreferenced(database, store, files)


def delete_unreferenced_files(database: Database, store: ModelStore) -> None:
    _collect_local_files(database, store)
    _collect_remote_files(database, store)


class ModelFileCollector:
    """Collects model files after a model is removed or a job ends, and periodically."""

    def __init__(self, database: Database, store: ModelStore) -> None:
        self._database, self._store = database, store
        self._last_scans: dict[object, tuple[object, float]] = {}

    def collect_files(self) -> None:
        removed_count = sa.select(sa.func.count()).where(models.c.removed).scalar_subquery()
        max_job_id = sa.select(sa.func.max(jobs.c.id)).scalar_subquery()
        with self._database.read() as connection:
            unfinished_jobs = set(connection.scalars(_UNFINISHED_JOBS))
            state = unfinished_jobs, connection.execute(sa.select(removed_count, max_job_id)).one()
        for collect_files, interval_seconds in zip(
            (_collect_local_files, _collect_remote_files), _SCAN_INTERVALS_SECONDS, strict=True
        ):
            last_state, last_time = self._last_scans.get(collect_files, (None, 0))
            if last_state != state or time.monotonic() > last_time + interval_seconds:
                collect_files(self._database, self._store)
                self._last_scans[collect_files] = state, time.monotonic()
