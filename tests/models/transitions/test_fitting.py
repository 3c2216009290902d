import numpy as np
import pytest
import torch
from pydantic import ValidationError
from sklearn.metrics import adjusted_rand_score

from models.learning.examples import LabelArrays
from models.training.clustering.pseudo_labels import cluster_images
from models.transitions.fitting import compute_weight, fit_transitions
from models.transitions.model import (
    MAX_RATIO,
    MIN_RATIO,
    Observations,
    TransitionModel,
    compute_bins,
    compute_edges,
)
from tests.support.travel import DAY_SECONDS, TRAVEL_SECONDS, simulate_walks


def fit_walks(walks, **options):
    return fit_transitions(walks.observations, walks.person_ids, **options)


def score_interval(model, first_camera, second_camera, seconds):
    first_observation = Observations(np.array([first_camera]), np.array([1.9e9]))
    second_observation = Observations(np.array([second_camera]), np.array([1.9e9 + seconds]))
    return model.score_pairs(first_observation, second_observation).item()


def test_the_median_travel_time_scores_high_in_its_own_direction_only():
    model = fit_walks(simulate_walks())
    assert score_interval(model, 0, 1, TRAVEL_SECONDS) > 4
    assert score_interval(model, 0, 1, -TRAVEL_SECONDS) < -2
    assert score_interval(model, 0, 1, 3600) < -2
    [pair] = [
        candidate
        for candidate in model.pairs
        if [model.cameras[candidate.first], model.cameras[candidate.second]] == [0, 1]
    ]
    assert (pair.people, pair.forward.people, pair.backward) == (100, 100, None)
    assert pair.forward.quartile_seconds[1] == pytest.approx(TRAVEL_SECONDS, abs=8)


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_symmetric_and_bounded(seed):
    walks = simulate_walks(40, 4, seed=seed)
    observations = walks.observations
    scores = fit_walks(walks).score_pairs(observations[:, None], observations)
    np.testing.assert_allclose(scores, scores.T, atol=0.01)
    assert np.log(MIN_RATIO) - 1e-5 <= scores.min() < 0 < scores.max() <= np.log(MAX_RATIO) + 1e-5


def test_overlapping_cameras_favour_simultaneous_images():
    model = fit_walks(simulate_walks(travel_seconds=0))
    assert score_interval(model, 0, 1, 0) > 4
    assert score_interval(model, 0, 1, 120) < -2


@pytest.mark.parametrize("offset", [-7 * 3600, 400, 20 * 365 * DAY_SECONDS])
def test_a_clock_offset_keeps_the_resolution(offset):
    walks = simulate_walks()
    model = fit_walks(walks.shift_times(offset * (walks.cameras == 1)))
    assert score_interval(model, 0, 1, offset + TRAVEL_SECONDS) > 4
    assert score_interval(model, 0, 1, offset + TRAVEL_SECONDS + 100) < -2


def test_a_clock_offset_change_yields_two_peaks():
    walks = simulate_walks()
    model = fit_walks(
        walks.shift_times(3600 * ((walks.cameras == 1) & (walks.person_ids % 2 == 0)))
    )
    scores = [
        score_interval(model, 0, 1, TRAVEL_SECONDS + extra_seconds)
        for extra_seconds in (0, 3600, 3400)
    ]
    assert min(scores[:2]) > 3.5 > -2 > scores[2]


def test_a_one_day_interval_is_not_penalized_if_it_occurs_in_training():
    walks = simulate_walks(200)
    rng = np.random.default_rng(1)
    delays = (DAY_SECONDS + rng.uniform(-3600, 3600, 200)) * (np.arange(200) % 2)
    model = fit_walks(walks.shift_times(delays[walks.person_ids] * (walks.cameras > 0)))
    assert score_interval(model, 0, 1, TRAVEL_SECONDS) > 3
    assert score_interval(model, 0, 1, DAY_SECONDS) > -0.3


def test_an_unknown_camera_or_time_scores_zero():
    walks = simulate_walks()
    walks.times[::5], walks.cameras[::7] = np.nan, -1
    model = fit_walks(walks)
    assert score_interval(model, 0, 1, TRAVEL_SECONDS) > 4
    for first_camera, second_camera, seconds in [
        (0, 3, 60),
        (900, 1, 60),
        (-1, 1, 60),
        (0, 1, np.nan),
    ]:
        assert score_interval(model, first_camera, second_camera, seconds) == 0
    assert score_interval(TransitionModel(), 0, 1, 60) == 0


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_times_yield_no_pairs(seed):
    walks = simulate_walks(8 + 10 * seed, seed=seed)
    np.random.default_rng(seed).shuffle(walks.times)
    assert fit_walks(walks).pairs == []


def test_insufficient_evidence_yields_no_pairs():
    assert fit_walks(simulate_walks(4)).pairs == []
    assert fit_walks(simulate_walks(0)).pairs == []
    walks = simulate_walks()
    assert fit_transitions(walks.observations, np.full(900, -1)).pairs == []
    walks.times[:] = 1.9e9
    assert fit_walks(walks).pairs == []


def test_frames_of_one_track_are_no_evidence():
    walks = simulate_walks()
    model = fit_walks(walks, tracks=3 * walks.person_ids + walks.cameras)
    assert score_interval(model, 0, 0, 1) == 0 < score_interval(model, 0, 1, TRAVEL_SECONDS)


def test_hundreds_of_cameras_keep_only_the_connected_pairs():
    model = fit_walks(simulate_walks(2400, 200))
    distances = {
        abs(model.cameras[pair.first] - model.cameras[pair.second]) for pair in model.pairs
    }
    assert distances == {0, 1, 2}
    assert all(
        score_interval(model, camera, camera + 1, TRAVEL_SECONDS) > 2 for camera in range(5, 195)
    )


def test_json_round_trips_and_is_validated():
    walks = simulate_walks()
    model = fit_walks(walks, weight=compute_weight(walks.vectors))
    assert TransitionModel.model_validate_json(model.model_dump_json()) == model
    with pytest.raises(ValidationError, match="beyond the 1 listed"):
        TransitionModel.model_validate(model.model_dump() | {"cameras": [0]})


def test_clustering_gains_from_true_times_and_ignores_shuffled_ones():
    walks = simulate_walks(150, noise=1.1)
    unknown_ids = np.full(len(walks.person_ids), -1)
    labels, vectors = (
        LabelArrays(unknown_ids, walks.cameras, unknown_ids),
        torch.tensor(walks.vectors),
    )
    untimed_result, timed_result, shuffled_result = (
        cluster_images(vectors, labels, times=times)
        for times in (None, walks.times, np.random.default_rng(0).permutation(walks.times))
    )
    np.testing.assert_array_equal(shuffled_result.labels, untimed_result.labels)
    untimed_score, timed_score = (
        adjusted_rand_score(walks.person_ids, result.labels)
        for result in (untimed_result, timed_result)
    )
    assert timed_score > max(untimed_score + 0.2, 0.8)
    assert timed_result.metrics["camera_pairs"] == 3


def test_a_graph_has_the_bonus_of_each_of_its_edges():
    walks = simulate_walks(40)
    walks.times[5::7], walks.cameras[3::11] = np.nan, -1
    model, nodes = fit_walks(walks, weight=0.05), walks.observations[:60]
    expected = model.compute_edge_bonus(nodes[:, None], nodes)
    assert expected.max() > 0.1
    np.testing.assert_allclose(model.compute_graph_bonus(nodes[:1], nodes[1:]), expected, atol=1e-6)


@pytest.mark.parametrize("centres", [(0, 0), (-3200, 45), (1e9, 1e9 + 200)])
def test_bins_agree_with_their_edges(centres):
    rng = np.random.default_rng(0)
    seconds = rng.choice(centres, 2000) + rng.normal(size=2000) * 10 ** rng.uniform(0, 8, 2000)
    expected = np.searchsorted(compute_edges(*centres), seconds, side="right")
    assert np.mean(compute_bins(seconds, *centres) == expected) > 0.99
