"""Draws the samples of a gallery that it is calibrated on."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.images import is_visible_in
from app.database.listing import list_distinct_names
from app.database.tables import images, model_images
from app.runtime.batching import iterate_batches
from app.schemas.values import Selector
from app.services.matching.site_scoring import Camera
from app.services.training.label_arrays import Sample, read_holdout_assignments, read_sample
from models.arrays import Mask
from models.calibration.effective_sample import select_balanced
from models.calibration.thresholds import (
    SearchScope,
)
from models.learning.head import UNKNOWN

SAMPLE_SIZE = 6144
_MAX_SAMPLE_PAGES = 8
_MAX_IMAGES_PER_IDENTITY = 64
_IDENTITY_BATCH_SIZE = 100
_MAX_CAMERAS = 1000
_IMAGES_PER_UNSAMPLED_CAMERA = 2


@dataclass(frozen=True)
class GalleryComposition:
    """The size of a gallery at the time of its calibration.

    Attributes:
        image_count: the number of gallery images.
        balanced_counts: for each camera, the estimated number of images that remain once
            duplicates and oversized tracks and identities are truncated.
        truncated_cameras: the cameras in which that removed images.
        growth_weight: the weight of an image added since then. Under site statistics,
            `balanced_counts` are numbers of tracks, and this is the number of tracks per image.
    """

    image_count: int
    balanced_counts: dict[Camera, float]
    truncated_cameras: frozenset[Camera]
    growth_weight: float = 1

    def compute_scope(
        self, cameras: Collection[Camera], selector: Selector, searched_count: int, image_count: int
    ) -> SearchScope:
        """Return the effective size of a search of `searched_count` images by probes of `cameras`.

        Args:
            image_count: the gallery's current size.
        """
        counts: dict[Camera, float] = {
            camera: count
            for camera, count in self.balanced_counts.items()
            if camera not in selector.exclude_camera
            and (camera in selector.camera or not selector.camera)
        }
        total, size = sum(counts.values()), float(max(searched_count, 1))
        if not self.truncated_cameras.isdisjoint(counts):
            # An upper bound, and not a ratio: other filters may already exclude the duplicates.
            growth = self.growth_weight * max(image_count - self.image_count, 0)
            size = min(size, max(total + growth, 1))
        own_fraction = sum(counts.get(camera, 0) for camera in cameras) / (total or 1)
        return SearchScope(own_fraction * size, (1 - own_fraction) * size)


def balance_sample(sample: Sample) -> Sample:
    return sample.select_rows(select_balanced(sample.vectors, sample.metadata.labels))


def list_cameras(sample: Sample) -> list[Camera]:
    """Return the camera of each image."""
    names = [*sample.metadata.camera_names, None]  # `UNKNOWN` is -1, so it indexes None.
    return [names[number] for number in sample.metadata.labels.cameras]


@dataclass(frozen=True)
class GallerySample:
    """A balanced random sample of gallery images, drawn from `sampling_fraction` of them."""

    sample: Sample
    sampling_fraction: float
    composition: GalleryComposition


def sample_gallery(connection: sa.Connection, gallery: Gallery) -> GallerySample:
    """Draw a balanced sample, reading more pages while balancing discards most images."""
    in_gallery = is_visible_in(gallery, "gallery")
    query = sa.select(images.c.id, images.c.camera).where(in_gallery)
    # Upload keys are hashes, so their order is random.
    page_query = query.order_by(images.c.upload_key).limit(SAMPLE_SIZE)
    page = connection.execute(page_query).all()
    scanned_counts = Counter(row.camera for row in page)
    image_count = len(page)
    ids: list[int] = []
    if len(page) == SAMPLE_SIZE:
        image_count = connection.execute(sa.select(sa.func.count()).where(in_gallery)).scalar_one()
        for camera in list_distinct_names(
            connection, gallery, images.c.camera, "", _MAX_CAMERAS
        ).items:
            if camera not in scanned_counts:
                camera_query = query.where(images.c.camera == camera)
                ids += connection.scalars(camera_query.limit(_IMAGES_PER_UNSAMPLED_CAMERA))

    truncated_cameras: set[Camera] = set()
    for page_number in range(1, _MAX_SAMPLE_PAGES + 1):
        unbalanced_sample = read_sample(connection, gallery, [*ids, *(row.id for row in page)])
        sample = balance_sample(unbalanced_sample)
        sample_counts = Counter(list_cameras(sample))
        truncated_cameras.update(Counter(list_cameras(unbalanced_sample)) - sample_counts)
        ids = sample.metadata.ids.tolist()
        is_last_page = len(page) < SAMPLE_SIZE or page_number == _MAX_SAMPLE_PAGES
        if is_last_page or len(ids) >= SAMPLE_SIZE // 4:
            break
        page = connection.execute(page_query.offset(page_number * SAMPLE_SIZE)).all()
        scanned_counts.update(row.camera for row in page)

    fraction = min(max(scanned_counts.total(), 1) / max(image_count, 1), 1)
    balanced_counts = {camera: sample_counts[camera] / fraction for camera in scanned_counts}
    composition = GalleryComposition(image_count, balanced_counts, frozenset(truncated_cameras))
    return GallerySample(sample, fraction, composition)


def sample_labelled_ids(
    connection: sa.Connection, gallery: Gallery, *, cross_camera_only: bool
) -> list[int]:
    """Return the image ids of a stable sample of identities, with held-out identities first.

    Args:
        cross_camera_only: sample only identities seen in two cameras. This reads every row.
    """
    is_held_out, camera = read_holdout_assignments(connection, gallery), images.c.camera
    name_query = sa.select(images.c.identity).where(is_visible_in(gallery), images.c.identity > "")
    name_query = name_query.group_by(images.c.identity)
    if cross_camera_only:
        name_query = name_query.having(sa.func.min(camera) != sa.func.max(camera))

    def get_priority(name: str) -> tuple[bool, bytes]:
        return not is_held_out.get(name, True), hashlib.blake2s(name.encode()).digest()

    names = heapq.nsmallest(SAMPLE_SIZE, connection.scalars(name_query), key=get_priority)
    rank = sa.func.row_number().over(partition_by=images.c.identity, order_by=images.c.upload_key)
    ranked_query = sa.select(images.c.id, images.c.identity, rank.label("rank"))
    ids: list[int] = []
    for batch in iterate_batches(names, _IDENTITY_BATCH_SIZE):
        ranked_columns = (
            ranked_query.where(is_visible_in(gallery), images.c.identity.in_(batch)).subquery().c
        )
        query = sa.select(ranked_columns.id).where(ranked_columns.rank <= _MAX_IMAGES_PER_IDENTITY)
        ids += connection.scalars(query.order_by(ranked_columns.identity))
        if len(ids) >= SAMPLE_SIZE:
            break
    return ids[:SAMPLE_SIZE]


def mask_unseen_images(connection: sa.Connection, gallery: Gallery, sample: Sample) -> Mask:
    """Return which images of `sample` show people whom the gallery's model was not trained on."""
    ids, identities = sample.metadata.ids, sample.metadata.labels.identities
    query = sa.select(model_images.c.image_id).where(
        model_images.c.model == gallery.model, model_images.c.image_id.in_(ids.tolist())
    )
    is_trained = np.isin(ids, connection.scalars(query).all())
    return ~(is_trained | np.isin(identities, identities[is_trained & (identities != UNKNOWN)]))
