"""Counts the images, probes and identities of cameras."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.images import is_visible_in
from app.database.tables import images
from app.schemas.values import Selector
from app.search.index import Index
from app.services.context import Context
from app.services.erasure.retention_policy import read_expired_ids


class CameraCounts(NamedTuple):
    images: int
    probes: int
    identities: int
    last_captured_at: datetime | None


def _count_in_database(
    context: Context, gallery: Gallery, names: Sequence[str]
) -> list[CameraCounts]:
    """Run a query for each of `names`, since a grouped query would sort the whole gallery."""
    query = sa.select(
        sa.func.count().filter(images.c.role == "gallery"),
        sa.func.count().filter(images.c.role == "probe"),
        sa.func.count(images.c.identity.distinct()),
        sa.func.max(images.c.captured_at),
    ).where(is_visible_in(gallery), images.c.camera == sa.bindparam("name"))
    with context.database.read() as connection:
        return [CameraCounts(*connection.execute(query, {"name": name}).one()) for name in names]


def _count_in_index(
    context: Context, gallery: Gallery, names: Sequence[str], index: Index
) -> list[CameraCounts]:
    """Count the gallery images in `index`, and add the probes, which only the database has."""
    columns = images.c.camera, images.c.identity
    probe_query = sa.select(*columns, sa.func.count(), sa.func.max(images.c.captured_at)).where(
        is_visible_in(gallery, "probe"), images.c.camera.in_(names)
    )
    with context.database.read() as connection:
        probe_rows = connection.execute(probe_query.group_by(*columns)).all()
    probe_counts = dict.fromkeys(names, 0)
    probe_identities: dict[str, list[str]] = {name: [] for name in names}
    probe_times: dict[str, list[datetime | None]] = {name: [] for name in names}
    for camera, identity, count, last_time in probe_rows:
        probe_counts[camera] += count
        probe_identities[camera] += [] if identity is None else [identity]
        probe_times[camera].append(last_time)
    expired_ids = read_expired_ids(context, gallery)
    with index.lock.read_lock():
        visible_mask = index.labels.build_filter_mask(Selector(), expired_ids)
        summaries = index.labels.summarize_cameras(visible_mask, probe_identities)
    return [
        CameraCounts(
            image_count,
            probe_counts[name],
            identity_count,
            max(filter(None, [last_time, *probe_times[name]]), default=None),
        )
        for name, (image_count, identity_count, last_time) in zip(names, summaries, strict=True)
    ]


def count_cameras(context: Context, gallery: Gallery, names: Sequence[str]) -> list[CameraCounts]:
    """Return the counts of each of the distinct `names`, from a large index if that is loaded."""
    if index := context.index_synchronizer.find_compressed_index(gallery):
        return _count_in_index(context, gallery, names, index)
    return _count_in_database(context, gallery, names)
