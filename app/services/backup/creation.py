"""Writes a backup from a snapshot, while the service is running."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from app.database.connection import Database
from app.database.revisions import get_revision, is_known_revision, reflect_tables
from app.errors import ConflictError, InvalidError, NotFoundError
from app.registry.model_store import ModelStore
from app.services.backup.archive import ArchiveWriter, Manifest
from app.services.backup.model_files import list_model_files, read_models
from app.services.backup.rows import build_table_record, read_last_id, read_rows
from app.settings import Settings
from models.atomic_files import write_atomically

NO_DATABASE_MESSAGE = (
    "no service has run on this database; "
    "run this command with the service's REID_DATA_DIR and REID_DATABASE_URL"
)


def disable_timeouts(connection: sa.Connection) -> None:
    for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
        connection.exec_driver_sql(f"SET LOCAL {limit} = 0")


@contextmanager
def _begin_snapshot(database: Database) -> Iterator[sa.Connection]:
    with database.read() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        else:
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            disable_timeouts(connection)
        yield connection


def _check_output_path(path: Path, *, overwrite: bool) -> None:
    if not path.parent.is_dir():
        raise InvalidError(f"there is no directory {path.parent}")
    if path.exists() or path.is_symlink():
        if not overwrite:
            raise ConflictError(f"{path} exists; specify another name, or --overwrite")
        if not path.is_file():
            raise InvalidError(f"{path} is not a regular file")


@contextmanager
def _open_output(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    _check_output_path(path, overwrite=overwrite)
    with write_atomically(path) as temporary_path:
        with temporary_path.open("wb") as file:
            yield file
        _check_output_path(path, overwrite=overwrite)


def _add_models(writer: ArchiveWriter, store: ModelStore, connection: sa.Connection) -> None:
    for model in read_models(connection):
        try:
            for file in list_model_files(store, model):
                if (
                    name := file.relative_to(store.directory).as_posix()
                ) not in writer.manifest.files:
                    writer.add_file(name, file)
        except FileNotFoundError as error:
            raise NotFoundError(
                f"model {model.name} is missing its file {error.filename}. If it was removed just "
                "now, back up again; otherwise check REID_DATA_DIR and REID_STORAGE_URL"
            ) from None


def write_backup(
    database: Database, settings: Settings, *, path: Path, overwrite: bool
) -> Manifest:
    """Write a backup to `path` without migrating the schema, so that it can precede an upgrade."""
    database_files = {
        Path(f"{database.file}{suffix}").resolve() for suffix in ("", "-wal", "-shm", "-lock")
    }
    if database.file and path.resolve() in database_files:
        raise InvalidError(f"{path} is the database itself")
    with _open_output(path, overwrite=overwrite) as file, _begin_snapshot(database) as connection:
        started_at = datetime.now(UTC)
        if (revision := get_revision(connection)) is None:
            raise NotFoundError(NO_DATABASE_MESSAGE)
        if not is_known_revision(revision):
            raise ConflictError("a later release wrote this database; back up with that release")
        manifest = Manifest(
            release=version("reid-service"), revision=revision, created_at=started_at
        )
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            writer = ArchiveWriter(archive, manifest)
            # Models first, since the snapshot does not prevent the deletion of their files.
            _add_models(writer, ModelStore(database, settings), connection)
            for table in reflect_tables(revision):
                record = build_table_record(table)
                record.last_id = read_last_id(connection, table)
                writer.add_table(table.name, record, read_rows(connection, table))
            writer.write_manifest()
    return manifest
