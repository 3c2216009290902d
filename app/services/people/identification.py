"""Links tracks to people as their frames arrive, by clustering their neighborhood again.

The neighborhood is the whole of a small gallery, and otherwise the people with the nearest images.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.audit.entry import record_identities
from app.database.galleries import Gallery, lock_gallery
from app.database.images import RECORD_COLUMNS
from app.database.tables import galleries, images, tracks
from app.errors import ConflictError
from app.registry.transitions import GalleryTransitions, find_transitions
from app.runtime.batching import iterate_batches
from app.schemas.values import Selector
from app.services.context import Context
from app.services.people.linking import plan_people, store_plans
from app.services.people.track_evidence import (
    SHUFFLED_ORDER,
    TRACK_COLUMNS,
    Frames,
    GallerySimilarity,
    TrackRow,
    fit_to_frames,
    fit_to_sample,
    get_person_ids,
    has_images_in,
    read_constraints,
    read_frames,
    read_tracks,
)
from models.arrays import Floats, Integers
from models.linking.agglomeration import PairScore, cluster_tracks
from models.linking.constraints import build_chain_pairs
from models.linking.similarity import SAMPLE_TRACK_COUNT
from reid_client.responses import FileError, Stored, StoredVector

# A track is linked at this many frames, and again whenever their number has doubled.
MIN_FRAME_COUNT = 3
# A shorter track has ended once a frame of another is this much later.
_END_DELAY = timedelta(seconds=10)
# Short tracks that ended are linked along with any other, or once this many have accumulated.
_MAX_WAITING_TRACKS = 4
_RECENT_TRACK_COUNT = 64
_MAX_SMALL_GALLERY_TRACKS = 128
_MAX_BATCH_TRACKS = 16
_NEIGHBOR_IMAGE_COUNT = 48
_MAX_NEIGHBOR_TRACKS = 6
_MAX_TRACKS_PER_PERSON = 6
# Hysteresis: a new link must exceed the threshold, and an existing one may fall below it.
_THRESHOLD_MARGIN = 0.02
_SAME_PERSON_BONUS = 0.1

type _Record = sa.Row[*tuple[Any, ...]]

_other = tracks.alias()
_PERSON_IDENTITY = sa.select(sa.func.max(_other.c.identity)).where(
    _other.c.person_id == tracks.c.person_id
)
_IS_IDENTITY_SPLIT = sa.exists().where(
    _other.c.identity == tracks.c.identity,
    _other.c.gallery_id == tracks.c.gallery_id,
    _other.c.person_id != tracks.c.person_id,
)
_IS_STORED_IMAGE = images.c.id.in_(sa.bindparam("ids", expanding=True))
_SELECT_RECORDS = sa.select(
    *RECORD_COLUMNS,
    images.c.track_end,
    _PERSON_IDENTITY.scalar_subquery().label("person_identity"),
    _IS_IDENTITY_SPLIT.label("is_identity_split"),
    *(column.label(f"track_row_{column.name}") for column in TRACK_COLUMNS),
).where(_IS_STORED_IMAGE, tracks.c.id == images.c.track_id)
_GALLERY_ID = sa.select(galleries.c.id).where(galleries.c.name == sa.bindparam("gallery"))
_SELECT_RECENT = (
    sa.select(*TRACK_COLUMNS)
    .where(tracks.c.gallery_id == _GALLERY_ID.scalar_subquery())
    .order_by(tracks.c.id.desc())
    .limit(_RECENT_TRACK_COUNT)
)
_SELECT_TRACK_IDS = sa.select(images.c.id, images.c.track_id).where(_IS_STORED_IMAGE)
_SELECT_IMAGE_IDS = sa.select(images.c.id).where(
    images.c.track_id.in_(sa.bindparam("ids", expanding=True))
)
_SELECT_TRACKS = sa.select(*TRACK_COLUMNS).where(
    tracks.c.id.in_(sa.bindparam("ids", expanding=True))
)


def _build_member_query(
    column: sa.ColumnElement[Any], *order: sa.ColumnElement[Any]
) -> sa.Select[*tuple[Any, ...]]:
    """Select the first tracks, other than `due_ids`, for each of the values `keys` of `column`."""
    # A labelled track comes first, then a pinned one, since they carry the person's constraints.
    priority = tracks.c.identity.is_(None), ~tracks.c.is_pinned, tracks.c.id.desc()
    rank = sa.func.row_number().over(partition_by=column, order_by=(*order, *priority))
    ranked_query = sa.select(*TRACK_COLUMNS, rank.label("rank")).where(
        column.in_(sa.bindparam("keys", expanding=True)),
        tracks.c.gallery_id == sa.bindparam("gallery_id"),
        tracks.c.image_count > 0,
        tracks.c.id.not_in(sa.bindparam("due_ids", expanding=True)),
    )
    columns = ranked_query.subquery().c
    return sa.select(*columns[TrackRow._fields]).where(columns.rank <= _MAX_TRACKS_PER_PERSON)


_SELECT_MEMBERS = {
    "identity": _build_member_query(tracks.c.identity, tracks.c.person_id.is_(None)),
    "person_id": _build_member_query(tracks.c.person_id),
}


def _has_evidence(row: TrackRow) -> bool:
    """Return whether `row` can be linked. A track without a name gets no more frames."""
    return row.image_count >= MIN_FRAME_COUNT or bool(row.person_id or row.identity or not row.name)


def _has_doubled(row: TrackRow, added_count: int) -> bool:
    previous_count, current_count = (row.image_count - added_count, row.image_count)
    return (previous_count // MIN_FRAME_COUNT).bit_length() < (
        current_count // MIN_FRAME_COUNT
    ).bit_length()


def _find_ended_tracks(
    connection: sa.Connection, gallery: str, current_tracks: Collection[TrackRow]
) -> list[TrackRow]:
    """Return recent tracks that ended with too few frames to be linked as they arrived."""
    now = max(filter(None, (row.last_seen for row in current_tracks)), default=None)
    current_ids = {row.id for row in current_tracks}
    return [
        row
        for row in map(TrackRow._make, connection.execute(_SELECT_RECENT, {"gallery": gallery}))
        if row.image_count and not _has_evidence(row) and row.id not in current_ids
        if not (now and row.last_seen) or now - row.last_seen > _END_DELAY
    ]


def fit_gallery_similarity(context: Context, gallery: Gallery) -> GallerySimilarity | None:
    query = sa.select(*TRACK_COLUMNS).where(has_images_in(gallery))
    with context.database.read() as connection:
        sample = read_tracks(connection, query.order_by(SHUFFLED_ORDER).limit(SAMPLE_TRACK_COUNT))
        count = connection.execute(query.with_only_columns(sa.func.count())).scalar_one()
        return fit_to_sample(connection, gallery, sample, count)


def _search_images(
    context: Context,
    gallery: Gallery,
    similarity: GallerySimilarity,
    due_tracks: Sequence[TrackRow],
) -> list[list[int]]:
    """Return, for each of `due_tracks`, the ids of other tracks' images, nearest first."""
    with context.database.read() as connection:
        frames = read_frames(connection, gallery, due_tracks)
        excluded_ids = connection.scalars(
            _SELECT_IMAGE_IDS, {"ids": [row.id for row in due_tracks]}
        ).all()
    index = context.get_index(gallery)
    with index.lock.read_lock():
        mask = index.labels.build_filter_mask(Selector(), excluded_ids)
        if not (frames.tracks and mask.count):
            return []
        neighbor_lists = index.find_nearest(
            similarity.build_queries(frames), _NEIGHBOR_IMAGE_COUNT, mask
        )
        return [index.labels.ids[neighbors.positions].tolist() for neighbors in neighbor_lists]


def _read_neighborhood(
    connection: sa.Connection, gallery: Gallery, due_ids: set[int], neighbor_ids: list[list[int]]
) -> list[TrackRow]:
    """Read the due tracks, the nearest tracks, and a sample of the tracks of their people."""
    image_ids = list({image_id for ids in neighbor_ids for image_id in ids})
    track_ids = dict(connection.execute(_SELECT_TRACK_IDS, {"ids": image_ids}).all())
    selected_ids = set(due_ids)
    for ids in neighbor_ids:
        nearest_tracks = dict.fromkeys(filter(None, map(track_ids.get, ids)))
        selected_ids.update(list(nearest_tracks)[:_MAX_NEIGHBOR_TRACKS])
    rows = read_tracks(connection, _SELECT_TRACKS, ids=list(selected_ids))
    for name, query in _SELECT_MEMBERS.items():
        if keys := list({getattr(row, name) for row in rows} - {None}):
            rows += read_tracks(
                connection, query, keys=keys, gallery_id=gallery.id, due_ids=list(due_ids)
            )
    return rows


def _read_evidence(
    context: Context, gallery: Gallery, due_tracks: Sequence[TrackRow], is_small: bool
) -> tuple[Frames, GallerySimilarity | None]:
    due_ids = {row.id for row in due_tracks}
    similarity, neighbor_ids = None, []
    if not is_small:
        similarity = context.similarities.get(
            gallery, partial(fit_gallery_similarity, context, gallery)
        )
        neighbor_ids = (
            _search_images(context, gallery, similarity, due_tracks) if similarity else []
        )
    with context.database.read() as connection:
        if is_small:
            rows = read_tracks(connection, sa.select(*TRACK_COLUMNS).where(has_images_in(gallery)))
        else:
            rows = _read_neighborhood(connection, gallery, due_ids, neighbor_ids)
        rows = [row for row in rows if row.id in due_ids or _has_evidence(row)]
        return read_frames(connection, gallery, rows), similarity


def _build_pair_score(
    rows: Sequence[TrackRow], transitions: GalleryTransitions | None
) -> PairScore:
    person_ids = get_person_ids(rows)

    def score_pairs(first_indices: Integers, second_indices: Integers) -> Floats:
        is_linked = (person_ids[first_indices] == person_ids[second_indices]) & (
            person_ids[first_indices] >= 0
        )
        scores = np.where(is_linked, _SAME_PERSON_BONUS, 0).astype(np.float32)
        if transitions:
            cameras, times = [row.camera for row in rows], [row.first_seen for row in rows]
            observations = transitions.build_observations(cameras, times)
            scores += transitions.model.compute_edge_bonus(
                observations[first_indices], observations[second_indices]
            )
        return scores

    return score_pairs


def _link_tracks(
    context: Context, gallery: Gallery, due_tracks: Sequence[TrackRow], is_small: bool
) -> None:
    frames, similarity = _read_evidence(context, gallery, due_tracks, is_small)
    if not (rows := frames.tracks):
        return
    with context.database.read() as connection:
        constraints = read_constraints(connection, gallery, rows)
    similarity = similarity or fit_to_frames(frames, constraints, len(rows))
    person_ids, due_ids = get_person_ids(rows), {row.id for row in due_tracks}
    if not is_small:
        # A person that is read only in part may merge, but must not split.
        rows = [row._replace(is_pinned=row.is_pinned or row.id not in due_ids) for row in rows]
        fixed_people = np.where([row.is_pinned for row in rows], person_ids, -1)
        must_link = np.concatenate([build_chain_pairs(fixed_people), constraints.must_link])
        constraints = replace(constraints, must_link=must_link)

    score_pairs = _build_pair_score(
        rows, None if is_small else find_transitions(context.database, gallery)
    )
    threshold = similarity.model.threshold + _THRESHOLD_MARGIN
    clusters = cluster_tracks(similarity.transform(frames), constraints, threshold, score_pairs)
    plans = [
        plan
        for plan in plan_people(rows, clusters)
        if any(row.person_id or row.id in due_ids for row in plan.tracks)
    ]

    @contextmanager
    def open_transaction() -> Iterator[tuple[sa.Connection, Gallery]]:
        with context.database.write() as connection:
            yield connection, lock_gallery(connection, gallery)

    store_plans(open_transaction, plans)


def _find_due_tracks(
    connection: sa.Connection, gallery: str, records: Sequence[_Record], created_ids: set[int]
) -> list[TrackRow]:
    """Return the tracks to link after `records` were stored. Most frames cause none."""
    added_counts = Counter(record.track_id for record in records if record.id in created_ids)
    current_tracks, due_tracks = {}, {}
    for record in records:
        row = current_tracks[record.track_id] = TrackRow._make(record[-len(TRACK_COLUMNS) :])
        if row.person_id:
            is_due = record.is_identity_split or _has_doubled(row, added_counts[row.id])
        else:
            is_due = _has_evidence(row) or record.track_end
        if is_due:
            due_tracks[row.id] = row
    if due_tracks or any(
        row.image_count == added_counts[row.id] for row in current_tracks.values()
    ):
        ended_tracks = _find_ended_tracks(connection, gallery, current_tracks.values())
        if due_tracks or len(ended_tracks) >= _MAX_WAITING_TRACKS:
            due_tracks |= {row.id: row for row in ended_tracks}
    return list(due_tracks.values())


def _link_due_tracks(context: Context, gallery: Gallery, due_tracks: Sequence[TrackRow]) -> None:
    query = sa.select(tracks.c.id).where(has_images_in(gallery))
    with context.database.read() as connection:
        is_small = not connection.scalar(query.offset(_MAX_SMALL_GALLERY_TRACKS).limit(1))
    for batch in iterate_batches(due_tracks, len(due_tracks) if is_small else _MAX_BATCH_TRACKS):
        _link_tracks(context, gallery, batch, is_small)


def identify_images(
    context: Context, *, gallery: str, stored_images: Sequence[Stored | StoredVector]
) -> list[Stored | FileError]:
    """Link the tracks of `stored_images`. Return each with its person."""
    parameters = {"ids": [item.id for item in stored_images]}
    created_ids = {item.id for item in stored_images if item.created}
    with context.database.read() as connection:
        records = connection.execute(_SELECT_RECORDS, parameters).all()
        due_tracks = _find_due_tracks(connection, gallery, records, created_ids)
    if due_tracks:
        _link_due_tracks(context, context.get_gallery(gallery), due_tracks)
        with context.database.read() as connection:
            records = connection.execute(_SELECT_RECORDS, parameters).all()
    values = {
        record.id: record._asdict() | {"identity": record.identity or record.person_identity}
        for record in records
    }
    record_identities(value["identity"] for value in values.values())
    return [
        Stored(**values[item.id], index=item.index, created=item.created)
        if item.id in values
        else FileError.from_error(item.index, "", ConflictError(f"image {item.id} has been erased"))
        for item in stored_images
    ]
