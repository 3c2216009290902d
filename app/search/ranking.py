"""Turns nearest neighbours into results: re-ranking, grouping, and per-track limits."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from app.observability import metrics
from app.registry.transitions import GalleryTransitions
from app.runtime.batching import iterate_batches
from app.schemas.values import Selector
from app.search.index import Index, Neighbours
from app.search.labels.label_table import FilterMask, Grouping, ImageLabels
from models.arrays import Floats, Integers, Mask
from models.cpu_count import CPU_COUNT
from models.groups import rank_within_groups
from models.reranking.base import Reranker
from models.transitions.model import Observations

_EXTRA_NEIGHBOURS = 80
_GROUP_EXCLUSION_DEPTH = 4096
_RERANK_BATCH_SIZE = 16
# Rescoring can promote a distant neighbour, so its input comes from a search with at least this k.
_MIN_RESCORED_K = 16
_EXACT_RESCORING_DEPTH = 400
_TRAVEL_TIME_DEPTH = 200


@dataclass(frozen=True)
class SearchOptions:
    k: int
    per_track: int
    group_by: Grouping | None = None
    reranker: Reranker | None = None
    is_rescored: bool = False
    transitions: GalleryTransitions | None = None


class RankedImage(NamedTuple):
    """A search result. `similarity` is the cosine, unless rescored. `score` adds any bonus."""

    entry: ImageLabels
    score: float
    cosine: float
    similarity: float


@dataclass(frozen=True)
class Query:
    """A query vector, and the ids of images to exclude from its result.

    Attributes:
        rescore: returns the similarities that replace the cosines of positions, given nearest
            first. It is called with the read lock held.
        observations: the cameras and times of the probe's frames, for `SearchOptions.transitions`.
    """

    vector: Floats
    excluded_ids: Sequence[int] = ()
    rescore: Callable[[Integers, FilterMask], Floats] | None = None
    observations: Observations | None = None


@dataclass(frozen=True)
class SearchHits:
    """The result of a query.

    Attributes:
        most_similar: the image of the highest `similarity`, if travel times moved it below `k`.
    """

    searched_count: int
    matches: list[RankedImage]
    most_similar: RankedImage | None = None


def _compute_bonus(
    index: Index,
    probe: Floats,
    positions: Integers,
    reranker: Reranker,
    compute_edge_bonus: Callable[[Integers], Floats] | None = None,
) -> Floats:
    """Return re-ranking bonuses. All frames of a track get the bonus of its nearest frame.

    Args:
        compute_edge_bonus: given indices into `positions`, returns `Reranker`'s `edge_bonus`.
    """
    _, first_indices, track_indices = np.unique(
        index.labels.get_group_ids(positions, "track"), return_index=True, return_inverse=True
    )
    shortlist = np.sort(first_indices)[: reranker.shortlist]
    bonus = np.zeros(len(positions), dtype=np.float32)
    bonus[shortlist] = reranker.compute_bonus(
        probe,
        np.nan_to_num(index.store.read_vectors(positions[shortlist])),
        compute_edge_bonus(shortlist) if compute_edge_bonus else None,
    )
    covered_count = shortlist[-1] + 1 if len(shortlist) == reranker.shortlist else len(positions)
    bonus[:covered_count] = bonus[first_indices[track_indices[:covered_count]]]
    return bonus


def _add_bonuses(
    index: Index, query: Query, positions: Integers, similarities: Floats, options: SearchOptions
) -> Floats:
    """Add the bonus of travel times to `similarities`, and then that of the neighbour graph."""
    transitions, probes, reranker = options.transitions, query.observations, options.reranker
    if transitions is None or probes is None:
        bonus = _compute_bonus(index, query.vector, positions, reranker) if reranker else 0
        return similarities + bonus
    cameras = transitions.get_camera_indices(index.labels.get_cameras(positions))
    images = Observations(cameras, index.labels.get_seconds(positions))
    scores = similarities + transitions.model.compute_probe_bonus(probes, images)
    if reranker:
        order = np.argsort(-scores, kind="stable")
        scores[order] += _compute_bonus(
            index,
            query.vector,
            positions[order],
            reranker,
            lambda shortlist: transitions.model.compute_graph_bonus(
                probes, images[order[shortlist]]
            ),
        )
    return scores


def _mask_within_group_limit(index: Index, positions: Integers, options: SearchOptions) -> Mask:
    if not (options.group_by or index.labels.has_tracks):
        return np.ones(len(positions), dtype=np.bool_)
    groups = index.labels.get_group_ids(positions, options.group_by or "track")
    return rank_within_groups(groups) < (1 if options.group_by else options.per_track)


def _get_initial_depth(index: Index, options: SearchOptions) -> int:
    """Return the number of neighbours to request in the first search."""
    if options.is_rescored and not index.compressed:
        shortlist_length = options.reranker.shortlist if options.reranker else 0
        return max(options.k, shortlist_length) + _EXACT_RESCORING_DEPTH
    if options.reranker:
        return max(options.k, options.reranker.shortlist) + _EXTRA_NEIGHBOURS
    if options.transitions:
        return options.k + _TRAVEL_TIME_DEPTH
    return options.k + (_EXTRA_NEIGHBOURS if options.group_by or index.labels.has_tracks else 0)


def _exclude_full_groups(
    index: Index, filter_mask: FilterMask, visited_positions: Integers, options: SearchOptions
) -> FilterMask:
    labels, grouping = index.labels, options.group_by or "track"
    groups, sizes = np.unique(labels.get_group_ids(visited_positions, grouping), return_counts=True)
    full_groups = groups[sizes >= (1 if options.group_by else options.per_track)]
    mask = filter_mask.mask.copy()
    mask[
        filter_mask.positions[
            np.isin(labels.get_group_ids(filter_mask.positions, grouping), full_groups)
        ]
    ] = False
    mask[visited_positions] = False
    return FilterMask.from_mask(mask)


def _expand_neighbours(
    index: Index,
    query: Query,
    neighbours: Neighbours,
    filter_mask: FilterMask,
    options: SearchOptions,
) -> Neighbours:
    """Increase the search depth until there are enough groups for the result and the shortlist."""
    excluded_positions = index.labels.get_positions(query.excluded_ids)
    shortlist_length = options.reranker.shortlist if options.reranker else 0
    min_count = max(options.k, _MIN_RESCORED_K) if options.is_rescored else options.k
    depth, previous_neighbours = (
        _get_initial_depth(index, options),
        neighbours.select_rows(slice(0)),
    )
    while True:
        if len(excluded_positions):
            neighbours = neighbours.select_rows(
                ~np.isin(neighbours.positions, excluded_positions, kind="sort")
            )
        all_neighbours = previous_neighbours.merge_neighbours(neighbours)
        track_count = (
            len(np.unique(index.labels.get_group_ids(all_neighbours.positions, "track")))
            if shortlist_length
            else 0
        )
        is_complete = (
            track_count >= shortlist_length
            and _mask_within_group_limit(index, all_neighbours.positions, options).sum()
            >= min_count
        )
        if is_complete or depth >= filter_mask.count:
            return all_neighbours
        # Images that are being erased pass the filter, and are never found.
        is_stalled = len(all_neighbours.positions) == len(previous_neighbours.positions)
        if depth < _GROUP_EXCLUSION_DEPTH or track_count < shortlist_length or is_stalled:
            depth *= 4
        else:  # A few people or tracks have very many images, and no more of theirs are needed.
            filter_mask, previous_neighbours = (
                _exclude_full_groups(index, filter_mask, all_neighbours.positions, options),
                all_neighbours,
            )
            if not filter_mask.count:
                return all_neighbours
        [neighbours] = index.find_nearest(
            query.vector[None], depth + len(excluded_positions), filter_mask
        )


def _rank_neighbours(
    index: Index,
    query: Query,
    neighbours: Neighbours,
    filter_mask: FilterMask,
    options: SearchOptions,
) -> SearchHits:
    positions, cosines = neighbours
    scores = similarities = cosines
    if query.rescore and len(positions):
        scores = similarities = query.rescore(positions, filter_mask)
    if (options.reranker or options.transitions) and len(positions):
        with metrics.RERANK.time():
            scores = _add_bonuses(index, query, positions, similarities, options)
    order = np.argsort(-scores, kind="stable")
    is_within_limit = _mask_within_group_limit(index, positions[order], options)
    selected_ranks = np.flatnonzero(is_within_limit)[: options.k]
    if not options.group_by and len(selected_ranks) < options.k:
        # Frames over the per-track limit are used only to pad the result to `k`.
        selected_ranks = np.union1d(
            selected_ranks, np.flatnonzero(~is_within_limit)[: options.k - len(selected_ranks)]
        )
    rows = order[selected_ranks]
    if options.transitions and len(rows) and similarities[rows].max() < similarities.max():
        rows = np.append(rows, similarities.argmax())
    columns = (values[rows].tolist() for values in (scores, cosines, similarities))
    ranked_images = list(
        map(RankedImage, index.labels.get_labels(positions[rows]), *columns, strict=True)
    )
    excluded_count = int(
        filter_mask.mask[index.labels.get_positions([*{*query.excluded_ids}])].sum()
    )
    most_similar = ranked_images.pop() if len(ranked_images) > len(selected_ranks) else None
    return SearchHits(filter_mask.count - excluded_count, ranked_images, most_similar)


def _search_batch(
    index: Index,
    selector: Selector,
    excluded_ids: Integers,
    options: SearchOptions,
    queries: Sequence[Query],
) -> list[SearchHits]:
    with index.lock.read_lock():
        filter_mask = index.labels.build_filter_mask(selector, excluded_ids)
        if not filter_mask.count:
            return [SearchHits(0, []) for _ in queries]
        with metrics.SEARCH.time():
            probes = np.array([query.vector for query in queries], dtype=np.float32)
            depth = _get_initial_depth(index, options) + max(
                len(query.excluded_ids) for query in queries
            )
            pairs = zip(queries, index.find_nearest(probes, depth, filter_mask), strict=True)
            neighbour_lists = [
                _expand_neighbours(index, query, neighbours, filter_mask, options)
                for query, neighbours in pairs
            ]
        return [
            _rank_neighbours(index, query, neighbours, filter_mask, options)
            for query, neighbours in zip(queries, neighbour_lists, strict=True)
        ]


def search_index(
    index: Index,
    queries: Sequence[Query],
    selector: Selector,
    excluded_ids: Sequence[int],
    options: SearchOptions,
) -> list[SearchHits]:
    """Return the hits of each query, omitting the images in `excluded_ids`.

    Queries run in batches, and the read lock is released between batches.
    """
    search_batch = partial(
        _search_batch, index, selector, np.sort(np.array(excluded_ids, dtype=np.int64)), options
    )
    batch_size = _RERANK_BATCH_SIZE if options.reranker else index.store.QUERY_BATCH_SIZE
    batches = [*iterate_batches(queries, batch_size)]
    if len(batches) == 1:
        return search_batch(queries)
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return [hits for batch_hits in pool.map(search_batch, batches) for hits in batch_hits]
