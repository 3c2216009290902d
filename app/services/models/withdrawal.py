"""Withdraws models that contain descriptors of erased images."""

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.database.tables import images, model_images
from app.errors import ConflictError
from app.registry.model_record import HeadRecord, Model
from app.services.context import Context
from models.learning.mkssl.kernel_head import KernelHead

# In the settings of a job that replaces a withdrawn model: that model's name.
REFIT_SETTING = "refits"

_ERASED = ~sa.exists().where(images.c.id == model_images.c.image_id)


class ErasureStatus(BaseModel):
    erased_images: int = Field(
        description="The number of erased training images of the model or its ancestors."
    )
    withdrawn: bool = Field(
        description="Whether it contains descriptors of erased images, and awaits replacement."
    )


def contains_descriptors(head: HeadRecord | None) -> bool:
    return head is not None and head.kind == KernelHead.kind


def is_withdrawn(context: Context, model: Model) -> bool:
    if not contains_descriptors(model.head):
        return False
    has_erased_images = sa.exists().where(
        model_images.c.model == model.name, model_images.c.own, _ERASED
    )
    with context.database.read() as connection:
        return bool(connection.scalar(sa.select(has_erased_images)))


def check_not_withdrawn(context: Context, model: Model) -> None:
    if is_withdrawn(context, model):
        raise ConflictError(
            f"{model.name} holds descriptors of images that have been erased, and is withdrawn; "
            "a job refits it without them and deletes it, as GET /jobs shows"
        )


def get_erasure_status(context: Context, model: Model) -> ErasureStatus:
    """Compute the erasure status of `model` on demand, to cover erasures before it existed."""
    count = 0
    if model.training:
        query = sa.select(sa.func.count()).where(model_images.c.model == model.name, _ERASED)
        with context.database.read() as connection:
            count = connection.execute(query).scalar_one()
    return ErasureStatus(erased_images=count, withdrawn=is_withdrawn(context, model))
