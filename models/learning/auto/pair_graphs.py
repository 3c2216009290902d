"""Same-identity graphs, built from labels, from near-duplicates, and from cosine similarity."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from models.arrays import Floats, Integers, Mask
from models.learning.head import UNKNOWN

Graph = sparse.csr_array

_COSINES_PER_BLOCK = 1 << 22
_MAX_CELL_SIZE = 16_384
_LABELLED_PARTNERS = 8
_DUPLICATE_COSINE = 0.9
_CANDIDATES = 40
# In standard deviations of all cosines: the margin over the runners-up at which a candidate's odds
# are 1, and the slope of its log-odds.
_MARGIN = 1.5
_SHARPNESS = 4.0
_SINKHORN_ITERATIONS = 10
_MIN_WEIGHT = 0.01
# Added to each degree before normalising, so that a row of this degree has half weight.
_DEGREE_SMOOTHING = 0.3


def assign_unique_ids(ids: Integers) -> Integers:
    """Replace each `UNKNOWN` in `ids` with a unique negative id."""
    return np.where(ids == UNKNOWN, -2 - np.arange(len(ids)), ids)


def create_empty_graph(size: int) -> Graph:
    return Graph(sparse.diags_array(np.zeros(size, dtype=np.float32)))


def build_pair_graph(pairs: Integers, size: int) -> Graph:
    """Build a symmetric graph of `size` nodes with weight 1 on each of `pairs` (P, 2)."""
    graph = Graph((np.ones(len(pairs), dtype=np.float32), tuple(pairs.T)), (size, size))
    return Graph((graph + graph.T).sign())


def build_labelled_graph(identities: Integers) -> Graph:
    """Link each labelled row to some rows of the same identity, with weights that sum to 1."""
    rows = np.flatnonzero(identities != UNKNOWN)
    rows = rows[np.argsort(identities[rows], kind="stable")]
    _, starts, sizes = np.unique(identities[rows], return_index=True, return_counts=True)
    start, size = np.repeat(starts, sizes), np.repeat(sizes, sizes)
    partners = np.minimum(size - 1, _LABELLED_PARTNERS)
    index, step = np.nonzero(np.arange(_LABELLED_PARTNERS) < partners[:, None])
    targets = start[index] + (index - start[index] + step + 1) % size[index]
    weights = (0.5 / partners[index]).astype(np.float32)
    graph = Graph((weights, (rows[index], rows[targets])), (len(identities),) * 2)
    return Graph(graph + graph.T)


def group_near_duplicates(vectors: Floats, keys: Integers, rng: np.random.Generator) -> Integers:
    """Return group ids (N,), equal for near-duplicate `vectors` that have the same key."""
    parents = np.arange(len(vectors))
    for key in np.unique(keys):
        for cell in _partition_rows(vectors, np.flatnonzero(keys == key), rng):
            for block, cosines in _iterate_cosines(vectors[cell]):
                is_duplicate = cosines > _DUPLICATE_COSINE
                first_duplicates = cell[is_duplicate.argmax(1)]
                parents[cell[block]] = np.where(
                    is_duplicate.any(axis=1), first_duplicates, cell[block]
                )
    links = Graph((np.ones(len(parents)), (np.arange(len(parents)), parents)), (len(parents),) * 2)
    return connected_components(links, directed=False)[1].astype(np.int64)


def build_pseudo_pair_graph(
    vectors: Floats,
    rows: Integers,
    cameras: Integers,
    is_labelled: Mask,
    cannot_link: Graph,
    rng: np.random.Generator,
) -> Graph:
    """Weight each pair among `rows` by the estimated probability that it is one identity.

    Two-hop matches are included. Weights are then normalised by degree, because the easiest
    identities would otherwise dominate, and they are the least informative.
    """
    views = assign_unique_ids(cameras)
    direct_graph = compute_soft_assignment(vectors, rows, cameras, is_labelled, cannot_link, rng)
    paths = _remove_edges(Graph(direct_graph @ direct_graph), cannot_link).tocoo()
    mask = (paths.data > _MIN_WEIGHT) & (views[paths.row] != views[paths.col])
    graph = direct_graph + Graph(
        (paths.data[mask], (paths.row[mask], paths.col[mask])), direct_graph.shape
    )
    scales = sparse.diags_array((graph.sum(axis=1) + _DEGREE_SMOOTHING) ** -0.5)
    return Graph(scales @ graph @ scales, dtype=np.float32)


def _remove_edges(graph: Graph, cannot_link: Graph) -> Graph:
    return Graph(graph - graph * cannot_link)


def compute_soft_assignment(
    vectors: Floats,
    rows: Integers,
    cameras: Integers,
    is_labelled: Mask,
    cannot_link: Graph,
    rng: np.random.Generator,
) -> Graph:
    """Compute a soft one-to-one assignment between every two cameras, by Sinkhorn scaling.

    A row may remain unmatched. A row with an unknown camera may match any other. Pairs of two
    `is_labelled` rows and pairs in `cannot_link` are excluded.
    """
    size, views = len(vectors), assign_unique_ids(cameras)
    odds = create_empty_graph(size)
    for cell in _partition_rows(vectors, rows, rng):
        source, target, values = _compute_odds(vectors[cell], views[cell], is_labelled[cell])
        odds = Graph(odds + Graph((values, (cell[source], cell[target])), (size, size)))
    edges = _remove_edges(Graph(odds.maximum(odds.T)), cannot_link).tocoo()
    source, target = edges.row.astype(np.int64), edges.col.astype(np.int64)
    # A slot is a pair (row, target camera).
    ids = np.unique(cameras, return_inverse=True)[1]
    slots = np.concatenate([source * size + ids[target], target * size + ids[source]])
    forward_slots, reverse_slots = np.unique(slots, return_inverse=True)[1].reshape(2, -1)
    scales = np.ones(forward_slots.max(initial=0) + 1)
    for _ in range(_SINKHORN_ITERATIONS):
        totals = np.bincount(forward_slots, edges.data * scales[reverse_slots], len(scales))
        scales = np.sqrt(scales / (1 + totals))
    weights = (edges.data * scales[forward_slots] * scales[reverse_slots]).astype(np.float32)
    mask = weights > _MIN_WEIGHT
    return Graph((weights[mask], (source[mask], target[mask])), (size, size))


def _compute_odds(
    vectors: Floats, views: Integers, is_labelled: Mask
) -> tuple[Integers, Integers, Floats]:
    """Return (rows, columns, match odds) for each row's nearest neighbours in other `views`."""
    size = len(vectors)
    candidate_count = min(_CANDIDATES, size // 4 + 1)
    nearest_rows, top_cosines = (
        np.empty((size, candidate_count), np.int64),
        np.empty((size, candidate_count), np.float32),
    )
    deviations = []
    for block, cosines in _iterate_cosines(vectors):
        is_excluded = views[block, None] == views
        if is_labelled.any():
            is_excluded |= is_labelled[block, None] & is_labelled
        if (sample := cosines[:32][~is_excluded[:32]]).size:
            deviations.append(sample.std())
        np.putmask(cosines, is_excluded, -np.inf)
        nearest_rows[block] = np.argpartition(cosines, -candidate_count, axis=1)[
            :, -candidate_count:
        ]
        top_cosines[block] = np.take_along_axis(cosines, nearest_rows[block], axis=1)
    # A row with too few candidates to estimate a baseline gets an infinite one.
    runner_up_cosines = np.sort(top_cosines, axis=1)[:, : (candidate_count + 1) // 2].mean(axis=1)
    baseline = np.where(np.isfinite(runner_up_cosines), runner_up_cosines, np.inf)
    deviation = max(float(np.mean(deviations or [1.0])), 1e-4)
    margins = (top_cosines - (baseline[:, None] + baseline[nearest_rows]) / 2) / deviation
    logits = _SHARPNESS * (margins - _MARGIN)
    rows, columns = np.nonzero(logits > np.log(_MIN_WEIGHT))
    return rows, nearest_rows[rows, columns], np.exp(np.minimum(logits[rows, columns], 40))


def _iterate_cosines(vectors: Floats) -> Iterator[tuple[slice, Floats]]:
    step = max(_COSINES_PER_BLOCK // max(len(vectors), 1), 1)
    for start in range(0, len(vectors), step):
        yield slice(start, start + step), vectors[start : start + step] @ vectors.T


def _partition_rows(vectors: Floats, rows: Integers, rng: np.random.Generator) -> list[Integers]:
    """Recursively bisect `rows` along a high-variance direction, to keep search time linear."""
    if len(rows) <= _MAX_CELL_SIZE:
        return [rows]
    sample = vectors[rng.choice(rows, 256)]
    direction = (sample @ sample[0]) @ sample
    halves = np.array_split(rows[np.argsort((vectors @ direction)[rows], kind="stable")], 2)
    return [cell for half in halves for cell in _partition_rows(vectors, half, rng)]
