import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from models.arrays import l2_normalize
from models.training.spa.ranking import rank_neighbors


def compute_reranked_distances(vectors, k1, k2):
    """Dense reference implementation of k-reciprocal re-ranking (Zhong et al. 2017)."""
    distances = 1 - vectors @ vectors.T
    order = distances.argsort(axis=1)

    def find_reciprocal_neighbors(i, k):
        return {j for j in order[i, : k + 1] if i in order[j, : k + 1]}

    weights = np.zeros_like(distances)
    for i in range(len(vectors)):
        neighbors = find_reciprocal_neighbors(i, k1)
        expansions = [find_reciprocal_neighbors(j, round(k1 / 2)) for j in neighbors]
        members = list(
            neighbors.union(
                *(
                    expansion
                    for expansion in expansions
                    if 3 * len(expansion & neighbors) > 2 * len(expansion)
                )
            )
        )
        weights[i, members] = np.exp(-distances[i, members]) / np.exp(-distances[i, members]).sum()
    weights = weights[order[:, :k2]].mean(axis=1)
    intersection, union = (
        operator(weights[:, None], weights).sum(axis=2) for operator in (np.minimum, np.maximum)
    )
    return 0.7 * (1 - intersection / union) + 0.3 * distances


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(8, 60))
def test_sparse_ranking_matches_the_dense_reference(seed, vector_count):
    rng = np.random.default_rng(seed)
    vectors = l2_normalize(
        rng.normal(size=(9, 8))[np.arange(vector_count) % 9] + rng.normal(size=(vector_count, 8))
    )
    expected = compute_reranked_distances(vectors.astype(np.float64), 6, 3)
    ranking = rank_neighbors(torch.tensor(vectors, dtype=torch.float32), 20, 6, 3)
    assert (ranking[:, 0] == np.arange(vector_count)).all()
    actual = np.take_along_axis(expected, ranking, axis=1)
    np.testing.assert_allclose(actual, np.sort(expected, axis=1)[:, :20], atol=1e-4)
