from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.training.spa.pck_means import Constraints, run_pck_means

# Two clusters about 0.5 and 10.5, and a point at 4 that starts in the first.
POINTS, INITIAL_LABELS = [0, 1, 4, 10, 11], [0, 0, 0, 1, 1]


def cluster_points(
    points, initial_labels, groups, labelled_rows=(), source_rows=(), seed=0, **options
):
    masks = (
        np.isin(range(len(initial_labels)), indices) for indices in (labelled_rows, source_rows)
    )
    vectors = torch.tensor(np.array(points), dtype=torch.float32).reshape(len(initial_labels), -1)
    constraints, rng = Constraints(np.array(groups), *masks), np.random.default_rng(seed)
    return run_pck_means(vectors, np.array(initial_labels), constraints, rng, **options).tolist()


def test_unconstrained_clustering_equals_k_means_and_drops_empty_clusters():
    assert cluster_points(POINTS, [0, 0, 1, 1, 1], [-1] * 5) == [0, 0, 0, 1, 1]
    assert cluster_points([0, 1, 2, 9, 10, 11], [0, 0, 1, 1, 2, 2], [-1] * 6) == [0, 0, 0, 1, 1, 1]


# Moving the 4 costs (6.5² - (7/3)²) / 2 = 18.4, and satisfies two constraints in each case.
@pytest.mark.parametrize(("weight", "expected_cluster"), [(9.1, 0), (9.3, 1)])
@pytest.mark.parametrize(
    "constraints",
    [
        {"groups": [-1, -1, 7, 7, 7]},
        {"groups": [3, 3, 7, -1, -1], "labelled_rows": [0, 1, 2]},
        {"groups": [-1] * 5, "source_rows": [0, 1]},
    ],
    ids=["must link", "two identities", "two domains"],
)
def test_a_point_moves_once_constraint_violations_cost_more_than_the_distance(
    constraints, weight, expected_cluster
):
    assert cluster_points(POINTS, INITIAL_LABELS, **constraints, weight=weight) == [
        0,
        0,
        expected_cluster,
        1,
        1,
    ]


@given(st.integers(0, 10**6))
def test_no_single_move_improves_on_the_result(seed):
    rng = np.random.default_rng(seed)
    points, groups = 2 * rng.normal(size=(12, 2)), rng.integers(-1, 4, 12)
    is_labelled, is_source = np.isin(groups, [0, 2, 3]), np.isin(groups, [2, 3])
    constraint_rows = np.flatnonzero(is_labelled), np.flatnonzero(is_source)
    labels = np.array(cluster_points(points, np.arange(12) % 4, groups, *constraint_rows, seed))
    centres = np.stack([points[labels == k].mean(0) for k in range(labels.max() + 1)])

    def compute_cost(clusters):
        cost = ((points - centres[clusters]) ** 2).sum() / 2
        for a, b in combinations(range(12), 2):
            if groups[a] == groups[b] >= 0:
                cost += clusters[a] != clusters[b]
            elif (is_labelled[a] and is_labelled[b]) or is_source[a] != is_source[b]:
                cost += clusters[a] == clusters[b]
        return cost

    moves = (
        np.where(np.arange(12) == i, k, labels) for i in range(12) for k in range(len(centres))
    )
    assert min(map(compute_cost, moves)) > compute_cost(labels) - 1e-4
