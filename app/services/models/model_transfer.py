"""Exports, imports and removes models.

An exported model is one safetensors file. Its metadata contains the format version and the model
record, and its tensors contain the bytes of the head, of each network and of the transition
model. It contains no path, code or pickle.
"""

import hashlib
import logging
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import sqlalchemy as sa
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from app.database.bulk import BULK_BATCH_SIZE
from app.database.jobs import UNFINISHED_STATUSES
from app.database.review import comparisons
from app.database.tables import galleries, job_checkpoints, jobs, model_images, models, vectors
from app.database.transitions import transition_models
from app.errors import ConflictError, InvalidError
from app.registry.model_files import store_head
from app.registry.model_record import Model
from app.registry.model_store import ModelStore, list_networks
from app.registry.registry import check_name, insert_model, is_name_taken, is_trained
from app.registry.storage import StorageError
from app.registry.transitions import TransitionRecord, read_trained_transitions, store_transitions
from app.services.context import Context
from app.services.models.file_collector import delete_unreferenced_files
from app.services.models.withdrawal import check_not_withdrawn, contains_descriptors
from models.atomic_files import write_atomically
from models.errors import ModelError
from models.extractors.spec import NETWORK_FILE, WEIGHTS_FILE, ExtractorSpec, NetworkSpec
from models.learning.head_file import load_head
from models.lfs_pointers import reject_lfs_pointer

_FORMAT = "1"
_HEAD = "head"
_TRANSITIONS = "transitions"

log = logging.getLogger(__name__)


def _compute_checksum(tensors: dict[str, np.ndarray], record: str) -> str:
    digest = hashlib.sha256(record.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return digest.hexdigest()


def export_model(context: Context, *, name: str, path: Path) -> None:
    model, store = context.registry.reload_model(name), context.registry.store
    if model.is_external:
        raise ConflictError(f"{name} is an external model, for which the service stores no files")
    files = {_HEAD: store.fetch_head(model.head)} if model.head else {}
    for index, spec in enumerate(model.extractors):
        if isinstance(spec, NetworkSpec):
            network = store.fetch_network(spec)
            files[f"{index}/{NETWORK_FILE}"] = network / NETWORK_FILE
            if (weights := network / WEIGHTS_FILE).exists():
                files[f"{index}/{WEIGHTS_FILE}"] = weights
    tensors = {key: np.fromfile(file, dtype=np.uint8) for key, file in files.items()}
    with context.database.read() as connection:
        if transitions := read_trained_transitions(connection, name):
            tensors[_TRANSITIONS] = np.frombuffer(transitions.encode(), dtype=np.uint8)
    check_not_withdrawn(context, model)
    record = model.model_dump_json()
    metadata = {"reid": _FORMAT, "model": record, "sha256": _compute_checksum(tensors, record)}
    with write_atomically(path) as temporary_path:
        save_file(tensors, temporary_path, metadata)


def _read_model_file(path: Path) -> tuple[Model, dict[str, np.ndarray]]:
    reject_lfs_pointer(path)
    try:
        with safe_open(path, "numpy") as file:
            metadata, keys = file.metadata() or {}, file.keys()
            if "reid" not in metadata:
                raise InvalidError(
                    f"{path} is not an exported model; `reid models add` takes weights"
                )
            if metadata["reid"] != _FORMAT:
                raise InvalidError(
                    f"{path} is in format {metadata['reid']!r}, from a later release"
                )
            tensors = {key: file.get_tensor(key) for key in keys}
        if _compute_checksum(tensors, metadata["model"]) != metadata["sha256"]:
            raise InvalidError(f"{path} is damaged: its checksum is wrong")
        return Model.model_validate_json(metadata["model"]), tensors
    except (SafetensorError, ValidationError, KeyError) as error:
        raise InvalidError(f"{path} is damaged, or is not an exported model") from error


def _store_network(
    store: ModelStore, spec: NetworkSpec, index: int, tensors: dict[str, np.ndarray]
) -> NetworkSpec:
    name = hashlib.sha256(tensors[f"{index}/{NETWORK_FILE}"].data).hexdigest()[:20]

    def write_files(staging_directory: Path) -> None:
        for file in (NETWORK_FILE, WEIGHTS_FILE):
            if f"{index}/{file}" in tensors:
                tensors[f"{index}/{file}"].tofile(staging_directory / file)

    store.unpack_network(name, write_files)
    return spec.model_copy(update={"folder": name})


def _unpack_model(store: ModelStore, model: Model, tensors: dict[str, np.ndarray]) -> Model:
    store.directory.mkdir(parents=True, exist_ok=True)
    extractors: list[ExtractorSpec] = [
        _store_network(store, spec, index, tensors) if isinstance(spec, NetworkSpec) else spec
        for index, spec in enumerate(model.extractors)
    ]
    head = None
    if model.head:
        with TemporaryDirectory(dir=store.directory) as directory:
            tensors[_HEAD].tofile(file := Path(directory, _HEAD))
            head = store_head(store.directory, load_head(file))
    return model.model_copy(update={"extractors": extractors, "head": head})


def _validate_outputs(context: Context, model: Model) -> None:
    pipeline = context.registry.build_pipeline(model)
    outputs = [
        extract(np.full((1, *extractor.size, 3), 128, dtype=np.uint8))
        for extractor, extract in pipeline.methods
    ]
    for camera in range(-1, len(model.cameras)):
        vector = pipeline.head.apply(outputs, np.array([camera])) if pipeline.head else outputs[0]
        if vector.shape != (1, model.dimension) or not np.isfinite(vector).all():
            raise ValueError("its output vectors are not finite or do not match its dimension")


def _find_original_model(context: Context, model: Model) -> Model | None:
    """Return the model that `model` was exported from, if this service trained it."""
    if model.training is None:
        return None
    has_same_fingerprint = (
        models.c.training["fingerprint"].as_string() == model.training.fingerprint
    )
    with context.database.read() as connection:
        candidates = [
            Model(**row)
            for row in connection.execute(models.select().where(has_same_fingerprint)).mappings()
        ]
    for candidate in candidates:
        if (
            candidate.training
            and candidate.training.job
            and candidate.training.read_at == model.training.read_at
        ):
            return candidate
    return None


def _insert_imported_model(
    context: Context,
    model: Model,
    original_model: Model | None,
    transitions: TransitionRecord | None,
) -> None:
    # Job ids and the parent's name are valid only in the exporting service.
    training = model.training and model.training.model_copy(update={"job": None})
    overrides = {"parent": None, "training": training, "created_at": datetime.now(UTC)}
    with context.database.write() as connection:
        insert_model(connection, model.model_copy(update=overrides))
        if transitions:
            store_transitions(connection, model.name, transitions)
        if original_model:  # Copy its image ids, so that an erasure also withdraws the copy.
            rows = sa.select(sa.literal(model.name), model_images.c.image_id, model_images.c.own)
            rows = rows.where(model_images.c.model == original_model.name)
            connection.execute(model_images.insert().from_select(model_images.c.keys(), rows))


def import_model(context: Context, *, path: Path, name: str | None = None) -> Model:
    model, tensors = _read_model_file(path)
    name = model.name if name is None else name
    check_name(name)
    name_conflict = ConflictError(
        f"the name {name!r} is taken, and models never change; specify --name"
    )
    with context.database.read() as connection:
        if is_name_taken(connection, name):
            raise name_conflict
    if (original_model := _find_original_model(context, model)) and contains_descriptors(
        model.head
    ):
        try:
            check_not_withdrawn(context, original_model)
        except ConflictError:
            cause = "holds descriptors of images that have been erased here"
            raise ConflictError(f"{path} {cause}, and should be deleted") from None
    with context.registry.store.lock_files():
        try:
            transitions = None
            if _TRANSITIONS in tensors:
                transitions = TransitionRecord.model_validate_json(tensors[_TRANSITIONS].tobytes())
            model = _unpack_model(context.registry.store, model, tensors)
            _validate_outputs(context, model)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ModelError(f"the parts of {path} are incompatible: {error}") from error
        context.registry.store.publish_model(model)
        try:
            _insert_imported_model(
                context, model.model_copy(update={"name": name}), original_model, transitions
            )
        except sa.exc.IntegrityError:
            raise name_conflict from None
    return context.registry.get_model(name)


def _find_dependent_job(connection: sa.Connection, networks: list[NetworkSpec]) -> int | None:
    """Return the id of an unfinished job whose checkpoints reference any of `networks`."""
    conditions = [job_checkpoints.c.data.contains(spec.folder) for spec in networks]
    is_dependent = jobs.c.status.in_(UNFINISHED_STATUSES) & sa.or_(sa.false(), *conditions)
    job_id: int | None = connection.scalar(
        sa.select(jobs.c.id).join(job_checkpoints).where(is_dependent)
    )
    return job_id


def _find_unshared_networks(model: Model, registered_models: list[Model]) -> list[NetworkSpec]:
    shared_directories = {
        spec.folder
        for other_model in registered_models
        if other_model.name != model.name
        for spec in list_networks(other_model)
    }
    return [spec for spec in list_networks(model) if spec.folder not in shared_directories]


def remove_model(context: Context, *, name: str) -> None:
    """Delete a trained model's files, vectors and transitions. Its name is never reused."""
    model = context.registry.reload_model(name)
    if not (is_trained(model) or model.is_external):
        raise ConflictError(f"{name} was not trained, and only trained models can be removed")
    context.registry.store.check_storage()
    networks = _find_unshared_networks(model, context.registry.list_models())
    with context.database.write() as connection:
        connection.execute(models.update().where(models.c.name == name).values(removed=True))
        uses_model = (galleries.c.model == name) | (galleries.c.next_model == name)
        if gallery := connection.scalar(sa.select(galleries.c.name).where(uses_model).limit(1)):
            raise ConflictError(f"{name} serves the gallery {gallery!r}, or is about to")
        if model.training and connection.scalar(
            sa.select(jobs.c.id).where(
                jobs.c.id == model.training.job, jobs.c.status.in_(UNFINISHED_STATUSES)
            )
        ):
            raise ConflictError(f"job {model.training.job}, which trains {name}, has not finished")
        if job_id := _find_dependent_job(connection, networks):
            raise ConflictError(f"job {job_id}, which builds on {name}, has not finished")
        previous_model_update = galleries.update().where(galleries.c.previous_model == name)
        connection.execute(previous_model_update.values(previous_model=None))
        connection.execute(transition_models.delete().filter_by(model=name))
        is_compared = (comparisons.c.model == name) | (comparisons.c.baseline == name)
        connection.execute(comparisons.delete().where(is_compared))
    context.registry.list_models()  # Evicts the model from this process's cache.
    try:
        delete_unreferenced_files(context.database, context.registry.store)
    except StorageError as error:
        log.warning("The files of %s will be deleted later: %s", name, error)
    is_model_vector, last_id = vectors.c.model == name, 0
    batch_query = (
        sa.select(vectors.c.image_id)
        .where(is_model_vector)
        .order_by(vectors.c.image_id)
        .limit(BULK_BATCH_SIZE)
    )
    while True:
        with context.database.write() as connection:
            if not (
                ids := connection.scalars(batch_query.where(vectors.c.image_id > last_id)).all()
            ):
                return
            connection.execute(vectors.delete().where(is_model_vector, vectors.c.image_id.in_(ids)))
        last_id = ids[-1]
