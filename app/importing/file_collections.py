"""Lists and reads the files of a directory, or of a zip archive without extracting it."""

import operator
import os
import posixpath
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from app.errors import InvalidError, TooLargeError
from app.importing.entries import ImportEntry, read_file
from app.schemas.values import check_image_size
from app.settings import MEGABYTE

MAX_MEMBERS, MAX_COMPRESSION_RATIO = 2_000_000, 100
MAX_TEXT_BYTES = 256 * MEGABYTE
_IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jfif|png|bmp|webp|tiff?|hei[cf]|avif|gif|jp2|j2k|p[bgpn]m|qoi|tga|pcx)$", re.I
)
# Thumbnails, snapshots and deleted files of operating systems and network storage.
_IGNORED_NAMES = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "lost+found"),
    *("$recycle.bin", "system volume information"),
    *("@eadir", "@tmp", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb"),
}


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_SUFFIX.search(name))


def _is_ignored(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name.lower() in _IGNORED_NAMES


def _count_shared_parts(first_path: str, second_path: str) -> int:
    """Return the number of trailing components that two paths have in common."""
    matches = map(
        operator.eq, reversed(first_path.split("/")), reversed(second_path.split("/")), strict=False
    )
    return sum(takewhile(bool, matches))


class FileCollection(ABC):
    """Files by their relative names, with `/` as the separator. `path` is the source's own."""

    path: Path

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @abstractmethod
    def read_bytes(self, name: str, max_bytes: int) -> bytes: ...

    def read_text(self, name: str, encoding: str) -> str:
        try:
            return self.read_bytes(name, MAX_TEXT_BYTES).decode(encoding)
        except (InvalidError, TooLargeError) as error:
            raise type(error)(f"{name}: {error}") from None

    def list_entries(self, max_bytes: int) -> list[ImportEntry]:
        return [ImportEntry(name, partial(self.read_bytes, name, max_bytes)) for name in self.names]

    @cached_property
    def _names_by_basename(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            names[normalize("NFC", posixpath.basename(name))].append(name)
        return names

    def match_unicode_form(self, name: str) -> str:
        """Return `name` as it is stored. macOS decomposes accents, and other systems do not."""
        if name.isascii():
            return name
        forms = name, normalize("NFC", name), normalize("NFD", name)
        return next((form for form in forms if form in self), name)

    def find_name(self, reference: str, directory: str = "") -> str | None:
        """Return the file that `reference` names, in an annotation file that is in `directory`.

        Tools write paths of other machines, so the file with the longest common suffix is used.
        """
        reference = reference.replace("\\", "/")
        name = self.match_unicode_form(posixpath.normpath(posixpath.join(directory, reference)))
        if name in self:
            return name
        names = self._names_by_basename.get(normalize("NFC", posixpath.basename(reference)), [])
        scores = [_count_shared_parts(name, reference) for name in names]
        best_score = max(scores, default=0)
        best_names = [
            name for name, score in zip(names, scores, strict=True) if score == best_score
        ]
        if len(best_names) > 1:
            raise InvalidError(
                f"{reference} could be {best_names[0]} or {best_names[1]}; "
                "set --frames to their directory"
            )
        return best_names[0] if best_names else None


class DirectoryFiles(FileCollection):
    def __init__(self, path: Path) -> None:
        self.path = path

    def _iterate_names(self) -> Iterator[str]:
        """Yield the files under `path`, following symlinks and visiting each directory once."""
        visited_paths: set[str] = set()
        errors: list[OSError] = []
        walk = os.walk(self.path, onerror=errors.append, followlinks=True)
        for directory, subdirectories, names in walk:
            if (real_path := os.path.realpath(directory)) in visited_paths:
                subdirectories.clear()
                continue
            visited_paths.add(real_path)
            subdirectories[:] = sorted(name for name in subdirectories if not _is_ignored(name))
            prefix = "".join(f"{part}/" for part in Path(directory).relative_to(self.path).parts)
            yield from (prefix + name for name in sorted(names) if not _is_ignored(name))
        if errors:
            raise errors[0]

    @cached_property
    def names(self) -> list[str]:
        return list(self._iterate_names())

    def __contains__(self, name: str) -> bool:
        return (self.path / name).is_file()

    def read_bytes(self, name: str, max_bytes: int) -> bytes:
        return read_file(self.path / name, max_bytes)


def open_archive(path: Path, encoding: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding=encoding)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InvalidError(f"{path} cannot be read as a zip archive: {error}") from None


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, max_bytes: int) -> bytes:
    check_image_size(member.file_size, max_bytes)
    if member.flag_bits & 1:
        raise InvalidError("it is encrypted; unpack the archive first")
    # Python cannot limit how much the other methods unpack at a time.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidError("it is not compressed by deflate; unpack the archive first")
    try:
        with archive.open(member) as file:
            return file.read(member.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InvalidError(f"the archive is damaged there ({error})") from None


class ArchiveFiles(FileCollection):
    def __init__(self, path: Path, archive: zipfile.ZipFile, max_bytes: int) -> None:
        members = archive.infolist()
        if len(members) > MAX_MEMBERS:
            raise TooLargeError(f"the archive is over the limit of {MAX_MEMBERS} files")
        max_total_bytes = MAX_COMPRESSION_RATIO * path.stat().st_size + max_bytes
        if sum(member.file_size for member in members) > max_total_bytes:
            raise TooLargeError(
                f"the archive unpacks to over {MAX_COMPRESSION_RATIO} times its size"
            )
        self.path, self._archive = path, archive
        self._members: list[tuple[str, zipfile.ZipInfo]] = []  # A name can occur several times.
        for member in sorted(members, key=lambda member: member.filename):
            name = member.filename.replace("\\", "/")
            member_path = PurePosixPath(name)
            if not (name.endswith("/") or any(map(_is_ignored, member_path.parts))):
                self._members.append((str(member_path), member))
        self._member_by_name = dict(self._members)

    @cached_property
    def names(self) -> list[str]:
        return list(self._member_by_name)

    def __contains__(self, name: str) -> bool:
        return name in self._member_by_name or posixpath.normpath(name) in self._member_by_name

    def read_bytes(self, name: str, max_bytes: int) -> bytes:
        if name not in self:
            raise InvalidError("there is no such file")
        member = self._member_by_name.get(name) or self._member_by_name[posixpath.normpath(name)]
        return _read_member(self._archive, member, max_bytes)

    def list_entries(self, max_bytes: int) -> list[ImportEntry]:
        return [
            ImportEntry(name, partial(_read_member, self._archive, member, max_bytes))
            for name, member in self._members
        ]
