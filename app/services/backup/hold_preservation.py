"""Preserves the holds of a replaced database across a restore."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from app.database.holds import is_on_hold
from app.database.tables import galleries, holds, images
from app.database.track_labels import EFFECTIVE_IDENTITY
from app.errors import ConflictError
from app.runtime.batching import iterate_batches

_BATCH_SIZE = 1000
_MAX_LISTED_IDS = 10


@dataclass(frozen=True)
class PreservedHolds:
    """The holds to reapply. An image's row has its own hold if any, else its identity's."""

    images: Sequence[sa.Row[*tuple[Any, ...]]] = ()
    identity_holds: Sequence[sa.Row[*tuple[Any, ...]]] = ()


def read_holds(connection: sa.Connection) -> PreservedHolds:
    image_hold, identity_hold = holds.alias(), holds.alias()
    hold_columns = (
        sa.case((image_hold.c.id.is_(None), identity_hold.c[name]), else_=image_hold.c[name]).label(
            name
        )
        for name in ("reason", "created_at")
    )
    same_identity = (identity_hold.c.gallery_id == images.c.gallery_id) & (
        identity_hold.c.identity == EFFECTIVE_IDENTITY
    )
    image_query = (
        sa.select(
            images.c.id, images.c.received_at, image_hold.c.id.label("hold_id"), *hold_columns
        )
        .outerjoin_from(images, image_hold, image_hold.c.image_id == images.c.id)
        .outerjoin(identity_hold, same_identity)
        .where(image_hold.c.id.is_not(None) | identity_hold.c.id.is_not(None))
        .order_by(images.c.id)
    )
    identity_holds = sa.select(*holds.c["gallery_id", "identity", "reason", "created_at"]).where(
        holds.c.identity.is_not(None)
    )
    return PreservedHolds(
        connection.execute(image_query).all(),
        connection.execute(identity_holds.order_by(holds.c.id)).all(),
    )


def _restore_identity_holds(
    connection: sa.Connection, rows: Sequence[sa.Row[*tuple[Any, ...]]]
) -> None:
    gallery_ids = set(connection.scalars(sa.select(galleries.c.id)))
    existing_holds = set(connection.execute(sa.select(holds.c.gallery_id, holds.c.identity)))
    for row in rows:
        if row.gallery_id in gallery_ids and (row.gallery_id, row.identity) not in existing_holds:
            connection.execute(holds.insert(), row._asdict())


def _restore_image_holds(
    connection: sa.Connection, batch: Sequence[sa.Row[*tuple[Any, ...]]]
) -> list[int]:
    """Put every image of `batch` on hold. Return the ids missing from the restored database."""
    query = sa.select(
        *images.c["id", "gallery_id", "received_at"],
        is_on_hold().label("on_hold"),
        holds.c.id.label("hold_id"),
    ).outerjoin_from(images, holds, holds.c.image_id == images.c.id)
    query = query.where(images.c.id.in_([row.id for row in batch]))
    # Two copies of one service can assign the same id to different images.
    restored_images = {(image.id, image.received_at): image for image in connection.execute(query)}
    missing_ids, new_holds = [], []
    for row in batch:
        if (image := restored_images.get((row.id, row.received_at))) is None:
            missing_ids.append(row.id)
        elif not image.on_hold or (row.hold_id and not image.hold_id):
            values = {"reason": row.reason, "created_at": row.created_at}
            new_holds.append(values | {"gallery_id": image.gallery_id, "image_id": image.id})
    if new_holds:
        connection.execute(holds.insert(), new_holds)
    return missing_ids


def restore_holds(
    connection: sa.Connection, preserved_holds: PreservedHolds, *, same_service: bool
) -> None:
    """Reapply the `preserved_holds` holds. Raise `ConflictError` if an image on hold is missing.

    An image with a different identity or gallery in the backup gets an image hold.
    """
    if same_service:
        _restore_identity_holds(connection, preserved_holds.identity_holds)
        missing_ids = [
            image_id
            for batch in iterate_batches(preserved_holds.images, _BATCH_SIZE)
            for image_id in _restore_image_holds(connection, batch)
        ]
    else:
        missing_ids = [row.id for row in preserved_holds.images]
    if missing_ids:
        listed_ids = ", ".join(map(str, missing_ids[:_MAX_LISTED_IDS]))
        raise ConflictError(
            f"the backup lacks {len(missing_ids)} of the images on hold in this database (first "
            f"ids: {listed_ids}), and nothing was changed. Restore into a new REID_DATA_DIR or "
            "REID_DATABASE_URL, or release the holds first"
        )
