"""Finds the candidate pairs of clustering, without an N x N matrix."""

import math
from collections.abc import Callable

import numpy as np
lazy import faiss

from models.arrays import Floats, Integers

_MAX_EXHAUSTIVE_COUNT = 16_384
_PROBED_LIST_COUNT = 32
_QUERY_BATCH_SIZE = 4096

type ProgressCallback = Callable[[float, float], None]


def find_neighbors(
    vectors: Floats, neighbor_count: int, report_progress: ProgressCallback
) -> Integers:
    """Return the indices (N, `neighbor_count`) of each vector's nearest by inner product.

    Above `_MAX_EXHAUSTIVE_COUNT` vectors the search is approximate, and may pad with index -1.
    """
    vector_count, dimension = vectors.shape
    index: faiss.Index = faiss.IndexFlatIP(dimension)
    if vector_count > _MAX_EXHAUSTIVE_COUNT:
        list_count = 2 * math.isqrt(vector_count)
        index = faiss.IndexIVFFlat(index, dimension, list_count, faiss.METRIC_INNER_PRODUCT)
        index.cp.max_points_per_centroid, index.nprobe = 64, _PROBED_LIST_COUNT
        index.train(vectors)
    index.add(vectors)
    results = []
    for offset in range(0, vector_count, _QUERY_BATCH_SIZE):
        results.append(
            index.search(vectors[offset : offset + _QUERY_BATCH_SIZE], neighbor_count)[1]
        )
        report_progress(offset, vector_count)
    return np.concatenate(results)
