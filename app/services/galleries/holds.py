"""Creates, lists and releases holds, which exempt images from expiry and erasure."""

from datetime import UTC, datetime
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, Field, model_validator

from app.audit.entry import record_details, record_dry_run, record_identities, record_image_ids
from app.database.galleries import Gallery, lock_gallery
from app.database.images import ROLES, is_past_retention, is_stored_in, schedule_cleanup
from app.database.tables import holds, images
from app.database.track_labels import EFFECTIVE_IDENTITY
from app.errors import NotFoundError
from app.schemas.values import Id, Page, Text, Value
from app.services.context import Context
from app.services.erasure.batch_deletion import write_without_expired
from app.services.erasure.retention_policy import check_expiry_confirmed
from app.services.galleries.identities import find_identity


class HoldSubject(Value):
    image: Id | None = Field(default=None, description="The id of a gallery image or a probe.")
    identity: Text | None = Field(default=None, description="Also covers its future images.")

    def build_condition(self, gallery: Gallery) -> sa.ColumnElement[bool]:
        condition = holds.c.gallery_id == gallery.id
        condition &= sa.true() if self.image is None else holds.c.image_id == self.image
        return condition & (
            sa.true() if self.identity is None else holds.c.identity == self.identity
        )


class SingleHoldSubject(HoldSubject):
    @model_validator(mode="after")
    def _require_one_subject(self) -> Self:
        if (self.image is None) == (self.identity is None):
            raise ValueError("specify either image or identity")
        return self


class Hold(BaseModel):
    id: int
    image: int | None
    identity: str | None
    reason: str | None
    created_at: datetime


class ReleasePreview(BaseModel):
    count: int = Field(description="The images and probes that the release would expire.")
    dry_run: bool = True


_HOLDS = sa.select(holds, holds.c.image_id.label("image"))


def list_holds(
    context: Context, *, gallery: Gallery, subject: HoldSubject, after: int, limit: int
) -> Page[Hold]:
    query = _HOLDS.where(subject.build_condition(gallery), holds.c.id > after).order_by(holds.c.id)
    with context.database.read() as connection:
        items = [Hold(**row) for row in connection.execute(query.limit(limit + 1)).mappings()]
    page = Page[Hold].from_items(items, limit, lambda hold: hold.id)
    record_image_ids(hold.image for hold in page.items if hold.image)
    record_identities(hold.identity for hold in page.items)
    record_details(items=len(page.items))
    return page


def create_hold(
    context: Context, *, gallery: Gallery, subject: SingleHoldSubject, reason: str | None
) -> tuple[Hold, bool]:
    """Return the hold and whether it was created. An existing hold is not modified."""
    record_image_ids([] if subject.image is None else [subject.image])
    record_identities([subject.identity])
    query = _HOLDS.where(subject.build_condition(gallery))
    image_exists = sa.exists().where(
        images.c.id == subject.image, images.c.gallery_id == gallery.id
    )
    with write_without_expired(context, gallery) as (connection, locked_gallery):
        if is_created := connection.execute(query).first() is None:
            if subject.identity is not None:
                find_identity(connection, locked_gallery, subject.identity)
            elif not connection.scalar(sa.select(image_exists)):
                raise NotFoundError(
                    f"there is no image or probe {subject.image} in the gallery {gallery.name!r}"
                )
            row = {"image_id": subject.image, "identity": subject.identity, "reason": reason}
            insert = holds.insert().values(gallery_id=gallery.id, created_at=datetime.now(UTC))
            connection.execute(insert, row)
        return Hold(**connection.execute(query).mappings().one()), is_created


def _build_expiry_condition(gallery: Gallery, subject: SingleHoldSubject) -> sa.ColumnElement[bool]:
    """Match images past their retention period whose only hold is the one on `subject`."""
    if subject.image is None:
        is_covered: sa.ColumnElement[bool] = EFFECTIVE_IDENTITY.in_([subject.identity])
        other_hold = holds.c.image_id == images.c.id
    else:
        is_covered = images.c.id == subject.image
        other_hold = (holds.c.gallery_id == gallery.id) & (holds.c.identity == EFFECTIVE_IDENTITY)
    is_overdue = sa.or_(*(is_past_retention(gallery, role) for role in ROLES))
    return (
        is_stored_in(gallery)
        & is_covered
        & is_overdue
        & ~sa.exists().where(other_hold).correlate(images)
    )


def _count_expiring_images(
    connection: sa.Connection, gallery: Gallery, subject: SingleHoldSubject
) -> int:
    """Count the images that releasing the hold on `subject` expires. The hold must exist."""
    if connection.execute(_HOLDS.where(subject.build_condition(gallery))).first() is None:
        name = repr(subject.identity) if subject.identity else f"image {subject.image}"
        raise NotFoundError(f"there is no hold on {name} in the gallery {gallery.name!r}")
    query = sa.select(sa.func.count()).select_from(images)
    return connection.scalar(query.where(_build_expiry_condition(gallery, subject))) or 0


def preview_release(
    context: Context, *, gallery: Gallery, subject: SingleHoldSubject
) -> ReleasePreview:
    record_dry_run()
    with context.database.read() as connection:
        return ReleasePreview(count=_count_expiring_images(connection, gallery, subject))


def release_hold(
    context: Context, *, gallery: Gallery, subject: SingleHoldSubject, confirm: bool
) -> None:
    with context.database.write() as connection:
        locked_gallery = lock_gallery(connection, gallery)
        check_expiry_confirmed(
            _count_expiring_images(connection, locked_gallery, subject),
            locked_gallery,
            confirm=confirm,
        )
        connection.execute(holds.delete().where(subject.build_condition(locked_gallery)))
        schedule_cleanup(
            connection, locked_gallery
        )  # The hold may have been the last row with this identity.
