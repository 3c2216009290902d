"""Shared options and helpers of the commands that call a running service."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated

import typer
lazy import httpx

from app.errors import InvalidError
from app.escaping import write_csv
from app.settings import Settings
lazy from reid_client import Client

Url = Annotated[
    str | None,
    typer.Option(envvar="REID_URL", help="The service. By default, this machine's at REID_PORT."),
]
Key = Annotated[
    str | None, typer.Option(envvar="REID_API_KEY", help="Other users can see an option's value.")
]
InGallery = Annotated[str, typer.Option(help="The gallery's name.")]
LabelFilter = Annotated[list[str] | None, typer.Option(help="Filter by this value. Repeatable.")]
TimeBound = Annotated[str | None, typer.Option(help="A time of capture, in RFC 3339.")]


def create_client(url: str | None, key: str | None, gallery: str) -> Client:
    url = url or f"http://127.0.0.1:{Settings().port}"
    try:
        if httpx.URL(url).scheme not in ("http", "https"):
            raise InvalidError("--url starts with http:// or https://")
    except httpx.InvalidURL as error:
        raise InvalidError(f"--url: {error}") from None
    return Client(url, key=key and key.strip(), gallery=gallery)


def save_csv(path: Path, columns: Sequence[str], records: Iterable[object]) -> None:
    """Write CSV to `path` with a UTF-8 BOM for Excel, or to standard output if it is `-`."""
    if str(path) == "-":
        return write_csv(sys.stdout, columns, records)
    with TemporaryFile("w+", encoding="utf-8", newline="") as temporary_file:
        write_csv(temporary_file, columns, records)  # A failed call must not leave a partial file.
        temporary_file.seek(0)
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            return shutil.copyfileobj(temporary_file, file)
