"""SQL conditions on image rows, and the deletion of images."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import Context
from datetime import timedelta
from typing import Literal

import sqlalchemy as sa

from app.database.audit import record_erasure
from app.database.galleries import Gallery, update_gallery
from app.database.holds import is_on_hold
from app.database.tables import erasures, galleries, identity_marks, images, removals
from app.database.track_labels import EFFECTIVE_IDENTITY, select_track_column
from app.database.tracks import refresh_tracks
from app.schemas.values import Selector
from reid_client.responses import ImageRecord

Role = Literal["gallery", "probe"]
ROLES: tuple[Role, ...] = ("gallery", "probe")
Condition = sa.ColumnElement[bool]


RECORD_COLUMNS = [
    images.c[name] if name in images.c else select_track_column(name).label(name)
    for name in ImageRecord.model_fields
]


def is_stored_in(gallery: Gallery, *roles: Role) -> Condition:
    """Match the images of `gallery`, expired or not. Listing `roles` enables index use."""
    return (images.c.gallery_id == gallery.id) & images.c.role.in_(roles or ROLES)


def is_past_retention(gallery: Gallery, role: Role) -> Condition:
    days = gallery.retention_days if role == "gallery" else gallery.probe_retention_days
    if days is None:
        return sa.false()
    return (images.c.role == role) & (images.c.received_at <= gallery.read_at - timedelta(days))


def is_expired(gallery: Gallery, role: Role) -> Condition:
    """Match stored images that are past their retention period and not on hold."""
    return (images.c.gallery_id == gallery.id) & is_past_retention(gallery, role) & ~is_on_hold()


def is_unexpired(gallery: Gallery) -> Condition:
    """Match unexpired images. The caller must restrict the query to `gallery`."""
    if not gallery.has_retention:
        return sa.true()
    return ~sa.or_(*(is_past_retention(gallery, role) for role in ROLES)) | is_on_hold()


def is_visible_in(gallery: Gallery, *roles: Role) -> Condition:
    """Match the unexpired images of `gallery`, which are the only ones visible to reads."""
    return is_stored_in(gallery, *roles) & is_unexpired(gallery)


def is_unexpired_in(connection: sa.Connection, gallery_ids: Collection[int]) -> Condition:
    """Match the unexpired images of any of `gallery_ids`."""
    rows = connection.execute(galleries.select().where(galleries.c.id.in_(gallery_ids)))
    conditions = ((images.c.gallery_id == row.id) & is_unexpired(Gallery(*row)) for row in rows)
    return sa.or_(sa.false(), *conditions)


def find_expired_ids(
    connection: sa.Connection, loaded_gallery: Gallery, gallery_ids: Mapping[int, int]
) -> set[int]:
    """Return the ids of the expired images. `gallery_ids` maps image ids to gallery ids."""
    if not loaded_gallery.has_retention and set(gallery_ids.values()) <= {loaded_gallery.id}:
        return set()
    query = sa.select(images.c.id, is_unexpired_in(connection, set(gallery_ids.values())))
    rows = connection.execute(query.where(images.c.id.in_(gallery_ids)))
    return {image_id for image_id, is_retained in rows if not is_retained}


def matches_selector(selector: Selector) -> Condition:
    """Translate `selector` to SQL. `app.search.labels.label_table` is the in-memory equivalent."""
    conditions: list[Condition] = [
        images.c[name].in_(values)
        for name in ("identity", "camera", "track")
        if (values := getattr(selector, name))
    ]
    if selector.exclude_camera:
        conditions.append(
            images.c.camera.is_(None) | images.c.camera.not_in(selector.exclude_camera)
        )
    if selector.since:
        conditions.append(images.c.captured_at >= selector.since)
    if selector.until:
        conditions.append(images.c.captured_at <= selector.until)
    return sa.and_(sa.true(), *conditions)


def record_removals(connection: sa.Connection, locked_gallery: Gallery, ids: Sequence[int]) -> None:
    rows = [
        {"gallery_id": locked_gallery.id, "revision": locked_gallery.revision, "image_id": image_id}
        for image_id in ids
    ]
    if rows:
        connection.execute(removals.insert(), rows)
        update_gallery(connection, locked_gallery, removal_revision=locked_gallery.revision)


def schedule_cleanup(connection: sa.Connection, locked_gallery: Gallery) -> None:
    """Record a pending cleanup of the gallery `locked_gallery`, which any process can run."""
    connection.execute(erasures.insert(), {"gallery_id": locked_gallery.id})


def delete_unused_assignments(
    connection: sa.Connection, locked_gallery: Gallery, names: Iterable[str] | None = None
) -> None:
    """Delete the holdout assignments of identities with no images, as they contain names."""
    assignments = identity_marks.c
    has_images = sa.exists().where(
        is_stored_in(locked_gallery), images.c.identity == assignments.identity
    )
    delete_statement = identity_marks.delete().where(
        assignments.gallery_id == locked_gallery.id, ~has_images
    )
    connection.execute(
        delete_statement
        if names is None
        else delete_statement.where(assignments.identity.in_(set(names)))
    )


def remove_images(
    connection: sa.Connection, locked_gallery: Gallery, ids: Sequence[int], condition: Condition
) -> list[int]:
    """Delete the images in `ids` that match `condition` and have no hold. Return their ids."""
    # As a result column, the condition cannot make the planner scan the gallery's index.
    is_deletable = ((images.c.gallery_id == locked_gallery.id) & condition & ~is_on_hold()).label(
        "is_deletable"
    )
    identity = EFFECTIVE_IDENTITY.label("identity")
    query = sa.select(*images.c["id", "role", "track_id"], identity, is_deletable)
    rows = [
        row for row in connection.execute(query.where(images.c.id.in_(ids))) if row.is_deletable
    ]
    identities_by_id = {row.id: row.identity for row in rows}
    if identities_by_id:
        connection.execute(images.delete().where(images.c.id.in_(identities_by_id)))
        refresh_tracks(connection, locked_gallery, (row.track_id for row in rows))
        delete_unused_assignments(
            connection, locked_gallery, filter(None, identities_by_id.values())
        )
        record_removals(connection, locked_gallery, list(identities_by_id))
        schedule_cleanup(connection, locked_gallery)
        probe_ids = [row.id for row in rows if row.role == "probe"]
        record_erasure(
            connection, locked_gallery, list(identities_by_id), identities_by_id.values(), probe_ids
        )
    return list(identities_by_id)


def remove_if_expired(
    connection: sa.Connection, locked_gallery: Gallery, ids: Sequence[int]
) -> list[int]:
    """Delete the expired `ids` in an empty context, so the audit log attributes it to retention."""
    return Context().run(
        remove_images, connection, locked_gallery, ids, ~is_unexpired(locked_gallery)
    )


def delete_expired_duplicates(
    connection: sa.Connection, locked_gallery: Gallery, role: Role, keys: Sequence[bytes]
) -> None:
    """Delete expired images with these upload `keys`, so that a new upload can reuse them."""
    if locked_gallery.has_retention:
        query = sa.select(images.c.id).where(
            is_stored_in(locked_gallery, role), images.c.upload_key.in_(keys)
        )
        remove_if_expired(connection, locked_gallery, connection.scalars(query).all())
