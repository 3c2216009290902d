"""`reid audit`"""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from app.audit.queries import AuditEntry, AuditFilter, list_entries
from app.commands.keys import open_migrated_database
from app.commands.options import AsJson, add_model_options, drop_unset_options
from app.commands.remote import save_csv
from app.database.connection import Database
from app.escaping import escape_control_characters

_PAGE_SIZE = 1000
_DEFAULT_TABLE_ROWS = 50
_MAX_DISPLAYED_IDS = 5


def _iterate_entries(
    database: Database, filters: AuditFilter, page_size: int
) -> Iterator[AuditEntry]:
    cursor: str | None = "0"
    while cursor is not None:
        page = list_entries(database, filters=filters, before=int(cursor), limit=page_size)
        yield from page.items
        cursor = page.next


def _format_subjects(entry: AuditEntry) -> str:
    parts = []
    for kind in ("probes", "images", "jobs"):
        if ids := getattr(entry, kind):
            overflow_suffix = (
                f" and {len(ids) - _MAX_DISPLAYED_IDS} more"
                if len(ids) > _MAX_DISPLAYED_IDS
                else ""
            )
            parts.append(f"{kind} {' '.join(map(str, ids[:_MAX_DISPLAYED_IDS]))}{overflow_suffix}")
    return ", ".join([*parts, *(f"{name}={value}" for name, value in entry.details.items())])


def _print_table(entries: Iterator[AuditEntry]) -> None:
    names = "time, UTC", "key", "address", "action", "call", "outcome", "gallery", "about"
    table = Table(*(Column(name, overflow="fold") for name in names), box=None, pad_edge=False)
    for entry in entries:
        cells = f"{entry.at:%Y-%m-%d %H:%M:%S}", entry.key, entry.address, entry.action, entry.call
        result_cells = entry.outcome, entry.gallery, _format_subjects(entry)
        table.add_row(
            *(Text(escape_control_characters(cell or "")) for cell in (*cells, *result_cells))
        )
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def _print_json(entries: Iterator[AuditEntry]) -> None:
    sys.stdout.write("[")
    for index, entry in enumerate(entries):
        sys.stdout.write((",\n" if index else "") + entry.model_dump_json())
    sys.stdout.write("]\n")


def _to_csv_record(entry: AuditEntry) -> SimpleNamespace:
    """Flatten `entry`. Ids are space-separated, since a spreadsheet reads `1,234` as a number."""
    ids = {kind: " ".join(map(str, getattr(entry, kind))) for kind in ("images", "probes", "jobs")}
    return SimpleNamespace(**dict(entry) | ids | {"details": json.dumps(entry.details)})


@add_model_options([(None, AuditFilter)])
def show_audit_log(
    limit: Annotated[
        int | None,
        typer.Option(min=1, help=f"By default {_DEFAULT_TABLE_ROWS} in a table, otherwise all."),
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="CSV output file, or - for stdout.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show who searched, viewed, exported, changed or erased what, newest first."""
    filters = AuditFilter(**drop_unset_options(options))
    max_entries = min(
        limit or (sys.maxsize if csv or as_json else _DEFAULT_TABLE_ROWS), sys.maxsize
    )
    with open_migrated_database() as database:
        entries = islice(
            _iterate_entries(database, filters, min(max_entries, _PAGE_SIZE)), max_entries
        )
        if csv:
            save_csv(csv, list(AuditEntry.model_fields), map(_to_csv_record, entries))
        elif as_json:
            _print_json(entries)
        else:
            _print_table(entries)
