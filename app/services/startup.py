"""Selects the initial model, and prepares the default gallery for requests."""

import logging
import threading
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from app.database.galleries import Gallery
from app.database.tables import models
from app.errors import ConflictError, NotFoundError
from app.registry.storage import StorageError
from app.runtime.periodic import PeriodicTask
from app.schemas.values import DEFAULT_GALLERY
from app.services.context import Context
from app.services.galleries.galleries import create_gallery, get_gallery
from app.services.models.activation import switch_model
from app.services.models.withdrawal import check_not_withdrawn
from models.errors import ModelError
from models.extractors.sources import DEFAULT_MODEL

_FALLBACK_MODEL = "gog"
_RETRY_SECONDS = 10

log = logging.getLogger(__name__)


def _select_initial_model(context: Context) -> str:
    try:
        return context.registry.resolve_model(DEFAULT_MODEL).name
    except StorageError:
        raise  # The choice is permanent, so an outage must not decide it.
    except ModelError as error:
        log.warning(
            "Starting on %s, which needs no weights and is less accurate: %s\n"
            "To switch later, run: reid models activate %s",
            _FALLBACK_MODEL,
            error,
            DEFAULT_MODEL,
        )
        return _FALLBACK_MODEL


def _get_configured_model(context: Context) -> str | None:
    """Return REID_MODEL, unless that model has been deleted, as an automatic refit does."""
    name = context.settings.model
    with context.database.read() as connection:
        if name and connection.scalar(sa.select(models.c.removed).where(models.c.name == name)):
            log.warning("REID_MODEL is ignored, as the model %s has been deleted.", name)
            return None
    return name


def ensure_default_gallery(context: Context, *, model: str | None) -> Gallery:
    """Return the default gallery, creating it with `model` if it does not exist."""
    with suppress(NotFoundError):
        return context.get_gallery(DEFAULT_GALLERY)
    with suppress(ConflictError):  # Another process created it concurrently.
        create_gallery(context, name=DEFAULT_GALLERY, model=model or _select_initial_model(context))
    return context.get_gallery(DEFAULT_GALLERY)


def _try_publish_models(context: Context) -> bool:
    try:
        context.registry.publish_local_models()
    except (StorageError, DBAPIError) as error:
        log.warning("Models will be published later: %s", getattr(error, "orig", error))
        return False
    return True


def _retry_publishing(context: Context) -> None:
    published_event = threading.Event()

    def publish_models() -> None:
        if _try_publish_models(context):
            published_event.set()

    PeriodicTask(publish_models, _RETRY_SECONDS, published_event).start()


def prepare_service(context: Context) -> None:
    if not _try_publish_models(context):  # Models in the data directory still serve.
        _retry_publishing(context)
    configured_name = _get_configured_model(context)
    configured_model = configured_name and context.registry.resolve_model(configured_name).name
    gallery = ensure_default_gallery(context, model=configured_model)
    if configured_model and configured_model != gallery.model:
        if get_gallery(context, name=DEFAULT_GALLERY).images:
            log.warning(
                "The default gallery's images were embedded by %s, which remains active. "
                "To switch it to REID_MODEL, run: reid models activate %s",
                gallery.model,
                configured_model,
            )
        else:
            try:
                check_not_withdrawn(context, context.registry.get_model(configured_model))
                switch_model(context, gallery=gallery, model=configured_model)
            except ConflictError as error:
                log.warning("%s remains active instead of REID_MODEL: %s", gallery.model, error)
            gallery = context.get_gallery(DEFAULT_GALLERY)
    precisions = {
        extractor.precision for extractor, _ in context.registry.get_pipeline(gallery.model).methods
    }
    context.get_index(gallery)
    log.info(
        "Model %s, in %s.", gallery.model, " and ".join(sorted(precisions)) or "your own program"
    )


def resolve_default_model(context: Context) -> str:
    """Return REID_MODEL, or the default gallery's model, or else the initial model."""
    with suppress(NotFoundError):
        return _get_configured_model(context) or context.get_gallery(DEFAULT_GALLERY).model
    return _select_initial_model(context)
