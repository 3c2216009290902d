"""Lists, reads, relabels and erases stored images."""

import sqlalchemy as sa

from app.audit.entry import record_details, record_identities, record_images
from app.database.galleries import find_gallery
from app.database.image_address import ImageAddress
from app.database.images import (
    RECORD_COLUMNS,
    Role,
)
from app.database.listing import read_image_page
from app.database.tables import crops, images
from app.errors import NotFoundError
from app.images.storage import render_stored_crop
from app.schemas.values import Labels, Page, Selector, check_metadata_size
from app.services.context import Context
from app.services.galleries.relabelling import relabel_images
from reid_client.responses import ImageRecord


def list_images(
    context: Context,
    *,
    gallery: str,
    role: Role,
    selector: Selector,
    after: int,
    limit: int,
    newest_first: bool,
) -> Page[ImageRecord]:
    with context.database.read() as connection:
        target_gallery = find_gallery(connection, gallery)
        rows = read_image_page(
            connection,
            target_gallery,
            role,
            selector,
            after=after,
            limit=limit + 1,
            newest_first=newest_first,
        )
    records = [ImageRecord(**row) for row in rows]
    page = Page[ImageRecord].from_items(records, limit, lambda record: record.id)
    record_images(page.items, role)
    record_details(items=len(page.items))
    return page


def _fetch_row(
    connection: sa.Connection, statement: sa.Executable, address: ImageAddress
) -> sa.RowMapping:
    row = connection.execute(statement).mappings().first()
    if row is None:
        raise address.create_not_found_error()
    return row


def get_image(context: Context, address: ImageAddress) -> ImageRecord:
    with context.database.read() as connection:
        condition = address.build_condition(find_gallery(connection, address.gallery))
        return ImageRecord(
            **_fetch_row(connection, sa.select(*RECORD_COLUMNS).where(condition), address)
        )


def get_crop(context: Context, address: ImageAddress) -> tuple[str, bytes]:
    """Return the media type and the data of the crop at `address`."""
    with context.database.read() as connection:
        condition = address.build_condition(find_gallery(connection, address.gallery))
        row = _fetch_row(
            connection, sa.select(crops).outerjoin_from(images, crops).where(condition), address
        )
    if row["data"] is None:
        raise NotFoundError(f"{address.id} was stored as a vector, and has no crop")
    return render_stored_crop(row["media_type"], row["data"])


def relabel_image(
    context: Context,
    address: ImageAddress,
    *,
    labels: Labels,
    expected_labels: Labels | None = None,
) -> ImageRecord:
    """Update the fields that are set in `labels`, and return the updated record."""
    record_identities([labels.identity])
    check_metadata_size(labels.metadata, context.settings.max_metadata_bytes)
    gallery = context.get_gallery(address.gallery)
    relabel_images(
        context,
        gallery,
        address.build_condition(gallery),
        labels.model_dump(exclude_unset=True, include=set(Labels.model_fields)),
        expected_labels=expected_labels.model_dump(exclude_unset=True) if expected_labels else None,
    )
    return get_image(context, address)
