import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from models.reranking.mrank import MRank


def compute_scores(ranker, probes, gallery):
    return ranker.scores(*(cdist(vectors, gallery, "sqeuclidean") for vectors in (probes, gallery)))


def iterate_diffusion(probe, gallery, alpha, is_normalised):
    """Iterate to the fixed point that `MRank` computes in closed form."""
    distances = cdist(*[np.vstack([probe, gallery])] * 2)
    scales = np.sort(distances, axis=1)[:, 7]
    affinity = np.exp(-distances / np.sqrt(np.outer(scales, scales))) - np.eye(len(scales))
    degrees, initial_scores = affinity.sum(axis=1), np.eye(len(scales))[0]
    scores = initial_scores
    for _ in range(2000):
        if is_normalised:
            scores = (
                initial_scores + alpha * affinity / np.sqrt(np.outer(degrees, degrees)) @ scores
            )
        else:
            scores = (initial_scores + affinity @ scores) / (degrees + (1 - alpha) / alpha)
    return scores[1:]


@pytest.mark.parametrize("is_normalised", [True, False])
@pytest.mark.parametrize("alpha", [0.5, 0.8])
def test_scores_are_the_limit_of_diffusion(alpha, is_normalised):
    probes, gallery = np.split(np.random.default_rng(0).normal(size=(22, 4)), [2])
    np.testing.assert_allclose(
        compute_scores(MRank(alpha=alpha, normalised=is_normalised), probes, gallery),
        [iterate_diffusion(probe, gallery, alpha, is_normalised) for probe in probes],
    )


@given(
    seed=st.integers(0, 1000), gallery_size=st.integers(2, 30), scale=st.sampled_from([1e-6, 1e6])
)
def test_scores_are_invariant_to_distance_scale(seed, gallery_size, scale):
    probes, gallery = np.split(np.random.default_rng(seed).normal(size=(gallery_size + 2, 3)), [2])
    expected = compute_scores(MRank(), probes, gallery)
    np.testing.assert_allclose(compute_scores(MRank(), scale * probes, scale * gallery), expected)


@pytest.mark.parametrize("gallery_size", [1, 12])
def test_duplicates_and_negative_distances_yield_finite_scores(gallery_size):
    actual = MRank().scores(
        np.array([[-0.1] * gallery_size, [1e9] * gallery_size]),
        np.zeros((gallery_size, gallery_size)),
    )
    assert np.isfinite(actual).all()
    assert (actual[0] > 0).all()
