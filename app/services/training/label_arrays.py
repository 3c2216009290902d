"""Reads the labels of selected images as integer arrays, which `models` takes as input."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.images import Condition, Role, is_visible_in, matches_selector
from app.database.tables import identity_marks, images, unpack_vectors, vectors
from app.runtime.batching import iterate_batches
from app.schemas.values import Selector
from models.arrays import Doubles, Floats, Integers, Mask
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN
from models.learning.sampling import has_multiple_cameras, propagate_track_labels

_BATCH_SIZE = 2000
_COLUMNS = (
    images.c.id,
    (images.c.role == "probe").label("is_probe"),
    *images.c["identity", "camera"],
    sa.case((images.c.track.is_not(None), images.c.track_id)).label("named_track_id"),
    sa.func.substr(sa.cast(images.c.captured_at, sa.Text), 1, len("2030-05-17 09")).label("hour"),
)


@dataclass(frozen=True)
class ImageLabels:
    """Arrays (N,) for N images. The numbers in `labels` index the lists of names.

    Attributes:
        has_identity: whether the image has its own identity, and not one inherited from its track.
    """

    ids: Integers
    labels: LabelArrays
    hours: Integers
    is_probe: Mask
    has_identity: Mask
    identity_names: list[str]
    camera_names: list[str]

    @property
    def has_multiple_cameras(self) -> bool:
        return has_multiple_cameras(self.labels.cameras)

    def get_identity_indices(self, names: Iterable[str]) -> Integers:
        """Return the numbers of the identities whose names are in `names`."""
        name_set = set(names)
        return np.flatnonzero([name in name_set for name in self.identity_names])


def _create_numbering() -> defaultdict[Any, int]:
    """Return a mapping that numbers each key on its first lookup, and maps None to `UNKNOWN`."""
    return defaultdict(count().__next__, {None: UNKNOWN})


def _encode_rows(batches: Iterable[Sequence[Any]]) -> ImageLabels:
    """Convert each batch to integers as it is read, since a million rows take a gigabyte."""
    numberings = identity_numbers, camera_numbers, _, _ = [_create_numbering() for _ in range(4)]
    blocks = [np.empty((6, 0), dtype=np.int64)]
    for rows in filter(None, batches):
        ids, probes, identities, cameras, tracks, hours, *_ = zip(*rows, strict=True)
        labels = zip(numberings, (identities, cameras, tracks, hours), strict=True)
        encoded_columns = ([*map(numbers.__getitem__, column)] for numbers, column in labels)
        blocks.append(np.array([ids, probes, *encoded_columns], dtype=np.int64))
    ids, probes, identities, cameras, tracks, hours = np.concatenate(blocks, axis=1)
    return ImageLabels(
        ids=ids,
        labels=LabelArrays(propagate_track_labels(identities, tracks), cameras, tracks),
        hours=hours,
        is_probe=probes.astype(bool),
        has_identity=identities != UNKNOWN,
        identity_names=list(identity_numbers)[1:],
        camera_names=list(camera_numbers)[1:],
    )


def read_image_labels(
    connection: sa.Connection,
    gallery: Gallery,
    selector: Selector,
    *roles: Role,
    max_rows: int | None = None,
    condition: Condition | None = None,
) -> ImageLabels:
    """Read the labels of the images that `selector` selects, in order of id, up to `max_rows`."""
    query = sa.select(*_COLUMNS).where(is_visible_in(gallery, *roles), matches_selector(selector))
    query = query if condition is None else query.where(condition)
    query = query.order_by(images.c.id).limit(max_rows).execution_options(yield_per=_BATCH_SIZE)
    return _encode_rows(connection.execute(query).partitions())


@dataclass(frozen=True)
class Sample:
    """The labels of N images, and their vectors (N, D)."""

    metadata: ImageLabels
    vectors: Floats

    def select_rows(self, indices: Integers) -> Sample:
        """Return the images at `indices`, with the numbering of the labels unchanged."""
        metadata = replace(
            self.metadata,
            ids=self.metadata.ids[indices],
            labels=self.metadata.labels.select_rows(indices),
            hours=self.metadata.hours[indices],
            is_probe=self.metadata.is_probe[indices],
            has_identity=self.metadata.has_identity[indices],
        )
        return Sample(metadata, self.vectors[indices])


def read_sample(connection: sa.Connection, gallery: Gallery, ids: Sequence[int]) -> Sample:
    """Read the labels and vectors of a few thousand `ids`, in a stable pseudo-random order."""
    query = sa.select(*_COLUMNS, images.c.upload_key, vectors.c.data).join_from(images, vectors)
    query = query.where(images.c.id.in_(ids), vectors.c.model == gallery.model)
    rows = sorted(connection.execute(query), key=lambda row: (row.upload_key or b"", row.id))
    matrix = unpack_vectors([row.data for row in rows]) if rows else np.empty((0, 1), np.float32)
    return Sample(_encode_rows([rows]), matrix)


def read_capture_times(connection: sa.Connection, ids: Sequence[int]) -> Doubles:
    """Return `captured_at` of each of `ids` in seconds, or NaN if it has none or was erased."""
    query = sa.select(images.c.id, images.c.captured_at)
    seconds = {
        image_id: time.timestamp()
        for batch in iterate_batches(ids, _BATCH_SIZE)
        for image_id, time in connection.execute(query.where(images.c.id.in_(batch)))
        if time
    }
    return np.array([seconds.get(image_id, np.nan) for image_id in ids])


def read_holdout_assignments(connection: sa.Connection, gallery: Gallery) -> dict[str, bool]:
    """Return whether each identity that a training job has assigned to a split is held out."""
    query = sa.select(identity_marks.c.identity, identity_marks.c.held_out)
    return dict(connection.execute(query.where(identity_marks.c.gallery_id == gallery.id)).all())
