"""The backup file: an uncompressed ZIP, which has a checksum for each member.

`manifest.json` describes the other members. Each table has parts: `tables/TABLE/N.json` lists
rows with each binary value replaced by its length, and `N.bin` concatenates those values.
`models/` has the same layout as in the data directory.
"""

import io
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, StringConstraints

from app.errors import InvalidError
from app.settings import MEGABYTE

FORMAT_VERSION = 1
MODELS_PREFIX = "models/"
_MANIFEST = "manifest.json"
_PART_BYTES = 4 * MEGABYTE
_MAX_JSON_BYTES = 1024 * MEGABYTE
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    LookupError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)

_Count = Annotated[int, Field(ge=0, lt=2**62)]
_ModelFile = Annotated[
    str,
    StringConstraints(pattern=r"^(head-[0-9a-f]{64}\.safetensors|\w[\w-]{0,99}/\w[\w.-]{0,99})$"),
]


class TableRecord(BaseModel):
    columns: list[str]
    binary: list[int] = Field(description="The indexes of the binary columns.")
    rows: _Count = 0
    parts: _Count = 0
    last_id: _Count | None = Field(default=None, description="The highest id ever allocated.")


class Manifest(BaseModel):
    reid_backup: Literal[1] = 1
    release: str
    revision: str
    created_at: AwareDatetime
    tables: dict[str, TableRecord] = {}
    files: list[_ModelFile] = []


def batch_by_size[T](items: Iterable[T], get_size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield batches that end with the item that brings their total size to `_PART_BYTES`."""
    batch, batch_bytes = [], 0
    for item in items:
        batch.append(item)
        batch_bytes += get_size(item)
        if batch_bytes >= _PART_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _format_time(value: datetime) -> str:
    """Format `value` as SQLAlchemy does for SQLite, which compares times as text."""
    return value.isoformat(" ", "microseconds")


class ArchiveWriter:
    def __init__(self, archive: zipfile.ZipFile, manifest: Manifest) -> None:
        self._zip, self.manifest = archive, manifest

    def add_file(self, name: str, file: Path) -> None:
        self._zip.write(file, MODELS_PREFIX + name)
        self.manifest.files.append(name)

    def add_table(
        self, name: str, record: TableRecord, batches: Iterable[Sequence[Sequence[Any]]]
    ) -> None:
        self.manifest.tables[name] = record
        json_chunks: list[str] = []
        values: list[bytes] = []
        size = 0

        def write_part() -> None:
            self._zip.writestr(f"tables/{name}/{record.parts}.json", f"[{','.join(json_chunks)}]")
            self._zip.writestr(f"tables/{name}/{record.parts}.bin", b"".join(values))
            record.parts += 1
            json_chunks.clear()
            values.clear()

        for batch in batches:
            rows = [list(row) for row in batch]
            for row in rows if record.binary else ():
                for index in record.binary:
                    if (value := row[index]) is not None:
                        values.append(value)
                        row[index] = len(value)
                        size += len(value)
            json_chunks.append(json.dumps(rows, default=_format_time, separators=(",", ":"))[1:-1])
            size += len(json_chunks[-1])
            record.rows += len(rows)
            if size > _PART_BYTES:
                write_part()
                size = 0
        if json_chunks:
            write_part()

    def write_manifest(self) -> None:
        self._zip.writestr(_MANIFEST, self.manifest.model_dump_json(indent=1))


class ArchiveReader:
    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._zip, self._path = archive, path
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it has compressed members")
        manifest = self._read_json(_MANIFEST)
        if manifest["reid_backup"] > FORMAT_VERSION:
            raise InvalidError(f"a later release wrote {path}; restore it with that release")
        self.manifest = Manifest.model_validate(manifest)

    def _read_json(self, name: str) -> Any:
        if self._zip.getinfo(name).file_size > _MAX_JSON_BYTES:
            raise ValueError(f"{name} is too large")
        return json.loads(self._zip.read(name))

    def open_file(self, name: str) -> io.BufferedIOBase:
        return self._zip.open(MODELS_PREFIX + name)  # type: ignore[return-value]

    def _read_rows(self, table: str, part: int) -> Iterator[list[Any]]:
        record = self.manifest.tables[table]
        with self._zip.open(f"tables/{table}/{part}.bin") as values:
            for stored_row in self._read_json(f"tables/{table}/{part}.json"):
                if type(stored_row) is not list or len(stored_row) != len(record.columns):
                    raise ValueError(f"a row of {table} has the wrong shape")
                row = stored_row.copy()  # The parsed JSON must not keep the values alive.
                for index in record.binary:
                    if (length := row[index]) is not None:
                        row[index] = values.read(length)
                        if len(row[index]) != length:
                            raise ValueError(f"values of {table} are missing")
                yield row
            if values.read(1):  # The checksum is verified only at the end of the member.
                raise ValueError(f"{table} has values that belong to no row")

    def read_batches(self, table: str) -> Iterator[list[list[Any]]]:
        """Yield the rows of `table` in batches bounded by bytes, however large a stored part is."""
        record = self.manifest.tables[table]

        def get_size(row: list[Any]) -> int:
            return sum(len(row[index] or b"") for index in record.binary)

        for part in range(record.parts):
            yield from batch_by_size(self._read_rows(table, part), get_size)

    def verify_members(self) -> None:
        """Read every member, which verifies its checksum and the row counts."""
        with _translate_read_errors(self._path):
            for table, record in self.manifest.tables.items():
                if sum(map(len, self.read_batches(table))) != record.rows:
                    raise ValueError(f"rows of {table} are missing")
            for name in self.manifest.files:
                with self.open_file(name) as member:
                    while member.read(MEGABYTE):
                        pass


def create_corruption_error(path: Path, cause: object) -> InvalidError:
    line = ascii(str(cause).partition("\n")[0][:200])[1:-1]
    return InvalidError(f"{path} is damaged, truncated, or not a backup: {line}")


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_READ_ERRORS, OSError) as error:  # A wrong offset fails as a seek.
        raise create_corruption_error(path, error) from None


@contextmanager
def read_archive(path: Path) -> Iterator[ArchiveReader]:
    with path.open("rb") as file:
        with _translate_read_errors(path):
            reader = ArchiveReader(zipfile.ZipFile(file), path)
        yield reader
