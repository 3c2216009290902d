"""Pseudo-pairs: pairs of images that are probably one identity, selected by cosine alone."""

from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from models.arrays import Floats, Integers, l2_normalize
from models.learning.head import UNKNOWN

PairingRule = Literal["mutual", "or", "assignment"]

_COSINES_PER_BLOCK = 1 << 23
_ASSIGNMENT_CANDIDATES = 20


def find_pseudo_pairs(
    vectors: Floats,
    cameras: Integers,
    tracks: Integers,
    k: int,
    *,
    rule: PairingRule = "mutual",
    min_cosine: float = -1.0,
) -> Integers:
    """Pair images across cameras, or across tracks if there is at most one camera.

    A track is matched by its mean vector, and is represented by the frame nearest to that mean.

    Args:
        vectors: (N, D), of unit length.
        k: the number of nearest neighbours in other cameras.
        rule: `mutual` pairs reciprocal neighbours, and `or` any neighbours. `assignment` ignores
            `k`, and maximises the sum of cosines above `min_cosine` over a one-to-one assignment
            among each image's 20 nearest.
        min_cosine: a pair's cosine must exceed it.

    Returns:
        (P, 2) row indices: unique, sorted, and with the lower index first.
    """
    rows, track_vectors = _pool_tracks(vectors, tracks)
    if len(rows) < 2:
        return np.empty((0, 2), dtype=np.int64)
    views = cameras[rows] if np.ptp(cameras[rows]) else np.arange(len(rows))
    neighbor_count = _ASSIGNMENT_CANDIDATES if rule == "assignment" else k
    margins = _build_margin_graph(track_vectors, views, neighbor_count, min_cosine)
    graph = margins.minimum(margins.T) if rule == "mutual" else margins.maximum(margins.T)
    if rule == "assignment":
        graph = _solve_assignment(graph)
    pairs = rows[np.column_stack(sparse.triu(graph, k=1).nonzero())]
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _pool_tracks(vectors: Floats, tracks: Integers) -> tuple[Integers, Floats]:
    """Return each track's most central row and its mean vector. Untracked rows are singletons."""
    rows = np.arange(len(vectors))
    if (tracks == UNKNOWN).all():
        return rows, vectors
    _, groups = np.unique(np.where(tracks == UNKNOWN, -1 - rows, tracks), return_inverse=True)
    means = l2_normalize(
        sparse.csr_array((np.ones(len(rows), np.float32), (groups, rows))) @ vectors
    )
    order = np.argsort(-np.einsum("nd,nd->n", vectors, means[groups]), kind="stable")
    _, first_indices = np.unique(groups[order], return_index=True)
    return order[first_indices], means


def _build_margin_graph(
    vectors: Floats, views: Integers, k: int, min_cosine: float
) -> sparse.csr_array:
    """Return a graph of cosine minus `min_cosine` to each row's `k` nearest in other `views`."""
    size = len(vectors)
    k, step = min(k, size - 1), max(_COSINES_PER_BLOCK // size, 1)
    nearest_rows, margins = np.empty((size, k), np.int64), np.empty((size, k), np.float32)
    for start in range(0, size, step):
        block = slice(start, start + step)
        cosines = vectors[block] @ vectors.T
        cosines[views[block, None] == views] = -np.inf
        nearest_rows[block] = np.argpartition(cosines, -k, axis=1)[:, -k:]
        margins[block] = np.take_along_axis(cosines, nearest_rows[block], axis=1) - min_cosine
    mask = margins > 0
    return sparse.csr_array((margins[mask], (mask.nonzero()[0], nearest_rows[mask])), (size, size))


def _solve_assignment(margins: sparse.csr_array) -> sparse.csr_array:
    """Return the maximum-weight assignment on `margins`. An unmatched row is assigned to itself."""
    size = margins.shape[0]
    # Use integer gains, since the solver converges slowly on nearly equal floats.
    gains = margins.astype(np.float64)
    gains.data = np.ceil(gains.data * 1e5) + 1
    matching = min_weight_full_bipartite_matching(gains + sparse.eye_array(size), maximize=True)
    graph = sparse.csr_array((np.ones(size), matching), (size, size))
    return sparse.csr_array(graph + graph.T)
