"""Creates, lists, renames and erases galleries."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.audit.entry import record_created_gallery
from app.auth.authorization import get_principal
from app.database.bulk_operations import Lease, Operation
from app.database.galleries import Gallery, find_gallery, lock_gallery, update_gallery
from app.database.images import is_stored_in, is_visible_in, schedule_cleanup
from app.database.tables import galleries, images
from app.errors import ConflictError, NotFoundError
from app.registry.registry import lock_model
from app.schemas.values import DEFAULT_GALLERY, Page
from app.services.context import Context
from app.services.erasure.derived_data_cleanup import run_inline_cleanup
from app.services.erasure.erasure_requests import remove_selection
from app.services.erasure.gallery_reservations import reserve_galleries
from app.services.models.withdrawal import check_not_withdrawn


class GallerySummary(BaseModel):
    name: str
    model: str = Field(description="The gallery's active model.")
    previous_model: str | None
    images: int
    probes: int
    created_at: datetime


class GalleryErasure(Operation):
    kind = "gallery erasure"

    gallery_id: int


def _summarize_gallery(connection: sa.Connection, gallery: Gallery) -> GallerySummary:
    query = (
        sa.select(images.c.role, sa.func.count())
        .where(is_visible_in(gallery))
        .group_by(images.c.role)
    )
    counts = dict(connection.execute(query).all())
    return GallerySummary(
        **vars(gallery), images=counts.get("gallery", 0), probes=counts.get("probe", 0)
    )


@contextmanager
def _write_unique_name(context: Context, name: str) -> Iterator[sa.Connection]:
    try:
        with context.database.write() as connection:
            yield connection
    except sa.exc.IntegrityError:
        raise ConflictError(f"a gallery is named {name!r} already") from None


def _check_not_default(name: str, action: str) -> None:
    if name == DEFAULT_GALLERY:
        raise ConflictError(f"the gallery {name!r} always exists, and cannot be {action}")


def get_gallery(context: Context, *, name: str) -> GallerySummary:
    with context.database.read() as connection:
        return _summarize_gallery(connection, find_gallery(connection, name))


def list_galleries(context: Context, *, after: int, limit: int) -> Page[GallerySummary]:
    query = sa.select(galleries).where(galleries.c.id > after).order_by(galleries.c.id)
    query = query.where(get_principal().build_access_condition(galleries.c.id))
    with context.database.read() as connection:
        page_galleries = [
            Gallery(**row) for row in connection.execute(query.limit(limit + 1)).mappings()
        ]
        summaries = [_summarize_gallery(connection, gallery) for gallery in page_galleries]
    ids = {gallery.name: gallery.id for gallery in page_galleries}
    return Page[GallerySummary].from_items(summaries, limit, lambda summary: ids[summary.name])


def create_gallery(context: Context, *, name: str, model: str | None = None) -> GallerySummary:
    """Create a gallery. `model` defaults to the default gallery's, even if that is withdrawn."""
    if model:
        check_not_withdrawn(context, context.registry.get_model(model))
    model = model or context.get_gallery(DEFAULT_GALLERY).model
    row = {
        "name": name,
        "model": context.registry.get_model(model).name,
        "created_at": datetime.now(UTC),
    }
    with _write_unique_name(context, name) as connection:
        lock_model(connection, model)
        connection.execute(galleries.insert(), row)
        gallery = find_gallery(connection, name)
        record_created_gallery(gallery.id, gallery.name)
        return _summarize_gallery(connection, gallery)


def rename_gallery(context: Context, *, name: str, new_name: str) -> GallerySummary:
    _check_not_default(name, "renamed")
    with _write_unique_name(context, new_name) as connection:
        update_gallery(connection, lock_gallery(connection, name), name=new_name)
        return _summarize_gallery(connection, find_gallery(connection, new_name))


def drop_gallery_if_empty(context: Context, lease: Lease, gallery: Gallery) -> bool:
    """Delete `gallery`. Return False if it has images, such as from a concurrent upload."""
    with context.database.write() as connection:
        lock_gallery(connection, gallery)
        lease.extend_expiry(connection)
        if connection.scalar(sa.select(sa.exists().where(is_stored_in(gallery)))):
            return False
        connection.execute(galleries.delete().where(galleries.c.id == gallery.id))
        schedule_cleanup(connection, gallery)
    context.index_synchronizer.drop_gallery(gallery)
    return True


def run_gallery_erasure(
    context: Context, lease: Lease, operation: GalleryErasure, *, is_resumed: bool = True
) -> None:
    """Erase a gallery. A hold created after `operation` preserves its images and the gallery."""
    try:
        gallery = context.get_gallery_by_id(operation.gallery_id)
    except NotFoundError:  # An earlier attempt has dropped it.
        return
    remove_selection(
        context, gallery, sa.true(), skip_held=is_resumed, lease=lease, operation=operation
    )
    while not drop_gallery_if_empty(context, lease, gallery):
        gallery = context.reload_gallery(gallery)
        remove_selection(context, gallery, sa.true(), lease=lease, operation=operation)


def erase_gallery(context: Context, *, name: str) -> None:
    gallery = context.get_gallery(name)
    _check_not_default(name, "erased")
    with reserve_galleries(context, [gallery], GalleryErasure) as lease:
        run_gallery_erasure(context, lease, GalleryErasure(gallery_id=gallery.id), is_resumed=False)
    run_inline_cleanup(context)


def list_galleries_using_model(context: Context, *, model: str) -> list[str]:
    query = sa.select(galleries.c.name).where(galleries.c.model == model).order_by(galleries.c.id)
    with context.database.read() as connection:
        return list(connection.scalars(query))
