"""Scatter matrices of graphs over the rows X (N, D) of training images."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from models.arrays import Doubles, Integers
from models.groups import intersect_groups
from models.learning.head import UNKNOWN

_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class Scatter:
    """The scatter matrices of a graph with adjacency W and degrees D.

    Attributes:
        total: Xᵀ D X.
        within: Xᵀ (D - W) X, the sum of ddᵀ over the differences d of linked rows.
        pair_count: the number of edges.
    """

    total: Doubles
    within: Doubles
    pair_count: int


def compute_weighted_scatter(values: Doubles, weights: Doubles | Integers) -> Doubles:
    """Return Xᵀ diag(`weights`) X for X = `values` and non-negative `weights`."""
    rows, total_scatter = np.flatnonzero(weights), np.zeros((values.shape[1],) * 2)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        scaled_rows = values[block] * np.sqrt(weights[block, None])
        total_scatter += scaled_rows.T @ scaled_rows
    return total_scatter


def sum_by_group(values: Doubles, groups: Integers) -> tuple[Doubles, Integers, Integers]:
    """Return each group's sum and size, and each row's group size, which is 0 for `UNKNOWN`."""
    rows = np.flatnonzero(groups != UNKNOWN)
    _, inverse, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    membership = sparse.csr_array((np.ones(len(rows)), (inverse, rows)), (len(sizes), len(values)))
    row_sizes = np.zeros_like(groups)
    row_sizes[rows] = sizes[inverse]
    return np.asarray(membership @ values), sizes, row_sizes


def compute_identity_scatter(values: Doubles, identities: Integers, views: Integers) -> Scatter:
    """Return the scatter of all same-identity pairs across `views` (ids from 0), in linear time."""
    view_groups = np.where(identities == UNKNOWN, UNKNOWN, intersect_groups(identities, views))
    identity_sums, _, identity_sizes = sum_by_group(values, identities)
    view_sums, _, view_sizes = sum_by_group(values, view_groups)
    degrees = identity_sizes - view_sizes
    total_scatter = compute_weighted_scatter(values, degrees)
    adjacency = identity_sums.T @ identity_sums - view_sums.T @ view_sums
    return Scatter(total_scatter, total_scatter - adjacency, int(degrees.sum()) // 2)


def compute_pair_scatter(values: Doubles, pairs: Integers) -> Scatter:
    """Return the scatter of the graph whose edges are the row `pairs` (P, 2)."""
    differences = np.zeros((values.shape[1],) * 2)
    for start in range(0, len(pairs), _BLOCK_ROWS):
        first_rows, second_rows = pairs[start : start + _BLOCK_ROWS].T
        block = values[first_rows] - values[second_rows]
        differences += block.T @ block
    degrees = np.bincount(pairs.ravel(), minlength=len(values))
    return Scatter(compute_weighted_scatter(values, degrees), differences, len(pairs))
