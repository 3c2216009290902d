"""Database connections to SQLite or PostgreSQL, and schema migration."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from app.database.long_lists import pack_long_lists
from app.database.migration_paths import MIGRATIONS_DIRECTORY, VERSION_TABLE
from app.database.vacuum import scrub_sqlite, vacuum_postgresql
from app.database.writer_lock import WriterLock
from app.errors import InvalidError
from app.runtime.file_permissions import restrict_permissions
from app.settings import Settings
lazy from app.database.revisions import upgrade_schema

# The database is unreachable, or every connection of the pool stayed busy.
OUTAGE_ERRORS = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)

_PRAGMAS = (
    "page_size = 16384",  # A crop or a vector takes a few kilobytes.
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
)
_BUSY_TIMEOUT_SECONDS = 60
_CONNECT_TIMEOUT_SECONDS = 10
_SQLITE_OPTIONS: dict[str, Any] = {
    "connect_args": {"isolation_level": None, "timeout": _BUSY_TIMEOUT_SECONDS}
}
# Explicit, since a server may have other defaults. Gallery locks rely on this isolation level.
_POSTGRESQL_OPTIONS: dict[str, Any] = {
    "isolation_level": "READ COMMITTED",
    "client_encoding": "utf8",
    "pool_pre_ping": True,
}
MIGRATION_LOCK_ID = 0x72656964


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _parse_url(text: str) -> sa.URL:
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(text)
        if url.get_backend_name() in ("postgres", "postgresql"):
            query = {"connect_timeout": str(_CONNECT_TIMEOUT_SECONDS), **url.query}
            return url.set(drivername="postgresql+psycopg", query=query)
        is_file = url.database not in (None, "", ":memory:") and "uri" not in url.query
        if url.get_backend_name() == "sqlite" and is_file:
            return url.set(drivername="sqlite")
    raise InvalidError("REID_DATABASE_URL must be postgresql://USER@HOST/NAME or sqlite:///FILE")


def _is_up_to_date(connection: sa.Connection) -> bool:
    """Check the schema revision against the migration filenames, without importing Alembic."""
    latest_revision = max(
        path.name for path in MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py")
    ).partition("_")[0]
    revision_query = sa.text(f"SELECT version_num FROM {VERSION_TABLE}")
    return (
        sa.inspect(connection).has_table(VERSION_TABLE)
        and connection.scalar(revision_query) == latest_revision
    )


def _create_private_file(file: Path) -> None:
    """Create the SQLite `file` if needed. SQLite gives new auxiliary files the same permissions."""
    file = file.resolve()
    with suppress(OSError):  # It exists, or connecting will report the error.
        file.touch(mode=0o600, exist_ok=False)
    restrict_permissions(*(Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")))


class Database:
    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The data directory itself may be the user's, with any permissions.
        restrict_permissions(settings.job_store, settings.model_store)
        self._data_directory = settings.data_dir
        if settings.database_url:
            url = _parse_url(settings.database_url)
        else:
            url = sa.URL.create("sqlite", database=str(settings.data_dir / "reid.db"))
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = sa.create_engine(
            url,
            pool_size=10,
            max_overflow=40,
            pool_timeout=_CONNECT_TIMEOUT_SECONDS,
            hide_parameters=True,
            **(_SQLITE_OPTIONS if self._is_sqlite else _POSTGRESQL_OPTIONS),
        )
        sa.event.listen(self.engine, "before_cursor_execute", pack_long_lists, retval=True)
        self.writer_lock: WriterLock | None = None
        if self.file:
            _create_private_file(self.file)
            sa.event.listen(self.engine, "connect", _configure_sqlite)
            self.writer_lock = WriterLock(self.file)

    def _lock_writer(self) -> AbstractContextManager[None]:
        return (
            self.writer_lock.acquire(_BUSY_TIMEOUT_SECONDS) if self.writer_lock else nullcontext()
        )

    def read(self) -> sa.Connection:
        """Return a connection on which each statement sees all earlier commits."""
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a write transaction. Keep it short, and run no model inference inside it."""
        with self._lock_writer(), self.engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @property
    def file(self) -> Path | None:
        """The SQLite file, or None on PostgreSQL."""
        return Path(str(self.engine.url.database)) if self._is_sqlite else None

    def scrub_deleted_rows(self, timeout_seconds: float) -> bool:
        """Remove the residue of deleted rows. Return False if the scrub is incomplete."""
        if self.file and self.writer_lock:
            return scrub_sqlite(self.file, self.writer_lock, timeout_seconds)
        return vacuum_postgresql(self.engine)

    def migrate_schema(self) -> None:
        with (
            FileLock(self._data_directory / "migrate.lock"),
            ExitStack() as locks,  # Released after the commit.
            self.engine.begin() as connection,
        ):
            if not self._is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
            if _is_up_to_date(connection):
                return

            locks.enter_context(self._lock_writer())
            if self._is_sqlite:
                # With foreign keys on, rebuilding a table would cascade deletes to child tables.
                connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            upgrade_schema(connection, "head")
        self.engine.dispose()

    def close(self) -> None:
        self.engine.dispose()
