"""Selects the most informative image pairs of a gallery for human review."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import sqlalchemy as sa

from app.audit.entry import record_details, record_images
from app.database.connection import OUTAGE_ERRORS
from app.database.galleries import Gallery
from app.database.images import RECORD_COLUMNS, is_visible_in
from app.database.tables import images
from app.errors import RequestError
from app.schemas.values import Selector
from app.search.index import Index
from app.search.ranking import Query, SearchOptions, search_index
from app.services.context import Context
from app.services.erasure.retention_policy import read_expired_ids
from app.services.training.label_arrays import Sample, read_sample
from app.services.training.pair_labels import AnswerArrays, merge_answer_labels, read_answers
from models.arrays import Integers, Mask
from models.groups import assign_singleton_groups
from models.learning import sampling
from models.learning.active_learning import compute_skip_fraction, select_review_pairs
from models.learning.head import UNKNOWN
from reid_client.responses import ImageRecord, Pair

_MAX_FULL_POOL_SIZE, _SEED_COUNT, _NEIGHBOUR_COUNT = 2048, 192, 5
_ANSWERS_PER_SAMPLE = 20
_MAX_CACHED_POOLS = 32

_prefetch_lock = threading.Lock()


def _sample_unlabelled_ids(
    connection: sa.Connection, gallery: Gallery, round_index: int
) -> list[int]:
    """Sample unlabelled images by upload key, which is a hash, seeded by `round_index`."""
    key, start = images.c.upload_key, hashlib.sha256(str(round_index).encode()).digest()
    # With IS NULL, SQLite would sort all the unlabelled images.
    is_unlabelled = sa.func.coalesce(images.c.identity, "") == ""
    query = sa.select(images.c.id).where(is_visible_in(gallery, "gallery"), is_unlabelled)
    image_ids: list[int] = []
    for key_range in (key >= start, key < start):
        image_ids += connection.scalars(
            query.where(key_range).order_by(key).limit(_SEED_COUNT - len(image_ids))
        )
    return image_ids


def _find_neighbours(index: Index, seeds: Sample, excluded_ids: Sequence[int]) -> set[int]:
    """Return the nearest neighbours of `seeds` in other cameras, or else in other tracks."""
    metadata, queries_by_camera = seeds.metadata, defaultdict(list)
    for image_id, camera, vector in zip(
        metadata.ids, metadata.labels.cameras, seeds.vectors, strict=True
    ):
        queries_by_camera[camera].append(Query(vector, [int(image_id)]))
    search_options, image_ids = SearchOptions(_NEIGHBOUR_COUNT, 1, "track"), set[int]()
    for camera, queries in queries_by_camera.items():
        excluded_cameras = [] if camera == UNKNOWN else [metadata.camera_names[camera]]
        results = search_index(
            index, queries, Selector(exclude_camera=excluded_cameras), excluded_ids, search_options
        )
        if not results[0].searched_count:
            results = search_index(index, queries, Selector(), excluded_ids, search_options)
        image_ids |= {hit.entry.id for hits in results for hit in hits.matches}
    return image_ids


def _select_pool_ids(
    context: Context, gallery: Gallery, round_index: int
) -> tuple[list[int], bool]:
    """Return the ids of a round's sample and its neighbours, and whether they were cached."""
    index, excluded_ids = context.get_index(gallery), read_expired_ids(context, gallery)
    cache = index.result_cache
    with context.database.read() as connection:
        seed_ids = _sample_unlabelled_ids(connection, gallery, round_index)
        key = "review pool", tuple(seed_ids), tuple(excluded_ids)
        if (ids := cache.get(key)) is not None:
            return ids, True
        seeds = read_sample(connection, gallery, seed_ids)
    ids = [*_find_neighbours(index, seeds, excluded_ids).union(seed_ids)]
    if len(cache) >= _MAX_CACHED_POOLS:
        cache.clear()
    cache[key] = ids
    return ids, False


def _prefetch_pool(context: Context, gallery: Gallery, round_index: int) -> None:
    """Cache the pool of `round_index`, unless another prefetch is running."""
    if _prefetch_lock.acquire(blocking=False):
        try:
            with suppress(RequestError, *OUTAGE_ERRORS):
                _select_pool_ids(context, gallery, round_index)
        finally:
            _prefetch_lock.release()


def _read_candidate_pool(context: Context, gallery: Gallery, answer_count: int) -> Sample:
    """Return all images of a small gallery, or else a random sample with its neighbours."""
    id_query = (
        sa.select(images.c.id)
        .where(is_visible_in(gallery, "gallery"))
        .limit(_MAX_FULL_POOL_SIZE + 1)
    )
    with context.database.read() as connection:
        if len(ids := connection.scalars(id_query).all()) <= _MAX_FULL_POOL_SIZE:
            return read_sample(connection, gallery, ids)
    round_index = answer_count // _ANSWERS_PER_SAMPLE
    ids, is_cached = _select_pool_ids(context, gallery, round_index)
    if is_cached:  # The images are not changing, so the next pool will probably stay valid too.
        arguments = context, gallery, round_index + 1
        threading.Thread(target=_prefetch_pool, args=arguments, daemon=True).start()
    with context.database.read() as connection:
        return read_sample(connection, gallery, ids)


def _mask_eligible_pairs(pool: Sample, answers: AnswerArrays, views: Integers) -> Mask:
    """Mask the unanswered pairs in which neither identity already has the other's view."""
    labels, _ = merge_answer_labels(pool.metadata, answers)
    has_identity = pool.metadata.labels.identities != UNKNOWN
    groups = np.where(labels.identities == UNKNOWN, UNKNOWN, labels.identities + len(has_identity))
    groups = assign_singleton_groups(np.where(groups == UNKNOWN, labels.tracks, groups))
    view_indices = np.unique(views, return_inverse=True)[1]
    group_has_view = np.zeros((len(groups), len(groups)), dtype=bool)
    group_has_view[groups, view_indices] = True
    is_answered = np.zeros_like(group_has_view)
    is_answered[tuple(groups[answers.restrict_to_ids(pool.metadata.ids).pairs].T)] = True
    is_excluded = group_has_view[np.ix_(groups, view_indices)] | is_answered[np.ix_(groups, groups)]
    return np.asarray(~(is_excluded | is_excluded.T | has_identity[:, None] & has_identity))


def list_review_pairs(context: Context, *, gallery: str, limit: int) -> list[Pair]:
    target_gallery = context.get_gallery(gallery)
    with context.database.read() as connection:
        answers = read_answers(connection, target_gallery)
    pool = _read_candidate_pool(context, target_gallery, len(answers.pairs))
    views = sampling.get_evaluation_views(
        pool.metadata.labels, cross_camera=pool.metadata.has_multiple_cameras
    )
    skip_fraction = compute_skip_fraction(answers.same[answers.same | answers.different])
    rows = select_review_pairs(
        pool.vectors, views, _mask_eligible_pairs(pool, answers, views), skip_fraction
    )[:limit]
    scores = (pool.vectors[rows[:, 0]] * pool.vectors[rows[:, 1]]).sum(axis=1)
    return read_pairs(context, pool.metadata.ids[rows].tolist(), scores.tolist())


def read_pairs(
    context: Context, id_pairs: Sequence[Sequence[int]], scores: Sequence[float | None]
) -> list[Pair]:
    """Return the pairs whose images still exist, and record them in the audit entry."""
    query = sa.select(*RECORD_COLUMNS).where(images.c.id.in_({*chain(*id_pairs)}))
    with context.database.read() as connection:
        records = {row["id"]: ImageRecord(**row) for row in connection.execute(query).mappings()}
    pairs = [
        Pair(first=records[first_id], second=records[second_id], score=score)
        for (first_id, second_id), score in zip(id_pairs, scores, strict=True)
        if first_id in records and second_id in records
    ]
    record_images(image for pair in pairs for image in (pair.first, pair.second))
    record_details(items=len(pairs))
    return pairs
