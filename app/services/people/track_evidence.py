"""Reads tracks, their vectors and their constraints as the arrays that `models.linking` takes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery
from app.database.images import Condition, is_unexpired
from app.database.people import read_separations
from app.database.review import pair_answers
from app.database.tables import images, tracks, unpack_vectors, vectors
from models.arrays import Floats, Integers
from models.calibration.site_statistics import compute_group_means
from models.linking.constraints import Constraints, build_chain_pairs
from models.linking.similarity import (
    SAMPLE_TRACK_COUNT,
    TrackSimilarity,
    compute_reliabilities,
    fit_similarity,
)

MAX_FRAMES_PER_TRACK = 32

_MAX_SAMPLE_FRAMES = 16_384
_HASH_MULTIPLIER = 1_327_217_885
_HASH_MODULUS = 2**31 - 1


class TrackRow(NamedTuple):
    id: int
    camera: str | None
    name: str | None
    first_seen: datetime | None
    last_seen: datetime | None
    image_count: int
    identity: str | None
    person_id: int | None
    is_pinned: bool


TRACK_COLUMNS = [tracks.c[name] for name in TrackRow._fields]
# A fixed pseudo-random order, so that a sample does not depend on the order of import.
SHUFFLED_ORDER = tracks.c.id % _HASH_MODULUS * _HASH_MULTIPLIER % _HASH_MODULUS


def has_images_in(gallery: Gallery) -> Condition:
    """Match the tracks of `gallery`, except those that have only probes."""
    return (tracks.c.gallery_id == gallery.id) & (tracks.c.image_count > 0)


def read_tracks(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], **parameters: object
) -> list[TrackRow]:
    """Execute `query`, which selects `TRACK_COLUMNS`."""
    return [*map(TrackRow._make, connection.execute(query, parameters))]


def get_person_ids(rows: Iterable[TrackRow]) -> Integers:
    """Return the person of each track, or -1."""
    return np.array([row.person_id or -1 for row in rows], dtype=np.int64)


def list_distinct_names(names: Sequence[str | None]) -> list[str]:
    """Return the names in the order of the numbers that `read_constraints` assigns to them."""
    return list(dict.fromkeys(filter(None, names)))


def _number_names(names: Sequence[str | None]) -> dict[str | None, int]:
    return {None: -1} | {name: index for index, name in enumerate(list_distinct_names(names))}


def _encode_names(names: Sequence[str | None]) -> Integers:
    return np.fromiter(map(_number_names(names).__getitem__, names), dtype=np.int64)


@dataclass(frozen=True)
class Frames:
    """The `vectors` (N, D) of some frames of `tracks`, and each one's index in `tracks`."""

    tracks: list[TrackRow]
    vectors: Floats
    track_indices: Integers


def _build_frame_query(*conditions: Condition) -> sa.Select[*tuple[Any, ...]]:
    position = sa.func.row_number().over(partition_by=images.c.track_id, order_by=images.c.id)
    count = sa.func.count().over(partition_by=images.c.track_id)
    max_frames = sa.bindparam("max_frames", type_=sa.Integer)
    is_sampled = (position * max_frames % count < max_frames).label("is_sampled")
    frames = (
        sa.select(images.c.id, images.c.track_id, is_sampled)
        .where(images.c.track_id.in_(sa.bindparam("ids", expanding=True)))
        .where(images.c.role == "gallery", ~images.c.blank, *conditions)
        .subquery()
    )
    return sa.select(frames.c.track_id, vectors.c.data).where(
        frames.c.is_sampled,
        vectors.c.image_id == frames.c.id,
        vectors.c.model == sa.bindparam("model"),
    )


def _build_answer_query() -> sa.Select[*tuple[Any, ...]]:
    """Select each review answer in the gallery `gallery_id`, and the tracks of its two images."""
    first_track_id, second_track_id = (
        sa.select(images.c.track_id)
        .where(images.c.id == column, images.c.gallery_id == sa.bindparam("gallery_id"))
        .scalar_subquery()
        for column in pair_answers.c["first", "second"]
    )
    return sa.select(pair_answers.c.answer, first_track_id, second_track_id).where(
        first_track_id.is_not(None)
    )


# Built once, since building them takes longer than executing them for POST /identify.
_SELECT_FRAMES = _build_frame_query()
_SELECT_ANSWERS = _build_answer_query()


def read_frames(
    connection: sa.Connection,
    gallery: Gallery,
    rows: Sequence[TrackRow],
    max_frames: int = MAX_FRAMES_PER_TRACK,
) -> Frames:
    """Read up to `max_frames` evenly spaced frames of each track. Omit tracks that have none."""
    query = _build_frame_query(is_unexpired(gallery)) if gallery.has_retention else _SELECT_FRAMES
    parameters = {"ids": [row.id for row in rows], "max_frames": max_frames, "model": gallery.model}
    results = connection.execute(query, parameters).all()
    if not results:
        return Frames([], np.empty((0, 1), np.float32), np.empty(0, np.int64))
    track_ids, packed_vectors = zip(*results, strict=True)
    distinct_ids, indices = np.unique(track_ids, return_inverse=True)
    rows_by_id = {row.id: row for row in rows}
    present_rows = [rows_by_id[track_id] for track_id in distinct_ids.tolist()]
    return Frames(present_rows, unpack_vectors(list(packed_vectors)), indices)


def _index_pairs(pairs: Iterable[tuple[int, int]], indices: dict[int, int]) -> Integers:
    index_pairs = [
        (indices[first_id], indices[second_id])
        for first_id, second_id in pairs
        if first_id in indices and second_id in indices
    ]
    return np.array(index_pairs, dtype=np.int64).reshape(-1, 2)


def read_constraints(
    connection: sa.Connection, gallery: Gallery, rows: Sequence[TrackRow]
) -> Constraints:
    """Return the constraints on `rows` from times, labels, corrections and review answers."""
    track_indices = {row.id: index for index, row in enumerate(rows)}
    pinned_people = np.where([row.is_pinned for row in rows], get_person_ids(rows), -1)
    # A pinned track represents its person, or else any of its tracks does.
    person_indices = {
        row.person_id: track_indices[row.id]
        for row in sorted(rows, key=lambda row: row.is_pinned)
        if row.person_id
    }
    answers = connection.execute(_SELECT_ANSWERS, {"gallery_id": gallery.id}).all()
    same_pairs, different_pairs = (
        _index_pairs(
            ((first_id, second_id) for value, first_id, second_id in answers if value == answer),
            track_indices,
        )
        for answer in ("same", "different")
    )
    separations = _index_pairs(read_separations(connection, gallery), person_indices)
    return Constraints(
        cameras=_encode_names([row.camera for row in rows]),
        starts=np.array([row.first_seen.timestamp() if row.first_seen else np.nan for row in rows]),
        ends=np.array([row.last_seen.timestamp() if row.last_seen else np.nan for row in rows]),
        identities=_encode_names([row.identity for row in rows]),
        must_link=np.concatenate([build_chain_pairs(pinned_people), same_pairs]),
        cannot_link=np.concatenate([separations, different_pairs]),
    )


@dataclass(frozen=True)
class GallerySimilarity:
    """A `TrackSimilarity`, and its index for each of the gallery's cameras."""

    model: TrackSimilarity
    camera_numbers: dict[str | None, int]

    def _pool_frames(self, frames: Frames) -> tuple[Floats, Integers]:
        cameras = np.array([self.camera_numbers.get(row.camera, -1) for row in frames.tracks])
        return compute_group_means(frames.vectors, frames.track_indices), cameras

    def transform(self, frames: Frames) -> Floats:
        """Return a vector for each of `frames.tracks`, of which there is at least one."""
        is_labelled = np.array([bool(row.identity) for row in frames.tracks])
        reliabilities = compute_reliabilities(np.bincount(frames.track_indices), is_labelled)
        return self.model.transform(*self._pool_frames(frames), reliabilities)

    def build_queries(self, frames: Frames) -> Floats:
        """Return each track's vector without its camera's offset, to search stored vectors with."""
        return self.model.statistics.transform(*self._pool_frames(frames))


def fit_to_frames(frames: Frames, constraints: Constraints, track_count: int) -> GallerySimilarity:
    model = fit_similarity(frames.vectors, frames.track_indices, constraints, track_count)
    return GallerySimilarity(model, _number_names([row.camera for row in frames.tracks]))


def fit_to_sample(
    connection: sa.Connection,
    gallery: Gallery,
    shuffled_tracks: Sequence[TrackRow],
    track_count: int,
    max_frames: int = MAX_FRAMES_PER_TRACK,
) -> GallerySimilarity | None:
    """Fit to the first of the `shuffled_tracks` tracks. Return None if they have no vectors."""
    sample = shuffled_tracks[:SAMPLE_TRACK_COUNT]
    max_frames = min(_MAX_SAMPLE_FRAMES // max(len(sample), 1), max_frames)
    frames = read_frames(connection, gallery, sample, max_frames)
    if not frames.tracks:
        return None
    return fit_to_frames(frames, read_constraints(connection, gallery, frames.tracks), track_count)
