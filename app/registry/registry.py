"""The model registry. Models are immutable, so records and loaded models are cached."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from app.database.connection import Database
from app.database.tables import galleries, models
from app.errors import ConflictError, InvalidError, NotFoundError
from app.registry.embedder import Method
from app.registry.model_record import MAX_DIMENSION, NAME_PATTERN, NAME_RULE, HeadRecord, Model
from app.registry.model_store import ModelStore
from app.registry.pipeline import Pipeline
from app.settings import Settings
from models.extractors.base import Extractor
from models.extractors.sources import DEFAULT_MODEL, Source
from models.extractors.spec import DESCRIPTORS, ExtractorSpec, NetworkSpec, OutsideSpec
from models.learning.head import Head
from models.learning.head_file import load_head


def _create_not_found_error(name: str) -> NotFoundError:
    return NotFoundError(f"there is no model named {name!r}; `reid models add` adds one")


def _create_name_conflict(name: str) -> ConflictError:
    return ConflictError(f"another model is named {name!r}, and models never change")


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidError(NAME_RULE)


def is_trained(model: Model) -> bool:
    """Return whether `model` has a fitted head or a trained network."""
    return model.head is not None or model.training is not None


def is_name_taken(connection: sa.Connection, name: str) -> bool:
    row_exists = connection.scalar(sa.select(sa.exists().where(models.c.name == name)))
    return bool(row_exists) or name in DESCRIPTORS


def lock_model(connection: sa.Connection, name: str) -> None:
    """Lock the model `name` against removal until the transaction ends."""
    query = sa.select(models.c.name).where(models.c.name == name, ~models.c.removed)
    if connection.scalar(query.with_for_update(read=True)) is None:
        raise _create_not_found_error(name)


def insert_model(connection: sa.Connection, model: Model) -> None:
    row = model.model_dump(mode="json") | {"created_at": model.created_at}
    connection.execute(models.insert(), row)


class Registry:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self.store = ModelStore(database, settings)
        self._models: dict[str, Model] = {}
        self._extractors: dict[ExtractorSpec, Extractor] = {}
        self._pipelines: dict[str, Pipeline] = {}
        self._load_lock = threading.RLock()

    def list_models(self) -> list[Model]:
        with self._database.read() as connection:
            rows = connection.execute(sa.select(models).where(~models.c.removed)).mappings()
            self._models = models_by_name = {row["name"]: Model(**row) for row in rows}
        for name in (
            self._pipelines.copy().keys() - models_by_name.keys()
        ):  # A head may contain descriptors.
            self._pipelines.pop(name, None)
        return sorted(models_by_name.values(), key=lambda model: model.name)

    def find_model(self, name: str) -> Model | None:
        return self._models.get(name) or next(
            (model for model in self.list_models() if model.name == name), None
        )

    def get_model(self, name: str) -> Model:
        """Return a registered model or a built-in descriptor. `name` is never used as a path."""
        if model := self.find_model(name):
            return model
        if name in DESCRIPTORS:
            return self.add_model(Source(location=name))
        raise _create_not_found_error(name)

    def reload_model(self, name: str) -> Model:
        """Like `get_model`, but first refresh the cache, which may contain a removed model."""
        self.list_models()
        return self.get_model(name)

    def open_extractor(self, spec: ExtractorSpec) -> Extractor:
        if spec not in self._extractors:
            with self._load_lock:
                if spec not in self._extractors:
                    if isinstance(spec, NetworkSpec):
                        self.fetch_network(spec)
                    settings = self._settings
                    self._extractors[spec] = spec.open(settings.model_store, settings.precision)
        return self._extractors[spec]

    def fetch_network(self, spec: NetworkSpec) -> Path:
        """Return the local directory of `spec`, downloading it if necessary."""
        return self.store.fetch_network(spec)

    def store_head(self, head: Head) -> HeadRecord:
        """Store and publish `head`. After this returns, a row may reference it."""
        return self.store.store_head(head)

    def store_network(self, write_files: Callable[[Path], NetworkSpec]) -> NetworkSpec:
        """Store and publish the network that `write_files` saves into an empty directory."""
        return self.store.store_network(write_files)

    def publish_local_models(self) -> None:
        """Upload the local models that were created before a storage was configured."""
        if self.store.storage:
            for model in self.list_models():
                self.store.publish_model(model)

    def get_descriptor_methods(self, specs: list[ExtractorSpec]) -> list[Method]:
        """Return the embedder method that computes the full descriptor of each of `specs`."""
        return [(extractor, extractor.describe) for extractor in map(self.open_extractor, specs)]

    def get_pipeline(self, name: str) -> Pipeline:
        if pipeline := self._pipelines.get(name):
            return pipeline
        with self._load_lock:
            if not (pipeline := self._pipelines.get(name)):
                pipeline = self.build_pipeline(self.get_model(name))
                self._pipelines = self._get_active_pipelines() | {name: pipeline}
            return pipeline

    def get_runnable_pipeline(self, name: str) -> Pipeline:
        """Like `get_pipeline`, but raise `ConflictError` for an external model."""
        pipeline = self.get_pipeline(name)
        pipeline.model.check_runnable()
        return pipeline

    def _get_active_pipelines(self) -> dict[str, Pipeline]:
        """Return the cached pipelines that a gallery uses. Others are evicted to save memory."""
        with self._database.read() as connection:
            rows = connection.execute(sa.select(galleries.c.model, galleries.c.next_model))
            active_names = {name for row in rows for name in row}
        return {
            name: pipeline
            for name, pipeline in self._pipelines.copy().items()
            if name in active_names
        }

    def build_pipeline(self, model: Model) -> Pipeline:
        if model.is_external:
            return Pipeline(model, [], None)
        if model.head is None:
            extractor = self.open_extractor(model.extractors[0])
            return Pipeline(model, [(extractor, extractor.embed)], None)
        head = load_head(self.store.fetch_head(model.head))
        return Pipeline(model, self.get_descriptor_methods(model.extractors), head)

    def resolve_spec(self, source: Source) -> ExtractorSpec:
        """Return the spec of `source`, exporting it if necessary, without registering it."""
        if source.location not in DESCRIPTORS:
            return self.store.export_network(source)
        if source != Source(location=source.location):
            raise InvalidError(f"{source.location} takes no options")
        return DESCRIPTORS[source.location]

    def resolve_model(self, name_or_source: str) -> Model:
        """Return the model with this name, or else register the source at this location."""
        return self.find_model(name_or_source) or self.add_model(Source(location=name_or_source))

    def add_model(self, source: Source, *, name: str | None = None) -> Model:
        """Register `source` and return its model. Idempotent."""
        if name is not None:
            check_name(name)
        spec = self.resolve_spec(source)
        specs_by_name = DESCRIPTORS | {
            model.name: None if is_trained(model) else model.extractors[0]
            for model in self.list_models()
        }
        if name is None:
            name = next(
                (
                    existing_name
                    for existing_name in specs_by_name
                    if specs_by_name[existing_name] == spec
                ),
                source.suggested_name,
            )
            if specs_by_name.get(name, spec) != spec or not re.fullmatch(NAME_PATTERN, name):
                name = f"{name.lstrip('.-') or 'model'}-{source.compute_fingerprint()[:8]}"
        if self.find_model(name) is None and specs_by_name.get(name, spec) == spec:
            if isinstance(spec, NetworkSpec):
                self.store.publish_network(spec)
            dimension, now = self.open_extractor(spec).dimension, datetime.now(UTC)
            self._insert_if_absent(
                Model(name=name, extractors=[spec], dimension=dimension, created_at=now)
            )
        model = self.find_model(name)
        if model is None or is_trained(model) or model.extractors != [spec]:
            raise _create_name_conflict(name)
        return model

    def add_external_model(self, name: str, dimension: int) -> Model:
        """Register an external model, whose vectors the client computes. Idempotent."""
        check_name(name)
        if not 2 <= dimension <= MAX_DIMENSION:
            raise InvalidError(f"dimension: a vector has from 2 to {MAX_DIMENSION} values")
        if name not in DESCRIPTORS and name != DEFAULT_MODEL:
            specs, now = [OutsideSpec()], datetime.now(UTC)
            self._insert_if_absent(
                Model(name=name, extractors=specs, dimension=dimension, created_at=now)
            )
        model = self.find_model(name)
        if model is None or not model.is_external or model.dimension != dimension:
            raise _create_name_conflict(name)
        return model

    def _insert_if_absent(self, model: Model) -> None:
        """Insert `model` unless its name exists. The caller must reread the stored record."""
        with suppress(sa.exc.IntegrityError), self._database.write() as connection:
            insert_model(connection, model)
