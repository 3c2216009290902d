"""The file storage at REID_STORAGE_URL, which may be any fsspec URL."""

import hashlib
import os
import re
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

lazy import fsspec

from app.errors import InvalidError
from app.runtime.file_permissions import is_shared_with_group, restrict_permissions
from models.atomic_files import sync_to_disk, write_atomically
from models.errors import ModelError

_URL_CREDENTIALS = re.compile(r"(?<=://)(?:(?!://).)*@|\?.*")
# `s3://$UNSET` would use directory names as buckets, and a relative path varies by process.
_AMBIGUOUS_LOCATION = re.compile(r"[\w+]+:///*$|s3:///|file://[^/~]")
_SECRET_VARIABLE = re.compile("KEY|SECRET|TOKEN|PASSWORD|CONNECTION_STRING")
_MIN_SECRET_LENGTH = 4
_MAX_BACKOFF_SECONDS = 10
VIDEO_DIRECTORY = "videos"
_DIRECTORIES = ("heads", "networks", "checkpoints", VIDEO_DIRECTORY)


class StorageError(ModelError):
    """The storage is unreachable or rejected the request. A retry may succeed."""


class _MissingKeyError(Exception):
    """Aborts the atomic write of a download whose key does not exist."""


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Storage:
    """A key-value store of files, with atomic writes.

    Attributes:
        on_outage: if set, `call_with_retry` passes each failure to it and retries.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self.name = _URL_CREDENTIALS.sub("", url)
        self.on_outage: Callable[[StorageError], None] | None = None
        scheme = re.match(r"([\w+]+)(://|::)", url)
        if _AMBIGUOUS_LOCATION.match(url) or not (scheme or Path(url).is_absolute()):
            raise InvalidError(
                "REID_STORAGE_URL must be a URL, such as s3://BUCKET/PREFIX or file:///DIRECTORY"
            )
        try:
            fsspec.get_filesystem_class(scheme[1] if scheme else "file")
        except (ValueError, ImportError) as error:
            raise InvalidError(f"REID_STORAGE_URL: {error}") from None
        self._local_root: Path | None = None
        if not scheme or scheme[0] == "file://":
            self._local_root = Path(fsspec.url_to_fs(url)[1])
            restrict_permissions(*(self._local_root / name for name in _DIRECTORIES))

    def _redact_secrets(self, text: str) -> str:
        secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
        for part in _URL_CREDENTIALS.findall(self._url):
            secrets += re.split("[:@?&=]", part) + re.split("[:@?&=]", unquote(part))
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "***")
        return _URL_CREDENTIALS.sub("", text)

    @contextmanager
    def _open_key(self, key: str) -> Iterator[tuple[Any, str]]:
        try:
            filesystem, root = fsspec.url_to_fs(self._url)
            filesystem.invalidate_cache()  # Other machines write here too.
            yield filesystem, f"{root.rstrip('/')}/{key}"
        except Exception as error:  # Each backend has its own exception types.
            cause = self._redact_secrets(" ".join(str(error).split()) or type(error).__name__)
            raise StorageError(f"cannot use the storage at {self.name}: {cause}") from None

    def call_with_retry[Result](self, action: Callable[[], Result]) -> Result:
        backoff_seconds = 0.5
        while True:
            try:
                return action()
            except StorageError as error:
                if self.on_outage is None:
                    raise
                self.on_outage(error)
            time.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)

    def has_key(self, key: str) -> bool:
        # fsspec's `exists` would report an outage as a missing file.
        with self._open_key(key) as (filesystem, path), suppress(FileNotFoundError):
            return bool(filesystem.info(path))
        return False

    def list_names(self, directory: str) -> list[str]:
        with self._open_key(directory) as (filesystem, path), suppress(FileNotFoundError):
            return [entry.rpartition("/")[2] for entry in filesystem.ls(path, detail=False)]
        return []

    def read(self, key: str) -> bytes | None:
        with self._open_key(key) as (filesystem, path), suppress(FileNotFoundError):
            return bytes(filesystem.cat_file(path))
        return None

    def upload_file(self, file: Path, key: str) -> None:
        file.stat()  # A missing local file must not be reported as an outage.
        with self._open_key(key) as (filesystem, path):
            if (
                filesystem.async_impl
            ):  # An object store has no directories, and its uploads are atomic.
                filesystem.put_file(str(file), path)
            else:
                filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
                filesystem.put_file(str(file), temporary_path := f"{path}.{uuid.uuid4().hex}.part")
                if self._local_root:
                    _set_permissions(Path(temporary_path), self._local_root)
                    sync_to_disk(Path(temporary_path))
                filesystem.mv(temporary_path, path)

    def download_file(self, key: str, sha256: str, file: Path) -> bool:
        """Download `key` to `file`, verifying `sha256`. Return False if `key` is missing."""
        file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(_MissingKeyError), write_atomically(file) as temporary_path:
            if not self._download_key(key, temporary_path):
                raise _MissingKeyError
            if compute_sha256(temporary_path) != sha256:
                raise ModelError(f"{key} in the storage at {self.name} is damaged")
            return True
        return False

    def _download_key(self, key: str, file: Path) -> bool:
        with self._open_key(key) as (filesystem, path), suppress(FileNotFoundError):
            filesystem.get_file(path, str(file))
            return True
        return False

    def delete(self, key: str) -> None:
        with self._open_key(key) as (filesystem, path), suppress(FileNotFoundError):
            filesystem.rm_file(path)


def _set_permissions(file: Path, root: Path) -> None:
    """Make `file` and its directory private, unless their group may write `root`."""
    is_shared = is_shared_with_group(root) and file.stat().st_gid == root.stat().st_gid
    mask = 0o770 if is_shared else 0o700
    file.chmod(0o666 & mask)
    with suppress(PermissionError):  # Another user of the group created the directory.
        file.parent.chmod(file.parent.stat().st_mode & stat.S_ISGID | mask)
