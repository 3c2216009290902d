"""Ranks each image's neighbors by the sparse k-reciprocal distance D_R (Zhong et al. 2017)."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from models.arrays import Floats, Integers
from models.reranking.k_reciprocal import expand_reciprocal_sets
from models.training.clustering.neighbors import (
    build_graph,
    build_reciprocal_graph,
    compare_neighbor_sets,
    find_nearest_neighbors,
)

K1 = 20
K2 = 6
COSINE_WEIGHT = 0.3
_PAIRS_PER_BLOCK = 512
_PAIRS_PER_GPU_BLOCK = 32_768


def _compute_pair_distances(vectors: Tensor, pairs: sparse.coo_array) -> Floats:
    """Return 1 - cosine. Zhong et al. scale each row by its maximum, here assumed to be 1."""
    block_size = _PAIRS_PER_GPU_BLOCK if vectors.is_cuda else _PAIRS_PER_BLOCK
    rows, columns = (
        torch.split(torch.tensor(indices, device=vectors.device).long(), block_size)
        for indices in pairs.coords
    )
    cosines = [(vectors[a] * vectors[b]).sum(1) for a, b in zip(rows, columns, strict=True)]
    distances: Floats = (1 - torch.cat(cosines)).clamp(min=0).cpu().numpy()
    return distances


def rank_neighbors(vectors: Tensor, count: int, k1: int = K1, k2: int = K2) -> Integers:
    """Return the indices (N, min(count, N)) of each unit vector's nearest, itself first."""
    indices, _ = find_nearest_neighbors(vectors, max(count, k1 + 1))
    full, half = (build_reciprocal_graph(indices[:, : k + 1]) for k in (k1, round(k1 / 2)))
    weights = sparse.coo_array(expand_reciprocal_sets(full, half))
    weights.data = np.exp(-_compute_pair_distances(vectors, weights))
    overlaps = compare_neighbor_sets(sparse.csr_array(weights), indices[:, :k2])
    overlaps.data = 2 - overlaps.data  # Positive, so that no entry is dropped.
    # Images that share no neighbor are ordered by cosine alone, so the nearest of them suffice.
    pairs = sparse.coo_array(overlaps.maximum(build_graph(indices)))
    distances = (1 - COSINE_WEIGHT) * (2 - pairs.data)
    distances += COSINE_WEIGHT * _compute_pair_distances(vectors, pairs)
    order = np.lexsort((distances, pairs.row != pairs.col, pairs.row))
    row_offsets = np.searchsorted(pairs.row[order], np.arange(len(vectors)))
    ranks = row_offsets[:, None] + np.arange(min(count, len(vectors)))
    return np.asarray(pairs.col[order[ranks]], dtype=np.int64)
