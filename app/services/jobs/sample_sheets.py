"""Stores and renders style transfer sample sheets, filtered by the API key's galleries."""

import io
from collections.abc import Mapping

import sqlalchemy as sa
from PIL import Image
from pydantic import BaseModel, Field

from app.auth.authorization import get_principal
from app.database.images import is_unexpired_in
from app.database.tables import images, job_samples
from app.errors import NotFoundError
from app.images.crop import encode_png
from app.services.context import Context
from app.services.models.crop_embedding import read_crops

_WIDTH, _HEIGHT, _GAP = 96, 192, 4


class Sheet(BaseModel):
    step: int = Field(description="Of the style transfer.")
    images: int
    url: str


def store_samples(
    connection: sa.Connection,
    job_id: int,
    step: int,
    source_translations: Mapping[int, Image.Image],
    target_translations: Mapping[int, Image.Image],
) -> None:
    """Store translated images by image id, skipping images that are being erased."""
    translations = {**source_translations, **target_translations}
    existing_query = sa.select(images.c.id).where(images.c.id.in_(translations))
    ids = connection.scalars(
        existing_query.with_for_update(read=True, key_share=True, skip_locked=True)
    )
    rows = [
        {
            "image_id": image_id,
            "of_source": image_id in source_translations,
            "png": encode_png(translations[image_id]),
        }
        for image_id in ids
    ]
    connection.execute(job_samples.delete().filter_by(job_id=job_id, step=step))
    if rows:
        connection.execute(job_samples.insert().values(job_id=job_id, step=step), rows)


def _build_visibility_condition(connection: sa.Connection, job_id: int) -> sa.ColumnElement[bool]:
    is_sampled = (job_samples.c.job_id == job_id) & (images.c.id == job_samples.c.image_id)
    gallery_query = sa.select(images.c.gallery_id).where(
        is_sampled, get_principal().build_access_condition(images.c.gallery_id)
    )
    return is_sampled & is_unexpired_in(
        connection, connection.scalars(gallery_query.distinct()).all()
    )


def read_sheets(connection: sa.Connection, job_id: int) -> list[Sheet]:
    steps = job_samples.c.step
    query = sa.select(steps, sa.func.count()).where(_build_visibility_condition(connection, job_id))
    return [
        Sheet(step=step, images=count, url=f"/jobs/{job_id}/samples/{step}")
        for step, count in connection.execute(query.group_by(steps).order_by(steps))
    ]


def render_sheet_png(context: Context, job_id: int, step: int) -> bytes:
    with context.database.read() as connection:
        is_visible = _build_visibility_condition(connection, job_id)
        query = sa.select(job_samples).where(is_visible, job_samples.c.step == step)
        rows = connection.execute(query.order_by(job_samples.c.image_id)).all()
    pairs_by_domain: dict[bool, list[tuple[Image.Image, Image.Image]]] = {True: [], False: []}
    for row, crop in zip(rows, read_crops(context, [row.image_id for row in rows]), strict=True):
        if crop is not None:
            pair = crop.resize((_WIDTH, _HEIGHT)), Image.open(io.BytesIO(row.png))
            pairs_by_domain[row.of_source].append(pair)
    if not (sheet_rows := [pairs for pairs in pairs_by_domain.values() if pairs]):
        raise NotFoundError(f"job {job_id} has no sample sheet of step {step}")
    column_width, row_height = _WIDTH + _GAP, 2 * _HEIGHT + 4 * _GAP
    size = max(map(len, sheet_rows)) * column_width - _GAP, len(sheet_rows) * row_height - 4 * _GAP
    sheet = Image.new("RGB", size, "white")
    for row_index, pairs in enumerate(sheet_rows):
        for column, (original_image, translation) in enumerate(pairs):
            left, top = column * column_width, row_index * row_height
            sheet.paste(original_image, (left, top))
            sheet.paste(translation.resize((_WIDTH, _HEIGHT)), (left, top + _HEIGHT))
    return encode_png(sheet)
