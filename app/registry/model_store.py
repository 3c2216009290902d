"""Stores networks and heads in the data directory, or in remote storage with a local cache.

The storage has `heads/SHA256`, and `networks/NAME.SHA256` for each file of a network. The manifest
`networks/NAME.json` is written last and only once, and commits the network.
"""

import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from app.database.connection import Database
from app.database.tables import job_outputs
from app.registry.model_files import (
    SPEC_FILE,
    create_staging_directory,
    export_source,
    get_head_path,
    store_head,
)
from app.registry.model_record import HeadRecord, Model
from app.registry.storage import Storage, compute_sha256
from app.settings import Settings
from models.atomic_files import sync_to_disk
from models.errors import ModelError
from models.extractors.sources import Source
from models.extractors.spec import NETWORK_FILE, WEIGHTS_FILE, NetworkSpec
from models.learning.head import Head

# The bfloat16 files are not published, since they are specific to the local machine.
_PUBLISHED_FILES = (NETWORK_FILE, WEIGHTS_FILE, SPEC_FILE)
# The hash of each file, by its name.
_MANIFEST = TypeAdapter(dict[str, str])


def list_networks(model: Model) -> list[NetworkSpec]:
    return [spec for spec in model.extractors if isinstance(spec, NetworkSpec)]


@contextmanager
def _hold_global_lock(database: Database, kind: str, name: str = "") -> Iterator[None]:
    """Hold a lock across all database clients, since few storages have conditional writes."""
    if database.file:
        with FileLock(f"{database.file}.{kind}.lock"):
            yield
        return
    with database.read() as connection:
        # A crashed host would otherwise hold the lock for hours.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        lock_id = zlib.crc32((name or kind).encode())
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock_id)))
        yield


class ModelStore:
    """Reads and writes model files.

    Attributes:
        job_id: the job that this process runs. Its outputs are recorded before they are stored.
    """

    def __init__(self, database: Database, settings: Settings) -> None:
        self.directory = settings.model_store
        self.storage = Storage(settings.storage_url) if settings.storage_url else None
        self._database, self._precision = database, settings.precision
        self.job_id: int | None = None

    def lock_files(self) -> AbstractContextManager[None]:
        """Return a lock that blocks the garbage collection of unreferenced model files."""
        return _hold_global_lock(self._database, "files")

    def _record_output(self, name: str) -> None:
        if self.job_id:
            row = {"job_id": self.job_id, "name": name}
            with self.lock_files(), self._database.write() as connection:
                connection.execute(job_outputs.delete().filter_by(**row))
                connection.execute(job_outputs.insert(), row)

    def _create_write_lock(self) -> FileLock:
        self.directory.mkdir(parents=True, exist_ok=True)
        return FileLock(self.directory / "export.lock")

    def fetch_head(self, head: HeadRecord) -> Path:
        file, storage = get_head_path(self.directory, head), self.storage
        if storage and not file.exists():
            download_head = partial(
                storage.download_file, f"heads/{head.sha256}", head.sha256, file
            )
            if not storage.call_with_retry(download_head):
                raise _create_missing_error(storage, f"the head {head.sha256}")
        return file

    def fetch_network(self, spec: NetworkSpec) -> Path:
        directory = self.directory / spec.folder
        if self.storage and not directory.exists() and not self._download_network(directory):
            raise _create_missing_error(self.storage, f"the network {spec.folder}")
        return directory

    def store_head(self, head: Head) -> HeadRecord:
        record = store_head(self.directory, head, self.job_id, self._record_output)
        self._publish_head(record)
        return record

    def store_network(self, write_files: Callable[[Path], NetworkSpec]) -> NetworkSpec:
        self._record_output(name := uuid.uuid4().hex[:20])
        with create_staging_directory(self.directory / name) as staging_directory:
            spec = write_files(staging_directory)
            (staging_directory / SPEC_FILE).write_text(spec.model_dump_json(), encoding="utf-8")
            spec.open(staging_directory.parent, self._precision)
            self._commit_network(staging_directory)
        return spec

    def export_network(self, source: Source) -> NetworkSpec:
        """Export `source` and return its spec. Reuse a local or published export if one exists."""
        directory = self.directory / source.compute_fingerprint()
        with self._create_write_lock():
            if not directory.exists() and not self._download_network(directory):
                with create_staging_directory(directory) as staging_directory:
                    export_source(source, staging_directory)
                    self._commit_network(staging_directory)
        return NetworkSpec.model_validate_json((directory / SPEC_FILE).read_bytes())

    def unpack_network(self, name: str, write_files: Callable[[Path], None]) -> None:
        """Write a network locally only, so that it can be validated before it is published."""
        with self._create_write_lock():
            if not (self.directory / name).exists():
                with create_staging_directory(self.directory / name) as staging_directory:
                    write_files(staging_directory)
                    staging_directory.rename(self.directory / name)

    def publish_model(self, model: Model) -> None:
        """Upload the local files of `model` that the storage does not have."""
        if model.head:
            self._publish_head(model.head)
        for spec in list_networks(model):
            self.publish_network(spec)

    def publish_network(self, spec: NetworkSpec) -> None:
        directory = self.directory / spec.folder
        if self.storage and directory.exists():
            with self._create_write_lock():
                if not self._try_publish(directory):
                    self._download_network(directory, overwrite=True)

    def check_storage(self) -> None:
        if self.storage:
            self.storage.has_key("heads")

    def _publish_head(self, head: HeadRecord) -> None:
        file, key, storage = (
            get_head_path(self.directory, head),
            f"heads/{head.sha256}",
            self.storage,
        )
        if storage and file.exists() and not storage.call_with_retry(partial(storage.has_key, key)):
            storage.call_with_retry(partial(storage.upload_file, file, key))

    def _commit_network(self, staging_directory: Path) -> None:
        """Move a staged network into the store, or download a published one with the same name."""
        for file in _list_published_files(staging_directory):
            sync_to_disk(file)
        if self._try_publish(staging_directory):
            staging_directory.rename(self.directory / staging_directory.name)
        else:
            self._download_network(self.directory / staging_directory.name)

    def _try_publish(self, directory: Path) -> bool:
        """Publish a network. Return False if different files are published under its name."""
        if (storage := self.storage) is None:
            return True
        local_hashes = {
            file.name: compute_sha256(file) for file in _list_published_files(directory)
        }

        def upload_network() -> bool:
            if (published_hashes := _read_manifest(storage, directory.name)) is None:
                for name, sha256 in local_hashes.items():
                    storage.upload_file(directory / name, f"networks/{directory.name}.{sha256}")
                with (
                    _hold_global_lock(self._database, "publish", directory.name),
                    TemporaryDirectory() as temporary_directory,
                ):
                    if (published_hashes := _read_manifest(storage, directory.name)) is None:
                        (file := Path(temporary_directory, "manifest")).write_bytes(
                            _MANIFEST.dump_json(local_hashes)
                        )
                        storage.upload_file(file, f"networks/{directory.name}.json")
                        return True
                for unused_hash in set(local_hashes.values()) - set(published_hashes.values()):
                    storage.delete(f"networks/{directory.name}.{unused_hash}")
            return published_hashes == local_hashes

        return storage.call_with_retry(upload_network)

    def _download_network(self, directory: Path, *, overwrite: bool = False) -> bool:
        """Download the network named like `directory`. Return False if it is not published."""
        storage = self.storage
        if not storage or not (
            files := storage.call_with_retry(lambda: _read_manifest(storage, directory.name))
        ):
            return False
        self.directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self.directory) as temporary_directory:
            staging_directory = Path(temporary_directory, "new")
            for name in files.keys() & _PUBLISHED_FILES:
                key = f"networks/{directory.name}.{files[name]}"
                if not storage.call_with_retry(
                    partial(storage.download_file, key, files[name], staging_directory / name)
                ):
                    raise _create_missing_error(storage, f"{name} of the network {directory.name}")
            if overwrite:
                directory.rename(Path(temporary_directory, "old"))
            try:
                staging_directory.rename(directory)
            except OSError:
                if not directory.exists():  # Otherwise a concurrent download created it.
                    raise
        return True


def _list_published_files(directory: Path) -> list[Path]:
    return [directory / name for name in _PUBLISHED_FILES if (directory / name).exists()]


def _read_manifest(storage: Storage, name: str) -> dict[str, str] | None:
    data = storage.read(key := f"networks/{name}.json")
    try:
        return None if data is None else _MANIFEST.validate_json(data)
    except ValidationError:
        raise ModelError(f"{key} in the storage at {storage.name} is damaged") from None


def _create_missing_error(storage: Storage, description: str) -> ModelError:
    return ModelError(
        f"{description} is not in the storage at {storage.name}; "
        "to publish it, start `reid serve` on the data directory that holds it"
    )
