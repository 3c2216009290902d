"""Reads many rows as one aggregate for each column, which is several times faster than by row.

The database builds each aggregate without the GIL, and no Python object is created for a row.
"""

from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json


def _aggregate_column(column: sa.ColumnElement[Any], is_sqlite: bool) -> sa.ColumnElement[Any]:
    if isinstance(column.type, sa.LargeBinary):
        # SQLite concatenates the bytes as text, without validating them.
        concatenate = sa.func.group_concat if is_sqlite else sa.func.string_agg
        return sa.cast(concatenate(column, sa.literal_column("''")), sa.LargeBinary)
    return sa.cast((sa.func.json_group_array if is_sqlite else sa.func.json_agg)(column), sa.Text)


def read_columns(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[Any]:
    """Return a list of JSON values for each column of `query`, or no lists if it has no rows.

    The values of a binary column, which must not be the first, are concatenated without nulls.
    """
    is_sqlite = connection.dialect.name == "sqlite"
    columns = query.subquery().c
    aggregates = sa.select(*(_aggregate_column(column, is_sqlite) for column in columns))
    values = [
        from_json(value, cache_strings=False) if isinstance(value, str) else value
        for value in connection.execute(aggregates).one()
    ]
    return values if values[0] else []
