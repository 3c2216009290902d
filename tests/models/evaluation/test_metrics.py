import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from models.errors import DatasetError
from models.evaluation.metrics import Labels, score_rankings


def create_labels(*pairs):
    return Labels(*np.array(pairs).T)


def run_scoring(rankings, probes, gallery, *, drop_same_camera=False):
    return score_rankings(
        map(np.array, rankings), probes, gallery, drop_same_camera=drop_same_camera, max_rank=4
    )


GALLERY = create_labels((1, 1), (2, 0), (1, 2), (3, 1))


def test_matches_at_ranks_one_and_three_yield_the_plain_average_precision():
    scores = run_scoring([[0, 1, 2, 3]], create_labels((1, 0)), GALLERY)
    assert scores.cmc.tolist() == [1, 1, 1, 1]
    assert scores.mean_ap == pytest.approx((1 + 2 / 3) / 2)
    assert scores.mean_inp == pytest.approx(2 / 3)


def test_probes_are_averaged_and_those_without_a_match_are_counted():
    rankings = [[1, 2, 3, 0], [0, 1, 2, 3], [0, 1, 2, 3]]
    scores = run_scoring(rankings, create_labels((1, 0), (9, 0), (3, 0)), GALLERY)
    assert scores.cmc.tolist() == [0, 0.5, 0.5, 1]
    assert scores.mean_ap == pytest.approx((1 / 2 + 1 / 4) / 2)
    assert scores.mean_inp == pytest.approx((2 / 4 + 1 / 4) / 2)
    assert scores.skipped == 1


def test_same_camera_filter_drops_only_the_probes_identity():
    ranking, probe = [[0, 3, 2, 1]], create_labels((1, 1))
    assert run_scoring(ranking, probe, GALLERY).cmc.tolist() == [1, 1, 1, 1]
    scores = run_scoring(ranking, probe, GALLERY, drop_same_camera=True)
    assert scores.cmc.tolist() == [0, 1, 1, 1]
    assert scores.mean_ap == scores.mean_inp == 0.5


def test_matches_missing_from_a_truncated_ranking_count_as_misses():
    truncated_scores = run_scoring([[1, 0]], create_labels((1, 0)), GALLERY)
    assert (truncated_scores.cmc.tolist(), truncated_scores.mean_ap, truncated_scores.mean_inp) == (
        [0, 1, 1, 1],
        0.25,
        0,
    )
    unmatched_scores = run_scoring([[1, 3]], create_labels((1, 0)), GALLERY)
    assert (unmatched_scores.cmc.tolist(), unmatched_scores.mean_ap, unmatched_scores.skipped) == (
        [0, 0, 0, 0],
        0,
        0,
    )


def test_no_probe_with_a_match_is_an_error():
    with pytest.raises(DatasetError, match="no probe has a true match"):
        run_scoring([[0, 1, 2, 3]], create_labels((3, 1)), GALLERY, drop_same_camera=True)


def test_ranking_count_must_equal_probe_count():
    with pytest.raises(ValueError, match="zip"):
        run_scoring([[0, 1, 2, 3]], create_labels((1, 0), (2, 1)), GALLERY)


@given(st.integers(0, 10**6), st.integers(2, 60), st.booleans())
def test_average_precision_matches_scikit_learn(seed, gallery_size, drop_same_camera):
    rng = np.random.default_rng(seed)
    gallery = create_labels((0, 1), *rng.integers(0, 3, (gallery_size - 1, 2)))
    similarities = rng.permutation(gallery_size)
    scores = run_scoring(
        [np.argsort(-similarities)],
        create_labels((0, 0)),
        gallery,
        drop_same_camera=drop_same_camera,
    )
    is_match = gallery.identities == 0
    mask = ~(is_match & (gallery.cameras == 0) & drop_same_camera)
    assert scores.mean_ap == pytest.approx(
        average_precision_score(is_match[mask], similarities[mask])
    )
