"""Rejects operations that would have to embed vector-only images, which have no crop."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.images import Condition, is_visible_in, matches_selector
from app.database.tables import images
from app.errors import ConflictError, InvalidError
from app.images.crop import Shape
from app.queue.job_requests import TrainRequest
from app.registry.model_record import Model
from app.schemas.values import Selector
from app.services.context import Context

VECTOR_ONLY_SHAPE = Shape(width=0, height=0, blank=False)
# A literal and not a bound parameter, so that the partial index is used.
IS_VECTOR_ONLY = images.c.width == sa.literal_column("0")


def has_vector_only_images(connection: sa.Connection, condition: Condition) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(condition, IS_VECTOR_ONLY))))


def check_model_switch(connection: sa.Connection, gallery: Gallery, model: Model) -> None:
    if model.name == gallery.model:
        return
    if has_vector_only_images(connection, is_visible_in(gallery)):
        raise ConflictError(
            f"the gallery {gallery.name!r} cannot switch models: it holds vectors that have no "
            f"crop, which {model.name} could not embed again"
        )
    if model.is_external and connection.scalar(
        sa.select(sa.exists().where(is_visible_in(gallery)))
    ):
        raise ConflictError(
            f"{model.name} is an external model, which the service cannot run on the images of "
            f"{gallery.name!r}; POST /galleries creates an empty gallery on it"
        )


def create_camera_change_error(model: Model) -> ConflictError:
    return ConflictError(
        f"{model.name} centres each vector on its camera, and this would change the camera of a "
        "vector that has no crop to embed again; erase it, and send its new vector"
    )


def check_image_move(
    context: Context,
    condition: Condition,
    old_gallery: Gallery,
    new_gallery: Gallery,
    labels: Mapping[str, Any],
) -> None:
    """Raise `ConflictError` if `labels` or `new_gallery` would invalidate a vector-only image."""
    model = context.registry.get_model(new_gallery.model)
    if not (model.head and model.head.uses_cameras):
        return
    with context.database.read() as connection:
        query = sa.select(images.c.camera).where(condition, IS_VECTOR_ONLY).distinct()
        cameras = connection.scalars(query).all()
    for camera in cameras:
        if model.get_centring_index(camera, old_gallery) != model.get_centring_index(
            labels.get("camera", camera), new_gallery
        ):
            raise create_camera_change_error(model)


def _check_crops(connection: sa.Connection, condition: Condition, operation: str) -> None:
    if has_vector_only_images(connection, condition):
        raise InvalidError(
            f"{operation} needs crops, and among the images selected are vectors that have no crop"
        )


def check_training(
    context: Context, gallery: Gallery, request: TrainRequest, source: Gallery | None
) -> None:
    for name in request.extractors or [gallery.model]:
        if context.registry.reload_model(name).is_external:
            raise InvalidError(f"training cannot build on {name}, which is an external model")
    with context.database.read() as connection:
        _check_crops(
            connection, is_visible_in(gallery, "gallery") & matches_selector(request), "training"
        )
        if source:
            _check_crops(connection, is_visible_in(source, "gallery"), "source: training")
        if request.activate == "always":
            _check_crops(
                connection, is_visible_in(gallery), "activate: switching the whole gallery"
            )


def check_evaluation(
    connection: sa.Connection, gallery: Gallery, selector: Selector, model: Model
) -> None:
    """Check that `model` can be evaluated. The active model uses the stored vectors."""
    if model.name == gallery.model:
        return
    if model.is_external:
        raise InvalidError(f"the service cannot run {model.name}, an external model, on images")
    condition = is_visible_in(gallery) & matches_selector(selector)
    _check_crops(connection, condition, f"evaluating another model than {gallery.model}")
