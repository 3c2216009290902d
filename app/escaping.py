"""Escapes user text against formula injection in CSV and control sequences in terminals."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import batched
from operator import attrgetter
from types import NoneType
from typing import Any, TextIO

_ROWS_PER_CHUNK = 5000
# A spreadsheet that splits at semicolons or tabs begins a cell after each of them too.
_SEPARATOR, _FORMULA = r"[;\t\r\n]", r"""(?=[\s"']*[=+\-@])"""
_CELL_START, _ANY_FORMULA = f"(^|{_SEPARATOR})", re.compile(_SEPARATOR + _FORMULA)
_UNESCAPED_FORMULA, _ESCAPED_FORMULA = (
    re.compile(_CELL_START + _FORMULA),
    re.compile(f"{_CELL_START}'{_FORMULA}"),
)


def escape_formula(text: str) -> str:
    return _UNESCAPED_FORMULA.sub(lambda start: start[1] + "'", text)


def unescape_formula(text: str) -> str:
    return _ESCAPED_FORMULA.sub(r"\1", text)


def escape_control_characters(text: object) -> str:
    """Escape non-printable characters, so that `text` cannot inject terminal sequences."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )


def _format_cell(value: object, format_text: Callable[[str], str]) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list):
        return ",".join(map(str, value))
    return escape_formula(format_text(value)) if isinstance(value, str) else value


def _format_column(values: Sequence[Any], format_text: Callable[[str], str]) -> Iterable[object]:
    """Format one column's `values`, with a fast path for columns that need no escaping."""
    value_types = set(map(type, values)) - {NoneType}
    if value_types <= {int, float, bool}:
        return values
    if (
        value_types == {str}
        and format_text is str
        and not _ANY_FORMULA.search("|\n".join(["", *filter(None, values)]))
    ):
        return values
    return [_format_cell(value, format_text) for value in values]


def format_csv_pages(
    columns: Sequence[str],
    pages: Iterable[Mapping[str, Sequence[Any]]],
    format_text: Callable[[str], str] = str,
) -> Iterator[str]:
    """Yield a CSV header, then the text of each of `pages`, which has the values of `columns`."""
    yield _format_rows([columns])
    for page in pages:
        formatted_columns = (_format_column(page[name], format_text) for name in columns)
        yield _format_rows(zip(*formatted_columns, strict=True))


def iterate_csv_chunks(
    columns: Sequence[str], records: Iterable[object], format_text: Callable[[str], str] = str
) -> Iterator[str]:
    """Yield CSV text in chunks of rows. Each of `columns` is an attribute of the `records`."""
    pages = (
        {name: [*map(attrgetter(name), batch)] for name in columns}
        for batch in batched(records, _ROWS_PER_CHUNK, strict=False)
    )
    return format_csv_pages(columns, pages, format_text)


def _format_rows(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(buffer := io.StringIO()).writerows(rows)
    return buffer.getvalue()


def write_csv(file: TextIO, columns: Sequence[str], records: Iterable[object]) -> None:
    file.writelines(
        iterate_csv_chunks(columns, records, escape_control_characters if file.isatty() else str)
    )
