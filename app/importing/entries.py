"""The output of every reader: images that are named and labelled, but not yet read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from app.errors import InvalidError
from app.schemas.values import check_image_size
from reid_client import Fields


@dataclass(slots=True)
class ImportEntry:
    """An image to import. It is rejected if `error` is set or `read` raises an error."""

    name: str
    read: Callable[[], bytes]
    fields: Fields = field(default_factory=Fields)
    error: str | None = None

    @classmethod
    def from_error(cls, name: str, cause: object) -> ImportEntry:
        return cls(name, bytes, error=str(cause))


@dataclass(frozen=True)
class Listing:
    """The entries of a source, and `notes` that tell the user how it was interpreted."""

    entries: list[ImportEntry]
    notes: list[str]


def read_file(path: Path, max_bytes: int) -> bytes:
    if not path.is_file():
        raise InvalidError("there is no such file")
    check_image_size(path.stat().st_size, max_bytes)
    return path.read_bytes()
