"""An exclusive transaction on a database that has no other client.

A running gateway caches indexes, models and results, which a restore would invalidate.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from filelock import FileLock

from app.database.connection import MIGRATION_LOCK_ID, Database
from app.errors import ConflictError
from app.services.backup.creation import disable_timeouts
from app.settings import Settings

_COUNT_OTHER_CLIENTS = sa.text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
    "AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
)
_MAX_ATTEMPTS, _POLL_INTERVAL_SECONDS = 10, 0.1


def _create_in_use_error() -> ConflictError:
    return ConflictError(
        "the database is in use, and nothing was changed. Stop every `reid serve` and "
        "`reid worker` on it, and any other client, or restore into a new database"
    )


def _lock_sqlite(connection: sa.Connection) -> None:
    """Leave WAL mode, which fails if other connections exist and also halves page writes."""
    connection.exec_driver_sql("PRAGMA busy_timeout = 0")
    try:
        connection.exec_driver_sql("PRAGMA journal_mode = DELETE").all()
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        connection.exec_driver_sql("PRAGMA cache_size = -65536")
        connection.exec_driver_sql("BEGIN EXCLUSIVE")
    except sa.exc.OperationalError as error:
        if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise _create_in_use_error() from None
        raise


def _lock_postgresql(connection: sa.Connection) -> None:
    disable_timeouts(connection)
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
    for _ in range(_MAX_ATTEMPTS):  # A server session ends slightly after its client.
        if not connection.scalar(_COUNT_OTHER_CLIENTS):
            return
        time.sleep(_POLL_INTERVAL_SECONDS)
        connection.execute(sa.select(sa.func.pg_stat_clear_snapshot()))
    raise _create_in_use_error()


@contextmanager
def begin_exclusive_transaction(database: Database, settings: Settings) -> Iterator[sa.Connection]:
    """Open a transaction that holds the migration locks, so a starting service waits."""
    try:
        with FileLock(settings.data_dir / "migrate.lock"), database.engine.begin() as connection:
            (_lock_sqlite if connection.dialect.name == "sqlite" else _lock_postgresql)(connection)
            yield connection
    finally:
        database.close()
