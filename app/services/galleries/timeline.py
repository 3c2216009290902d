"""Groups the images of one identity into visits, by camera and capture time."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from app.audit.entry import record_details, record_image_ids
from app.database.galleries import Gallery, find_gallery
from app.database.images import is_unexpired, is_visible_in, matches_selector
from app.database.tables import images, tracks
from app.database.track_labels import select_covered_images
from app.database.tracks import IMAGE_END, IMAGE_START
from app.schemas.values import Page, Selector
from app.services.context import Context
from app.services.galleries.identities import find_identity
from reid_client.responses import Visit


@dataclass
class _CameraVisit:
    camera: str | None
    start: datetime | None
    end: datetime | None
    image_ids: list[int] = field(default_factory=list)

    def is_continued_at(self, time: datetime | None, max_gap_seconds: float) -> bool:
        if self.end is None or time is None:
            return self.end is time
        return (time - self.end).total_seconds() <= max_gap_seconds


def _select_images(gallery: Gallery, selector: Selector) -> sa.CompoundSelect[*tuple[Any, ...]]:
    """Select the images in `selector`, with the unlabelled frames of its identity's tracks."""
    columns = (
        IMAGE_START.label("start"),
        IMAGE_END.label("end"),
        *images.c["captured_at", "id", "camera"],
    )
    labelled_query = sa.select(*columns).where(
        is_visible_in(gallery, "gallery"), matches_selector(selector)
    )
    covered_query = select_covered_images(gallery, *columns).where(
        tracks.c.identity.in_(selector.identity),
        images.c.role != "probe",
        is_unexpired(gallery),
        matches_selector(selector.model_copy(update={"identity": []})),
    )
    query = sa.union_all(labelled_query, covered_query)
    column = query.selected_columns
    return query.order_by(column.start.nulls_last(), column.captured_at, column.id)


def list_visits(
    context: Context,
    *,
    gallery: str,
    selector: Selector,
    max_gap_seconds: float,
    offset: int,
    limit: int,
) -> Page[Visit]:
    """Return a page of visits by start time, followed by each camera's images without a time."""
    [name] = selector.identity
    camera_visits: list[_CameraVisit] = []
    current_visits: dict[str | None, _CameraVisit] = {}
    with context.database.read() as connection:
        target_gallery = find_gallery(connection, gallery)
        find_identity(connection, target_gallery, name)
        for row in connection.execute(_select_images(target_gallery, selector)):
            visit = current_visits.get(row.camera)
            if not (visit and visit.is_continued_at(row.start, max_gap_seconds)):
                visit = current_visits[row.camera] = _CameraVisit(row.camera, row.start, row.end)
                camera_visits.append(visit)
            visit.end = visit.end and max(visit.end, row.end)
            visit.image_ids.append(row.id)
    visits = [
        Visit(
            camera=visit.camera,
            start=visit.start,
            end=visit.end,
            images=len(visit.image_ids),
            cover=visit.image_ids[len(visit.image_ids) // 2],
        )
        for visit in camera_visits[offset : offset + limit + 1]
    ]
    page = Page[Visit].from_items(visits, limit, lambda _: offset + limit)
    record_image_ids(visit.cover for visit in page.items)
    record_details(items=len(page.items))
    return page
