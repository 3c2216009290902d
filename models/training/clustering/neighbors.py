"""Sparse k-reciprocal Jaccard distances (Zhong et al., CVPR 2017), with no N x N matrix."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from models.arrays import Floats, Integers
from models.kernels.jaccard import CompressedMatrix, find_jaccard_neighbors
from models.reranking.k_reciprocal import average_over_neighbours

_COSINES_PER_BLOCK = 2**22
_COSINES_PER_GPU_BLOCK = 2**26
_MAX_DISTANCES_PER_ROW = 64


def find_nearest_neighbors(vectors: Tensor, count: int) -> tuple[Integers, Floats]:
    """Return the indices and cosines (N, count) of each unit vector's nearest, itself first."""
    block_size = _COSINES_PER_GPU_BLOCK if vectors.is_cuda else _COSINES_PER_BLOCK
    indices, cosines, row_count = [], [], max(block_size // len(vectors), 64)
    for offset in range(0, len(vectors), row_count):
        block = vectors[offset : offset + row_count] @ vectors.T
        block.diagonal(offset).fill_(2)
        top = block.topk(min(count, len(vectors)))
        indices.append(top.indices)
        cosines.append(top.values.clamp(max=1))
    return torch.cat(indices).cpu().numpy(), torch.cat(cosines).cpu().numpy()


def build_graph(indices: Integers, values: Floats | float = 1.0) -> sparse.csr_array:
    """Return the adjacency matrix of the neighbor lists `indices` (N, k)."""
    count, degree = indices.shape
    data = np.broadcast_to(np.asarray(values, np.float32), indices.shape).flatten()
    offsets = np.arange(count + 1) * degree
    return sparse.csr_array((data, indices.flatten(), offsets), shape=(count, count))


def build_reciprocal_graph(indices: Integers) -> sparse.csr_array:
    graph = build_graph(indices)
    return sparse.csr_array(graph * graph.T)


def _unpack_matrix(matrix: sparse.csr_array) -> CompressedMatrix:
    offsets, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    return offsets, indices, matrix.data.astype(np.float32)


def compute_jaccard_distances(
    indices: Integers, cosines: Floats, k1: int, k2: int
) -> sparse.csr_array:
    """Return each image's distances to its nearest, given at least its `k1` nearest by cosine.

    The paper's two-thirds expansion of the reciprocal sets is omitted.
    """
    weights = build_graph(indices, np.exp(2 * cosines - 2))
    return compare_neighbor_sets(build_reciprocal_graph(indices[:, :k1]) * weights, indices[:, :k2])


def compare_neighbor_sets(weights: sparse.csr_array, nearest: Integers) -> sparse.csr_array:
    """Return the Jaccard distances between rows of `weights`, each averaged over its `nearest`."""
    weights = average_over_neighbours(build_graph(nearest), weights)
    rows, columns = _unpack_matrix(weights), _unpack_matrix(sparse.csr_array(weights.T))
    indices, distances = find_jaccard_neighbors(rows, columns, _MAX_DISTANCES_PER_ROW)
    is_valid = indices >= 0
    offsets = np.concatenate([[0], np.cumsum(is_valid.sum(axis=1))])
    return sparse.csr_array((distances[is_valid], indices[is_valid], offsets), shape=weights.shape)
