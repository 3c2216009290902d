import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from models.arrays import l2_normalize
from models.evaluation.comparison import compare_camera_crossings, compare_models
from models.evaluation.metrics import Labels, score_rankings
from models.evaluation.split_scoring import rank_gallery


def create_labels(sizes):
    cameras = np.concatenate([np.arange(size) % 3 for size in sizes])
    return Labels(np.repeat(np.arange(len(sizes)), sizes), cameras)


def simulate_model(labels, noise, rng):
    """Return embeddings with a random noise level per identity, so that errors correlate."""
    identity_count = labels.identities.max() + 1
    centres, difficulty = (
        rng.normal(size=(identity_count, 16)),
        rng.uniform(0.3, 1.7, (identity_count, 1)),
    )
    offsets = noise * difficulty[labels.identities] * rng.normal(size=(len(labels.cameras), 16))
    return l2_normalize((centres[labels.identities] + offsets).astype(np.float32))


def score_vectors(vectors, labels, rows=slice(None)):
    probes = Labels(labels.identities[rows], labels.cameras[rows])
    return score_rankings(
        rank_gallery(vectors[rows], vectors, None), probes, labels, drop_same_camera=True
    )


@given(st.lists(st.integers(2, 6), min_size=2, max_size=8), st.integers(0, 1000))
def test_metrics_match_direct_scoring_and_swapping_negates_the_interval(sizes, seed):
    labels, rng = create_labels(sizes), np.random.default_rng(seed)
    old_vectors, new_vectors = simulate_model(labels, 1.5, rng), simulate_model(labels, 1, rng)
    comparison, swapped_comparison = (
        compare_models(old_vectors, new_vectors, labels),
        compare_models(new_vectors, old_vectors, labels),
    )
    assert comparison.map.before == pytest.approx(100 * score_vectors(old_vectors, labels).mean_ap)
    assert comparison.rank1.after == pytest.approx(100 * score_vectors(new_vectors, labels).cmc[0])
    lower_bound, upper_bound = comparison.map.gain_interval
    assert (
        -100
        <= lower_bound
        <= comparison.map.after - comparison.map.before + 1e-9
        <= upper_bound + 2e-9
    )
    assert swapped_comparison.map.gain_interval == pytest.approx((-upper_bound, -lower_bound))
    assert compare_models(old_vectors, old_vectors, labels).map.gain_interval == (0, 0)


def test_equal_identity_sizes_yield_the_paired_t_interval():
    labels, rng = create_labels([3] * 20), np.random.default_rng(0)
    old_vectors, new_vectors = simulate_model(labels, 1.5, rng), simulate_model(labels, 1, rng)
    new_scores, old_scores = (
        [
            100 * score_vectors(vectors, labels, labels.identities == identity).mean_ap
            for identity in range(20)
        ]
        for vectors in (new_vectors, old_vectors)
    )
    expected = ttest_rel(new_scores, old_scores).confidence_interval()
    assert compare_models(old_vectors, new_vectors, labels).map.gain_interval == pytest.approx(
        tuple(expected)
    )


@pytest.mark.parametrize("sizes", [[2] * 20, [2] * 10 + [4] * 5 + [8] * 5], ids=["even", "uneven"])
def test_interval_has_nominal_coverage_and_detects_a_real_gain(sizes):
    labels, rng = create_labels(sizes), np.random.default_rng(0)

    def sample_intervals(noise, trial_count):
        pairs = (
            (simulate_model(labels, 1, rng), simulate_model(labels, noise, rng))
            for _ in range(trial_count)
        )
        return np.array([compare_models(*pair, labels).map.gain_interval for pair in pairs]).T

    lower_bound, upper_bound = sample_intervals(1, 400)
    assert 0.92 <= np.mean((lower_bound <= 0) & (upper_bound >= 0)) <= 0.99
    assert np.mean(lower_bound > 0) <= 0.045
    assert np.mean(sample_intervals(0.5, 40)[0] > 0) > 0.8


def test_cross_camera_neighbor_rate_excludes_the_images_own_track():
    identities, cameras = np.repeat(np.arange(4), 4), np.tile([0, 0, 1, 1], 4)
    camera_vectors, identity_vectors = (
        np.eye(4, dtype=np.float32)[cameras],
        np.eye(4, dtype=np.float32)[identities],
    )
    comparison = compare_camera_crossings(
        camera_vectors, identity_vectors, cameras, np.arange(16) // 2
    )
    assert (comparison.before, comparison.after) == (0, 100)
