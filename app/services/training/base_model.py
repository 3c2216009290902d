"""Selects the base model of a training job, and finds the identities that it was trained on."""

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel

from app.database.galleries import Gallery
from app.database.tables import model_images, models
from app.errors import InvalidError
from app.queue.job_requests import TrainRequest
from app.registry.model_record import Model
from app.schemas.values import Selector
from app.services.context import Context
from app.services.training.label_arrays import ImageLabels, read_image_labels
from models.arrays import Mask
from models.extractors.spec import DESCRIPTORS, ExtractorSpec, NetworkSpec
from models.learning.head import UNKNOWN
from models.methods import METHODS
from models.training.settings import NetworkSettings


class BaseModelSpec(BaseModel):
    """The base model of a training job.

    Attributes:
        extractors: the inputs of a head, or the network to train. Empty for a timm backbone.
        ancestors: the names of the models that produced the trained networks in `extractors`.
    """

    extractors: list[ExtractorSpec]
    parent: str | None
    ancestors: list[str] = []


def get_default_extractors(
    method: str, available_specs: list[ExtractorSpec]
) -> list[ExtractorSpec]:
    networks = [spec for spec in available_specs if isinstance(spec, NetworkSpec)]
    return [*(DESCRIPTORS[name] for name in METHODS[method].descriptors), *networks]


def select_trainable_network(
    available_specs: list[ExtractorSpec], *, is_explicit: bool
) -> NetworkSpec | None:
    """Return the first trainable network. If `is_explicit`, there must be exactly one."""
    networks = [
        spec for spec in available_specs if isinstance(spec, NetworkSpec) and spec.is_trainable
    ]
    if is_explicit and len(networks) != 1:
        raise InvalidError(
            "extractors: name one model whose network came as PyTorch weights (OSNet or timm), "
            f"to train further; those named hold {len(networks)}"
        )
    return networks[0] if networks else None


def _find_origin_models(context: Context, specs: list[ExtractorSpec]) -> list[Model]:
    """Return the headless models, removed or not, whose extractor is in `specs`, oldest first."""
    query = sa.select(models).where(models.c.head.is_(None)).order_by(models.c.created_at)
    with context.database.read() as connection:
        candidates = [Model(**row) for row in connection.execute(query).mappings()]
    return [model for model in candidates if model.extractors[0] in specs]


def find_base_model(context: Context, gallery: Gallery, request: TrainRequest) -> BaseModelSpec:
    named_models = [context.registry.reload_model(name) for name in request.extractors]
    base_models = named_models or [context.registry.get_model(gallery.model)]
    extractors = list(dict.fromkeys(spec for model in base_models for spec in model.extractors))
    settings = request.method_settings
    trains_network = isinstance(settings, NetworkSettings)
    if isinstance(settings, NetworkSettings):
        network = select_trainable_network(extractors, is_explicit=bool(named_models))
        network = None if settings.preset_backbone and not named_models else network
        extractors = [network] if network else []
    elif not named_models:
        extractors = get_default_extractors(request.method, extractors)
    origin_models = _find_origin_models(context, extractors)
    # A head is fitted from scratch, and inherits nothing from an earlier head.
    parent = base_models[0].parent if base_models[0].head else base_models[0].name
    if trains_network and parent not in (names := [model.name for model in origin_models]):
        parent = names[0] if names else None
    ancestors = [model.name for model in origin_models if model.training]
    return BaseModelSpec(extractors=extractors, parent=parent, ancestors=ancestors)


def mask_trained_identities(
    connection: sa.Connection,
    gallery: Gallery,
    names: list[str],
    metadata: ImageLabels,
    max_rows: int | None = None,
) -> Mask:
    """Mask the images of identities that the models `names`, or their ancestors, were trained on.

    The training images may have been unlabelled at the time, and need not be in `metadata`.
    """
    if not names:
        return np.zeros(len(metadata.ids), dtype=bool)
    trained_query = sa.select(model_images.c.image_id).where(model_images.c.model.in_(names))
    all_metadata = read_image_labels(connection, gallery, Selector(), max_rows=max_rows)
    ids = connection.scalars(trained_query).all()
    identities = all_metadata.labels.identities[np.isin(all_metadata.ids, ids)]
    trained_names = [
        all_metadata.identity_names[identity]
        for identity in np.unique(identities)
        if identity != UNKNOWN
    ]
    return np.isin(
        metadata.labels.identities, metadata.get_identity_indices(trained_names)
    ) | np.isin(metadata.ids, ids)
