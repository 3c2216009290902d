"""SQL conditions for images on hold, and the transfer of holds when images move."""

from collections.abc import Sequence

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.tables import holds, images
from app.database.track_labels import EFFECTIVE_IDENTITY

_hold = holds.alias()
_HAS_IMAGE_HOLD = sa.exists().where(_hold.c.image_id == images.c.id).correlate(images)
_MATCHES_IDENTITY = (_hold.c.gallery_id == images.c.gallery_id) & (
    _hold.c.identity == EFFECTIVE_IDENTITY
)
_IS_ON_HOLD = sa.exists().where(_MATCHES_IDENTITY).correlate(images) | _HAS_IMAGE_HOLD


def is_on_hold() -> sa.ColumnElement[bool]:
    return _IS_ON_HOLD


def _has_identity_hold(
    gallery: Gallery, name: str | sa.ColumnElement[str]
) -> sa.ColumnElement[bool]:
    return sa.exists().where(_hold.c.gallery_id == gallery.id, _hold.c.identity == name)


def pin_identity_holds(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """Add an image hold to each image that matches `condition` and has an identity hold."""
    columns = images.c.gallery_id, images.c.id, _hold.c.reason, _hold.c.created_at
    pinned_rows = sa.select(*columns).where(
        condition, _MATCHES_IDENTITY, images.c.id.not_in(_select_ids_on_hold())
    )
    names = ["gallery_id", "image_id", "reason", "created_at"]
    connection.execute(holds.insert().from_select(names, pinned_rows))


def _select_ids_on_hold() -> sa.Select[int]:
    return sa.select(holds.c.image_id).where(holds.c.image_id.is_not(None))


def _copy_identity_holds(
    connection: sa.Connection, target: Gallery, name: sa.ColumnElement[str], rows: sa.Select[int]
) -> None:
    copy_query = rows.with_only_columns(
        sa.literal(target.id), name, holds.c.reason, holds.c.created_at
    )
    names = ["gallery_id", "identity", "reason", "created_at"]
    connection.execute(
        holds.insert().from_select(names, copy_query.where(~_has_identity_hold(target, name)))
    )


def transfer_identity_holds(
    connection: sa.Connection, locked_gallery: Gallery, sources: Sequence[str], target_identity: str
) -> None:
    """Put `target_identity` on hold if any of `sources` is on hold. Call after relabelling."""
    is_source_hold = (holds.c.gallery_id == locked_gallery.id) & holds.c.identity.in_(sources)
    oldest_hold_query = sa.select(holds.c.id).where(is_source_hold).order_by(holds.c.id).limit(1)
    _copy_identity_holds(connection, locked_gallery, sa.literal(target_identity), oldest_hold_query)
    has_images = sa.exists().where(
        images.c.gallery_id == locked_gallery.id,
        images.c.role.in_(["gallery", "probe"]),
        images.c.identity == holds.c.identity,
    )
    connection.execute(holds.delete().where(is_source_hold, ~has_images))


def move_holds(
    connection: sa.Connection, source: Gallery, target: Gallery, ids: Sequence[int]
) -> None:
    """Move the holds on `ids` to `target`, and copy identity holds, which later batches need."""
    connection.execute(holds.update().where(holds.c.image_id.in_(ids)).values(gallery_id=target.id))
    is_identity_hold = (holds.c.gallery_id == source.id) & holds.c.identity.is_not(None)
    _copy_identity_holds(
        connection, target, holds.c.identity, sa.select(holds.c.id).where(is_identity_hold)
    )
