"""Restores a backup in one transaction, after verifying the whole file."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from app.audit.entry import Entry
from app.database.audit import store_entries
from app.database.connection import Database
from app.database.console import console_sessions
from app.database.jobs import release_jobs
from app.database.migration_paths import VERSION_TABLE
from app.database.revisions import get_revision, is_known_revision, reflect_tables, upgrade_schema
from app.database.tables import (
    api_keys,
    bulk_operations,
    embedding_ranges,
    galleries,
    gpu_workers,
    jobs,
    models,
)
from app.errors import ConflictError, InvalidError
from app.registry.model_record import Model
from app.registry.model_store import ModelStore
from app.registry.storage import StorageError
from app.runtime.data_directory_lock import lock_data_directory_exclusive
from app.search.snapshots import SnapshotDirectory
from app.services.backup import model_files
from app.services.backup.archive import (
    ArchiveReader,
    Manifest,
    create_corruption_error,
    read_archive,
)
from app.services.backup.exclusive_transaction import begin_exclusive_transaction
from app.services.backup.preserved_state import (
    ErasureSummary,
    PreservedState,
    apply_preserved_state,
    capture_state,
)
from app.services.backup.rows import build_table_record, write_rows
from app.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RestoreResult:
    manifest: Manifest
    erasures: ErasureSummary


@contextmanager
def open_verified_archive(path: Path) -> Iterator[ArchiveReader]:
    with read_archive(path) as archive:
        manifest = archive.manifest
        if not is_known_revision(manifest.revision):
            raise InvalidError(f"a later release wrote {path}; restore it with that release")
        expected_tables = {
            table.name: build_table_record(table) for table in reflect_tables(manifest.revision)
        }
        schemas = [
            {name: (record.columns, record.binary) for name, record in tables.items()}
            for tables in (expected_tables, manifest.tables)
        ]
        if schemas[0] != schemas[1]:
            raise create_corruption_error(path, "its tables do not match its schema revision")
        archive.verify_members()
        yield archive


def _clear_database(
    connection: sa.Connection, tables: Sequence[sa.Table], *, replace: bool
) -> tuple[PreservedState, set[str]]:
    if (revision := get_revision(connection)) is None:
        return PreservedState(), set()
    if not is_known_revision(revision):
        raise ConflictError("a later release wrote this database; restore into a new one")
    upgrade_schema(connection, "head")
    has_rows = (sa.exists().select_from(table) for table in (galleries, models, api_keys))
    if not replace and connection.scalar(sa.select(sa.or_(*has_rows))):
        raise ConflictError(
            "this database already contains data, and nothing was changed. Restore into a new "
            "REID_DATA_DIR or REID_DATABASE_URL, or specify --replace to overwrite its data"
        )
    state_and_file_names = (
        capture_state(connection, tables),
        model_files.read_stored_names(connection),
    )
    for name in [*(table.name for table in reversed(tables)), VERSION_TABLE]:
        connection.execute(sa.schema.DropTable(sa.Table(name, sa.MetaData())))
    return state_and_file_names


def _load_archive(connection: sa.Connection, archive: ArchiveReader, path: Path) -> list[Model]:
    revision = archive.manifest.revision
    upgrade_schema(connection, revision)
    tables = reflect_tables(revision)
    for table in reversed(tables):  # A migration may insert rows.
        connection.execute(table.delete())
    try:
        for table in tables:
            write_rows(connection, table, archive.read_batches(table.name))
        upgrade_schema(connection, "head")
        restored_models = model_files.read_models(connection)
    except (sa.exc.IntegrityError, sa.exc.DataError, sa.exc.ProgrammingError) as error:
        raise create_corruption_error(path, error.orig) from None
    except (ValueError, OverflowError) as error:
        raise create_corruption_error(path, error) from None
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite and (violation := connection.exec_driver_sql("PRAGMA foreign_key_check").first()):
        raise create_corruption_error(path, f"a row of {violation[0]} violates a foreign key")
    if not is_sqlite:  # Otherwise the first queries would be planned for empty tables.
        connection.exec_driver_sql(
            f"ANALYZE {', '.join(head_table.name for head_table in reflect_tables('head'))}"
        )
    if names := model_files.find_incomplete_models(archive, restored_models):
        raise create_corruption_error(path, f"files of the model {names[0]} are missing")
    return restored_models


def _release_leases(connection: sa.Connection) -> None:
    """End the leases in the backup, since the processes that held them do not use this database."""
    release_jobs(connection, jobs.c.status == "running", None)
    connection.execute(jobs.update().values(announced_at=None))
    connection.execute(bulk_operations.update().values(lease_until=datetime.now(UTC)))
    connection.execute(embedding_ranges.delete())
    connection.execute(gpu_workers.delete())
    connection.execute(console_sessions.delete())  # Some may have been signed out since.


def _drop_caches(settings: Settings) -> None:
    """Delete the index snapshots and job directories of the replaced database."""
    for snapshot in SnapshotDirectory(settings.data_dir).list_snapshots():
        snapshot.delete()
    for directory in settings.job_store.glob("*"):
        if directory.name.isdecimal():
            shutil.rmtree(directory, ignore_errors=True)


def restore_from_backup(
    settings: Settings, *, path: Path, replace: bool, entry: Entry
) -> RestoreResult:
    with open_verified_archive(path) as archive, closing(Database(settings)) as database:
        manifest, tables = archive.manifest, reflect_tables("head")
        store = ModelStore(database, settings)
        with (
            begin_exclusive_transaction(database, settings) as connection,
            lock_data_directory_exclusive(settings),
        ):
            preserved_state, replaced_file_names = _clear_database(
                connection, tables, replace=replace
            )
            restored_models = _load_archive(connection, archive, path)
            erasures = apply_preserved_state(connection, tables, manifest, preserved_state)
            _release_leases(connection)
            entry.details["made_at"] = manifest.created_at.isoformat()
            entry.outcome = "ok"
            store_entries(connection, [entry])
            model_files.mark_orphaned(connection, replaced_file_names)
            model_files.extract_model_files(archive, store, restored_models)
            _drop_caches(settings)
        try:
            model_files.delete_orphaned_files(database, store)
        except StorageError as error:
            log.warning("Files of the replaced models are deleted later: %s", error)
    return RestoreResult(manifest, erasures)
