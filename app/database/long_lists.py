"""Binds long `IN` lists as arrays, so that they have no length limit.

SQLAlchemy binds one parameter for each value, and a statement may have 32,766 on SQLite and 65,535
on PostgreSQL. In a statement that exceeds the lower limit, each list is bound as one array instead.
Other statements, and so their query plans, are unchanged.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

MAX_PARAMETER_COUNT = 32_766

# Values are always bound, so a statement's text has no user input that these could match.
_SQLITE_LIST = re.compile(r" IN \(\?(?:, \?)+\)|\?")
_PLACEHOLDER = r"%\((\w+)\)s(::[\w ]+(?:\(\d+\))?)?"
_POSTGRESQL_LIST = re.compile(rf" (NOT )?IN \({_PLACEHOLDER}(?:, {_PLACEHOLDER})+\)")


def _pack_sqlite_lists(statement: str, parameters: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    parameter_iterator = iter(parameters)
    packed_parameters: list[Any] = []

    def pack_list(match: re.Match[str]) -> str:
        values = [next(parameter_iterator) for _ in range(match[0].count("?"))]
        if len(values) == 1:
            packed_parameters.extend(values)
            return match[0]
        if any(isinstance(value, bytes | memoryview) for value in values):
            packed_parameters.extend(
                values
            )  # JSON has no binary type. Only batches have such lists.
            return match[0]
        packed_parameters.append(json.dumps(values, ensure_ascii=False))
        return " IN (SELECT value FROM json_each(?))"

    return _SQLITE_LIST.sub(pack_list, statement), tuple(packed_parameters)


def _pack_postgresql_lists(
    statement: str, parameters: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    packed_parameters = dict(parameters)

    def pack_list(match: re.Match[str]) -> str:
        is_negated, first_name, cast = match.group(1, 2, 3)
        array_name = f"{first_name}_array"
        packed_parameters[array_name] = [
            parameters[name] for name, _ in re.findall(_PLACEHOLDER, match[0])
        ]
        operator = "<> ALL" if is_negated else "= ANY"
        return f" {operator} (%({array_name})s{f'{cast}[]' if cast else ''})"

    return _POSTGRESQL_LIST.sub(pack_list, statement), packed_parameters


def pack_long_lists(
    connection: sa.Connection,
    cursor: object,
    statement: str,
    parameters: Any,
    context: object,
    executemany: bool,
) -> tuple[str, Any]:
    """Handle SQLAlchemy's `before_cursor_execute` event, returning what to execute."""
    if executemany or len(parameters) <= MAX_PARAMETER_COUNT:
        return statement, parameters
    if connection.dialect.name == "sqlite":
        return _pack_sqlite_lists(statement, parameters)
    return _pack_postgresql_lists(statement, parameters)
