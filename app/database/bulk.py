"""Bulk row insertion, by the fastest method of each database."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC
from typing import Any

import sqlalchemy as sa
lazy from psycopg import Error

from app.database.connection import Database
from app.database.tables import UtcTime

BULK_BATCH_SIZE = 500

# With its default 2 MB, SQLite writes an index's page out again for almost every row.
_CACHE_KILOBYTES = 128 * 1024
# `WriterLock` has no queue across processes: a writer in another one polls every 2 ms.
WRITER_YIELD_SECONDS = 0.02
_bulk_write_lock = threading.Lock()


@contextmanager
def begin_bulk_write(database: Database) -> Iterator[sa.Connection]:
    """Open a write transaction. On SQLite, yield to other writers after a long transaction."""
    if database.file is None:
        with database.write() as connection:
            yield connection
        return
    _bulk_write_lock.acquire()
    start_time = time.monotonic()
    try:
        with database.write() as connection:
            previous_cache_size = connection.exec_driver_sql("PRAGMA cache_size").scalar_one()
            connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KILOBYTES}")
            try:
                yield connection
            finally:
                connection.exec_driver_sql(f"PRAGMA cache_size = {previous_cache_size}")
    finally:
        if time.monotonic() > start_time + WRITER_YIELD_SECONDS:
            threading.Timer(WRITER_YIELD_SECONDS, _bulk_write_lock.release).start()
        else:
            _bulk_write_lock.release()


def allocate_ids(connection: sa.Connection, table: sa.Table, count: int) -> list[int]:
    """Return `count` unused ascending ids. Insert their rows before allocating more."""
    if connection.dialect.name == "sqlite":
        query = "SELECT seq FROM sqlite_sequence WHERE name = ?"
        first_id = 1 + (connection.exec_driver_sql(query, (table.name,)).scalar() or 0)
        return list(range(first_id, first_id + count))
    next_id = sa.func.nextval(sa.func.pg_get_serial_sequence(table.name, "id"))
    return sorted(
        connection.scalars(sa.select(next_id).select_from(sa.func.generate_series(1, count)))
    )


def _convert_values(
    column: sa.Column[Any], values: Sequence[Any], dialect: sa.Dialect
) -> Sequence[Any]:
    """Return `values` as the driver takes them."""
    if isinstance(column.type, UtcTime):
        # SQLAlchemy's format for SQLite, in a third of the time. PostgreSQL parses it too.
        return [
            value and value.astimezone(UTC).isoformat(" ", "microseconds").removesuffix("+00:00")
            for value in values
        ]
    processor = column.type.dialect_impl(dialect).bind_processor(dialect)
    if processor is None or isinstance(column.type, sa.LargeBinary):
        return values
    return [*map(processor, values)]


def insert_columns(
    connection: sa.Connection,
    table: sa.Table,
    varying_columns: Mapping[str, Sequence[Any]],
    constant_columns: Mapping[str, Any],
) -> None:
    """Insert rows with ascending ids, converting values by column to avoid per-row overhead."""
    dialect, count = connection.dialect, len(next(iter(varying_columns.values())))
    columns: dict[str, Sequence[Any]] = {}
    for column in table.columns:
        if column.name in varying_columns:
            values = varying_columns[column.name]
            # Binding a null costs more than omitting its column.
            if column.server_default or any(value is not None for value in values):
                columns[column.name] = _convert_values(column, values, dialect)
        elif column.name in constant_columns:
            value = constant_columns[column.name]
            columns[column.name] = [*_convert_values(column, [value], dialect)] * count
        elif isinstance(column.default, sa.ColumnDefault):
            columns[column.name] = [*_convert_values(column, [column.default.arg], dialect)] * count
    insert_rows(connection, table.name, [*columns], [*zip(*columns.values(), strict=True)])


def insert_rows(
    connection: sa.Connection, table: str, names: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> None:
    """Insert `rows`, passing their values to the driver without type conversion."""
    dialect = connection.dialect
    target = f"{table} ({', '.join(map(dialect.identifier_preparer.quote, names))})"
    if dialect.name == "sqlite":
        placeholders = ", ".join("?" * len(names))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({placeholders})", rows)
    else:
        _copy_rows(connection, f"COPY {target} FROM STDIN", rows)


def _copy_rows(connection: sa.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except Error as error:  # Wrapped, so that an outage has the standard error response.
        raise sa.exc.DBAPIError.instance(statement, None, error, Error) from error
