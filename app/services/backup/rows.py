"""Reads and writes table rows as plain values that SQLite and PostgreSQL both accept."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from app.database.bulk import insert_rows
from app.services.backup.archive import TableRecord, batch_by_size

_ROW_OVERHEAD_BYTES = 1000  # The Python objects of a row.
_SIZES_PER_FETCH = 10_000
_SEQUENCES = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def build_table_record(table: sa.Table) -> TableRecord:
    binary_indices = [
        index for index, column in enumerate(table.c) if column.type.python_type is bytes
    ]
    return TableRecord(columns=table.c.keys(), binary=binary_indices)


def read_rows(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[Sequence[Any]]]:
    """Yield all rows, in batches bounded by bytes. `connection` must be reading a snapshot.

    A second cursor reads the lengths first. Values are the driver's, so JSON is never parsed.
    """
    columns = [
        sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else sa.column(column.name)
        for column in table.c
    ]
    lengths = (
        sa.func.coalesce(sa.func.length(expression), 0)
        for column, expression in zip(table.c, columns, strict=True)
        if isinstance(column.type, sa.JSON) or column.type.python_type in {bytes, str}
    )
    query = sa.select().select_from(table).order_by(*table.primary_key)
    size_query = query.add_columns(sum(lengths, start=sa.literal(_ROW_OVERHEAD_BYTES)))
    with (
        connection.scalars(size_query.execution_options(yield_per=_SIZES_PER_FETCH)) as sizes,
        connection.execute(
            query.add_columns(*columns).execution_options(stream_results=True)
        ) as result,
    ):
        for batch in batch_by_size(sizes, int):
            yield result.fetchmany(len(batch))


def write_rows(
    connection: sa.Connection, table: sa.Table, parts: Iterable[list[list[Any]]]
) -> None:
    for rows in filter(None, parts):
        insert_rows(connection, table.name, table.c.keys(), list(map(tuple, rows)))


def _get_sequence_name(connection: sa.Connection, table: sa.Table) -> str | None:
    if "id" not in table.c:
        return None
    name: str | None = connection.scalar(sa.func.pg_get_serial_sequence(table.name, "id").select())
    return name


def read_last_id(connection: sa.Connection, table: sa.Table) -> int | None:
    """Return the highest id ever allocated, or None if `table` has no id sequence."""
    if connection.dialect.name == "sqlite":
        schema_query = sa.text("SELECT sql FROM sqlite_master WHERE name = :name")
        if (
            "AUTOINCREMENT"
            not in connection.execute(schema_query, {"name": table.name}).scalar_one()
        ):
            return None
        query = sa.select(_SEQUENCES.c.seq).where(_SEQUENCES.c.name == table.name)
        return connection.scalar(query) or 0
    if (sequence := _get_sequence_name(connection, table)) is None:
        return None
    last_value, is_called = connection.exec_driver_sql(
        f"SELECT last_value, is_called FROM {sequence}"
    ).one()
    return int(last_value) if is_called else 0


def advance_sequence(connection: sa.Connection, table: sa.Table, min_last_id: int) -> None:
    if read_last_id(connection, table) is None:
        return
    if not (
        min_last_id := max(min_last_id, connection.scalar(sa.select(sa.func.max(table.c.id))) or 0)
    ):
        return
    if connection.dialect.name == "sqlite":
        connection.execute(_SEQUENCES.delete().where(_SEQUENCES.c.name == table.name))
        connection.execute(_SEQUENCES.insert().values(name=table.name, seq=min_last_id))
    else:
        connection.execute(
            sa.func.setval(_get_sequence_name(connection, table), min_last_id).select()
        )
