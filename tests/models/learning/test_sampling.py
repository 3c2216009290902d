from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.learning import sampling
from models.learning.examples import LabelArrays

IDS = st.integers(-1, 4)
LABEL_ARRAYS = st.lists(st.tuples(IDS, IDS, IDS), max_size=60).map(
    lambda rows: LabelArrays(*np.array(rows, dtype=np.int64).reshape(-1, 3).T)
)


def sort_by_priority(identities, cameras, hours):
    labels, rng = (
        LabelArrays(identities, cameras, np.full(len(hours), -1)),
        np.random.default_rng(0),
    )
    return sampling.sort_by_training_priority(labels, hours, rng.permutation(len(hours)), rng)


@given(LABEL_ARRAYS)
def test_unique_track_label_propagates_to_all_frames(labels):
    actual = sampling.propagate_track_labels(labels.identities, labels.tracks)
    for original_label, track, label in zip(labels.identities, labels.tracks, actual, strict=True):
        track_labels = set(labels.identities[labels.tracks == track]) - {-1}
        assert label == (
            track_labels.pop() if track != -1 and len(track_labels) == 1 else original_label
        )


@given(LABEL_ARRAYS)
def test_multi_view_identities_appear_in_two_views(labels):
    expected = [
        identity
        for identity in range(5)
        if len(set(labels.cameras[labels.identities == identity])) > 1
    ]
    assert (
        sampling.find_multi_view_identities(labels.identities, labels.cameras).tolist() == expected
    )


@given(LABEL_ARRAYS, st.integers(1, 4))
def test_subsampling_caps_only_the_frames_per_track(labels, max_per_track):
    mask = labels.cameras != 0
    indices = sampling.subsample_tracks(labels, mask, max_per_track, np.random.default_rng(0))
    assert mask[indices].all()
    assert len(set(indices)) == len(indices)
    counts = Counter(labels.tracks[mask])
    assert Counter(labels.tracks[indices]) == {
        track: count if track == -1 else min(count, max_per_track)
        for track, count in counts.items()
    }


@given(LABEL_ARRAYS)
def test_round_robin_covers_every_view_first(labels):
    ranks = sampling.rank_round_robin(labels.identities, labels.cameras)
    for identity in set(labels.identities):
        mask = labels.identities == identity
        assert sorted(ranks[mask]) == list(range(mask.sum()))
        views = set(labels.cameras[mask])
        assert set(labels.cameras[mask & (ranks < len(views))]) == views


@given(LABEL_ARRAYS)
def test_priority_order_is_a_permutation(labels):
    order = sort_by_priority(labels.identities, labels.cameras, labels.tracks)
    assert sorted(order) == list(range(len(labels.tracks)))


def test_prefix_contains_whole_identities_and_whole_hours():
    identities = np.concatenate([np.repeat(np.arange(50), 4), np.full(200, -1)])
    hours = np.arange(400) // 20
    prefix = sort_by_priority(identities, np.arange(400) % 2, hours)[:80]
    is_labelled = identities[prefix] != -1
    assert list(Counter(identities[prefix[is_labelled]]).values()) == [4] * 10
    assert list(Counter(hours[prefix[~is_labelled]]).values()) == [20] * 2


def test_frequent_identity_does_not_dominate_the_sample():
    identities = np.concatenate([np.zeros(1000, dtype=np.int64), np.repeat(np.arange(1, 21), 2)])
    prefix = sort_by_priority(identities, np.arange(1040) % 2, np.full(1040, -1))[:56]
    assert len(set(identities[prefix])) == 21


@pytest.mark.parametrize(
    ("identity_count", "fraction", "expected_count"),
    [(7, 0.2, 0), (8, 0.2, 2), (39, 0.2, 8), (40, 0.2, 20), (500, 0.2, 100), (9000, 0.2, 250)],
)
def test_holdout_count_follows_the_fraction_within_bounds(identity_count, fraction, expected_count):
    assert sampling.compute_holdout_count(identity_count, fraction) == expected_count
    assert sampling.compute_holdout_count(identity_count, 0) == 0
