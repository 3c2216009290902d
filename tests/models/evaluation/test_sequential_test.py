import numpy as np
import pytest
from scipy.stats import binom

from models.arrays import l2_normalize
from models.evaluation.disagreements import select_disagreements
from models.evaluation.sequential_test import (
    MIN_EVIDENCE,
    SIGNIFICANCE_LEVEL,
    compute_evidence,
    count_missing_wins,
)


def compute_stopping_probability(win_rate, trial_count):
    """Return the exact probability of reaching `MIN_EVIDENCE`, if checked after every trial."""
    survival_probabilities = np.ones(1)
    for count in range(1, trial_count + 1):
        survival_probabilities = np.convolve(survival_probabilities, [1 - win_rate, win_rate])
        survival_probabilities *= [
            compute_evidence(win_count, count - win_count) < MIN_EVIDENCE
            for win_count in range(count + 1)
        ]
    return 1 - survival_probabilities.sum()


@pytest.mark.parametrize("win_rate", [0.3, 0.5])
def test_checking_after_every_trial_keeps_the_error_rate(win_rate):
    assert compute_stopping_probability(win_rate, 200) <= SIGNIFICANCE_LEVEL


def test_a_large_gain_needs_few_trials_and_a_small_gain_needs_more():
    assert compute_stopping_probability(0.95, 15) > 0.95
    assert compute_stopping_probability(0.7, 200) > 0.95


def test_the_evidence_has_mean_one_for_equal_models():
    evidence = [compute_evidence(win_count, 12 - win_count) for win_count in range(13)]
    assert binom.pmf(range(13), 12, 0.5) @ evidence == pytest.approx(1)
    assert (count_missing_wins(0, 0), count_missing_wins(7, 0)) == (7, 0)
    assert np.isfinite(compute_evidence(10**6, 0))


@pytest.mark.parametrize("seed", range(5))
def test_disagreements_are_symmetric_and_count_each_track_once(seed):
    rng = np.random.default_rng(seed)
    tracks, is_eligible = rng.integers(40, size=300), rng.random(300) < 0.7
    views, vectors = tracks % 3, l2_normalize(rng.normal(size=(2, 300, 8)))
    trials, swapped_trials = (
        select_disagreements(pair, views, tracks, is_eligible, np.random.default_rng(0))
        for pair in (tuple(vectors), tuple(vectors[::-1]))
    )
    np.testing.assert_array_equal(trials, swapped_trials[:, [0, 2, 1]])
    assert is_eligible[trials[:, 0]].all()
    assert len(set(tracks[trials[:, 0]])) == len(trials) > 20
    pairs = {frozenset(row[[0, column]]) for row in tracks[trials] for column in (1, 2)}
    assert len(pairs) == 2 * len(trials)
    for probe, *results in trials:
        for matrix, result in zip(vectors, results, strict=True):
            assert result == np.where(views == views[probe], -1, matrix @ matrix[probe]).argmax()
    same_model = vectors[0], vectors[0]
    assert not len(select_disagreements(same_model, views, tracks, is_eligible, rng))
