"""Jaccard distances between the rows of a sparse matrix, through its inverted index."""

import numpy as np

from models.arrays import Floats, Integers
from models.kernels.jit import kernel

# A CSR or CSC matrix as (indptr, indices, data).
CompressedMatrix = tuple[Integers, Integers, Floats]


@kernel
def find_jaccard_neighbors(
    rows: CompressedMatrix, columns: CompressedMatrix, k: int
) -> tuple[Integers, Floats]:
    """Return the indices and distances of each row's `k` nearest rows, nearest first.

    Each row must be non-negative and sum to 1. If fewer than `k` rows overlap with a row, its
    result is padded with index -1 and distance 1.
    """
    (starts, indices, values), (column_starts, row_indices, column_values) = rows, columns
    row_count = len(starts) - 1
    nearest_rows, distances = np.full((row_count, k), -1), np.ones((row_count, k), np.float32)
    intersections, candidates = np.zeros(row_count, np.float32), np.empty(row_count, np.int64)
    for row in range(row_count):
        candidate_count = 0
        for entry in range(starts[row], starts[row + 1]):
            for index in range(column_starts[indices[entry]], column_starts[indices[entry] + 1]):
                if intersections[row_indices[index]] == 0:
                    candidates[candidate_count] = row_indices[index]
                    candidate_count += 1
                intersections[row_indices[index]] += min(values[entry], column_values[index])
        overlaps = intersections[candidates[:candidate_count]]
        for rank, index in enumerate(np.argsort(-overlaps)[:k]):
            nearest_rows[row, rank] = candidates[index]
            distances[row, rank] = max(1 - overlaps[index] / (2 - overlaps[index]), 0)
        intersections[candidates[:candidate_count]] = 0
    return nearest_rows, distances
