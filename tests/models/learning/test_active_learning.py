import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.arrays import l2_normalize
from models.learning.active_learning import compute_skip_fraction, select_review_pairs
from models.learning.examples import LabelArrays
from models.learning.sampling import propagate_pair_labels


@given(st.integers(0, 30), st.integers(0, 99), st.floats(0, 0.8))
def test_review_pairs_are_unanswered_cross_view_and_disjoint(image_count, seed, skip_fraction):
    rng = np.random.default_rng(seed)
    vectors, views = (
        l2_normalize(rng.normal(size=(image_count, 4))),
        rng.integers(3, size=image_count),
    )
    is_unanswered = np.triu(rng.random((image_count, image_count)) < 0.5)
    is_unanswered |= is_unanswered.T
    first_rows, second_rows = select_review_pairs(vectors, views, is_unanswered, skip_fraction).T
    assert is_unanswered[first_rows, second_rows].all()
    assert (views[first_rows] != views[second_rows]).all()
    assert len({*first_rows, *second_rows}) == 2 * len(first_rows)
    assert bool(len(first_rows)) == (is_unanswered & (views[:, None] != views)).any()


def test_positive_answers_lead_to_harder_pairs():
    rng = np.random.default_rng(0)
    centres, views = rng.normal(size=(100, 64)), np.repeat([0, 1], 100)
    vectors = l2_normalize(
        np.vstack([centres, centres + rng.random((100, 1)) * rng.normal(size=centres.shape)])
    )

    def compute_mean_cosine(answers):
        pairs = select_review_pairs(
            vectors, views, np.ones((200, 200), bool), compute_skip_fraction(answers)
        )[:10]
        assert (pairs[:, 0] % 100 == pairs[:, 1] % 100).all()
        return (vectors[pairs[:, 0]] * vectors[pairs[:, 1]]).sum(axis=1).mean()

    assert (
        compute_mean_cosine([])
        > compute_mean_cosine([True] * 60 + [False] * 10)
        > compute_mean_cosine([True] * 70)
    )


def test_answers_propagate_labels_without_overwriting_them():
    identities = np.array([0, -1, -1, -1, -1, 0, 1, -1, -1, -1, -1, -1])
    tracks = np.array([-1, -1, -1, 7, 7, -1, -1, -1, -1, -1, -1, -1])
    must_link_pairs = np.array([[0, 1], [2, 3], [5, 7], [6, 7], [8, 9], [9, 10]])
    actual = propagate_pair_labels(
        LabelArrays(identities, tracks, tracks), must_link_pairs, np.array([[8, 10]])
    )
    assert actual.tolist() == [0, 0, 2, 2, 2, 0, 1, -1, -1, -1, -1, -1]


def test_cannot_link_pair_is_preserved_when_tracks_are_subsampled():
    tracks = np.array([0, 0, 1, 1, -1])
    labels = LabelArrays(tracks, tracks, tracks, np.array([[0, 2], [0, 4]]))
    assert labels.select_rows(np.array([3, 1])).different.tolist() == [[1, 0]]
