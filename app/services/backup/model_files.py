"""Lists, extracts and deletes the model files of a backup or a restore."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from app.database.connection import Database
from app.database.tables import job_outputs, models
from app.registry.model_files import SPEC_FILE, get_head_path
from app.registry.model_record import Model
from app.registry.model_store import ModelStore, list_networks
from app.services.backup.archive import ArchiveReader
from app.services.models.file_collector import delete_unreferenced_files
from models.atomic_files import sync_to_disk
from models.extractors.spec import NETWORK_FILE, WEIGHTS_FILE

_REQUIRED_FILES = (NETWORK_FILE,)
_OPTIONAL_FILES = (WEIGHTS_FILE, SPEC_FILE)
_NO_JOB = 0
_IS_ORPHANED = job_outputs.c.job_id == _NO_JOB


def read_models(connection: sa.Connection) -> list[Model]:
    """Return the models that are not removed, reading only columns of every schema revision."""
    names = "name", "extractors", "head", "dimension", "created_at"
    query = sa.select(*(models.c[name] for name in names)).where(~models.c.removed)
    return [Model(**row) for row in connection.execute(query).mappings()]


def list_model_files(store: ModelStore, model: Model) -> Iterator[Path]:
    """Yield the local paths of the files of `model`, downloading them if necessary."""
    if model.head:
        yield store.fetch_head(model.head)
    for spec in list_networks(model):
        directory = store.fetch_network(spec)
        yield from (directory / name for name in _REQUIRED_FILES)
        yield from (directory / name for name in _OPTIONAL_FILES if (directory / name).exists())


def _list_required_files(model: Model) -> list[str]:
    heads = [get_head_path(Path(), model.head).name] if model.head else []
    return heads + [
        f"{spec.folder}/{name}" for spec in list_networks(model) for name in _REQUIRED_FILES
    ]


def find_incomplete_models(archive: ArchiveReader, restored_models: Sequence[Model]) -> list[str]:
    """Return the names of models with files missing from the manifest, whose paths are safe."""
    names = set(archive.manifest.files)
    return [
        model.name for model in restored_models if not names.issuperset(_list_required_files(model))
    ]


def _extract_file(archive: ArchiveReader, name: str, file: Path) -> None:
    with archive.open_file(name) as member, file.open("wb") as output_file:
        shutil.copyfileobj(member, output_file)
    sync_to_disk(file)


def _extract_network(archive: ArchiveReader, directory: str, temporary_path: Path) -> None:
    temporary_path.mkdir()
    for name in (*_REQUIRED_FILES, *_OPTIONAL_FILES):
        if f"{directory}/{name}" in archive.manifest.files:
            _extract_file(archive, f"{directory}/{name}", temporary_path / name)


def extract_model_files(
    archive: ArchiveReader, store: ModelStore, restored_models: Sequence[Model]
) -> None:
    """Extract and publish the files of `restored_models`, whose names are content hashes."""
    store.directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=store.directory) as temporary_directory:
        for head in {
            get_head_path(store.directory, model.head) for model in restored_models if model.head
        }:
            _extract_file(archive, head.name, temporary_path := Path(temporary_directory, "head"))
            temporary_path.replace(head)
        for directory in {
            spec.folder for model in restored_models for spec in list_networks(model)
        }:
            # Replace an existing directory, since it may be corrupt.
            _extract_network(
                archive, directory, extracted_path := Path(temporary_directory, directory)
            )
            if (store.directory / directory).exists():
                (store.directory / directory).rename(Path(temporary_directory, f"{directory}.old"))
            extracted_path.rename(store.directory / directory)
    for model in restored_models:
        store.publish_model(model)


def read_stored_names(connection: sa.Connection) -> set[str]:
    """Return the names of the heads and networks that the database references."""
    names = set(connection.scalars(sa.select(job_outputs.c.name)))
    for model in read_models(connection):
        names |= {spec.folder for spec in list_networks(model)}
        names |= {model.head.sha256} if model.head else set()
    return names


def mark_orphaned(connection: sa.Connection, names: set[str]) -> None:
    """Mark `names` for garbage collection unless a model references them. Survives a crash."""
    connection.execute(job_outputs.delete().where(_IS_ORPHANED, job_outputs.c.name.in_(names)))
    if names:
        connection.execute(
            job_outputs.insert(), [{"job_id": _NO_JOB, "name": name} for name in names]
        )


def delete_orphaned_files(database: Database, store: ModelStore) -> None:
    """Delete the orphaned files, since a head can contain descriptors of deleted images."""
    delete_unreferenced_files(database, store)
    with database.write() as connection:
        connection.execute(job_outputs.delete().where(_IS_ORPHANED))
