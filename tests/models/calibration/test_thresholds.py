"""Calibration on synthetic vectors, for which false matches can be counted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.arrays import l2_normalize
from models.calibration.thresholds import SearchScope, estimate_unlabelled_weight, fit_calibration
from models.learning.examples import LabelArrays

CAMERA_OFFSETS = np.random.default_rng(0).normal(size=(3, 32))


def generate_identities(seed, identity_count, image_count=6):
    """Generate vectors and labels. Vectors of one camera are correlated across identities."""
    rng = np.random.default_rng(seed)
    identities = rng.permutation(np.repeat(np.arange(identity_count), image_count))
    cameras = rng.integers(3, size=len(identities))
    appearances = rng.normal(size=(identity_count, 32))[identities]
    vectors = l2_normalize(
        appearances + 0.7 * rng.normal(size=appearances.shape) + 0.5 * CAMERA_OFFSETS[cameras]
    )
    return vectors, LabelArrays(identities, cameras, np.full(len(identities), -1))


def calibrate_vectors(vectors, label_arrays, use_labels=True, unseen_mask=None):
    all_rows = np.ones(len(vectors), dtype=bool)
    if not use_labels:
        label_arrays = LabelArrays(label_arrays.tracks, label_arrays.cameras, label_arrays.tracks)
    is_unseen = all_rows if unseen_mask is None else unseen_mask
    return fit_calibration(vectors, label_arrays, all_rows, is_unseen, use_labels=use_labels)


@pytest.fixture(scope="module")
def calibration():
    return calibrate_vectors(*generate_identities(1, 200))


@pytest.mark.parametrize("identity_count", [5, 200, 1000])
@pytest.mark.parametrize("includes_same_camera", [True, False])
def test_impostors_match_at_the_requested_rate_at_any_gallery_size(
    calibration, identity_count, includes_same_camera
):
    (gallery, gallery_labels), (impostors, query_labels) = (
        generate_identities(2, identity_count),
        generate_identities(3, 4000, 1),
    )
    search_mask = (gallery_labels.cameras == query_labels.cameras[:, None]) <= includes_same_camera
    top_scores = (impostors @ gallery.T).max(axis=1, where=search_mask, initial=-1)
    scope = SearchScope(2 * identity_count * includes_same_camera, 4 * identity_count)
    for rate in (0.02, 0.1):
        assert (
            rate / 3 < np.mean(top_scores >= calibration.compute_threshold(rate, scope)) < 2 * rate
        )


def test_the_estimate_needs_no_labels_and_is_conservative():
    (gallery, gallery_labels), (impostors, _) = (
        generate_identities(2, 200),
        generate_identities(3, 4000, 1),
    )
    estimate = calibrate_vectors(gallery, gallery_labels, use_labels=False)
    threshold = estimate.compute_threshold(0.1, SearchScope(400, 800))
    assert 0.01 < np.mean((impostors @ gallery.T).max(axis=1) >= threshold) < 0.15
    assert estimate.predict_pair_probability(0.9) is None
    assert estimate.predict_search_probability(0.9, SearchScope(400, 800)) is None


def test_probabilities_match_observed_frequencies(calibration):
    vectors, label_arrays = generate_identities(4, 400, 7)
    query_rows = np.unique(label_arrays.identities, return_index=True)[1]
    gallery = np.setdiff1d(np.flatnonzero(label_arrays.identities < 200), query_rows)
    cosines = vectors[query_rows] @ vectors[gallery].T
    is_correct = (
        label_arrays.identities[gallery][cosines.argmax(axis=1)]
        == label_arrays.identities[query_rows]
    )
    probabilities = np.array(
        [
            calibration.predict_search_probability(cosine, SearchScope(400, 800))
            for cosine in cosines.max(axis=1)
        ]
    )
    assert abs(probabilities.mean() - is_correct.mean()) < 0.12
    assert (
        is_correct[probabilities > 0.9].mean() > 0.9 > 0.1 > is_correct[probabilities < 0.1].mean()
    )
    assert (
        calibration.predict_pair_probability(0)
        < 0.05
        < 0.95
        < calibration.predict_pair_probability(0.8)
    )


def test_too_few_unseen_identities_are_not_calibrated():
    assert calibrate_vectors(*generate_identities(1, 19)) is None
    assert calibrate_vectors(*generate_identities(1, 6), use_labels=False) is None
    vectors, label_arrays = generate_identities(1, 60)
    assert (
        calibrate_vectors(vectors, label_arrays, unseen_mask=label_arrays.identities < 15) is None
    )
    assert (
        20
        <= calibrate_vectors(
            vectors, label_arrays, unseen_mask=label_arrays.identities < 30
        ).identities
        <= 30
    )


def test_estimate_covers_a_camera_with_only_training_images():
    vectors, label_arrays = generate_identities(1, 60)
    assert calibrate_vectors(
        vectors, label_arrays, use_labels=False, unseen_mask=label_arrays.cameras != 2
    ).cameras == {0, 1, 2}


def test_unlabelled_identities_outweigh_labelled_frame_sequences():
    vectors, label_arrays = generate_identities(1, 60, 2)
    frames = np.random.default_rng(0).permutation(np.repeat(np.arange(120), 16))
    calibration = calibrate_vectors(vectors[frames], label_arrays.select_rows(frames))
    assert (
        estimate_unlabelled_weight(
            calibration, vectors[frames], generate_identities(2, 1000, 1)[0], 1
        )
        > 8
    )
    assert (
        estimate_unlabelled_weight(
            calibration, vectors[frames], generate_identities(2, 60, 2)[0][frames], 1
        )
        == 1
    )


def test_copies_of_one_image_are_not_calibrated():
    vectors, label_arrays = generate_identities(1, 10)
    assert calibrate_vectors(vectors[[0] * 60], label_arrays, use_labels=False) is None


def test_a_cosine_of_zero_has_a_probability_only_with_labels(calibration):
    assert 0 < calibration.predict_search_probability(0.0, SearchScope(400, 800)) < 0.05
    assert (
        calibrate_vectors(
            *generate_identities(2, 200), use_labels=False
        ).predict_search_probability(0.0, SearchScope(400, 800))
        is None
    )


@pytest.mark.parametrize("images_per_person", [1, 2])
def test_estimate_meets_the_false_match_rate_with_similar_appearances(images_per_person):
    """Appearances are shared, so the top impostor scores are far above the typical score."""
    shared_appearances = np.random.default_rng(5).normal(size=(100, 32))

    def generate_similar_identities(seed, person_count, image_count):
        vectors, label_arrays = generate_identities(seed, person_count, image_count)
        choices = np.random.default_rng([seed, 1]).integers(
            len(shared_appearances), size=person_count
        )
        return l2_normalize(
            vectors + 0.16 * shared_appearances[choices[label_arrays.identities]]
        ), label_arrays

    vectors, label_arrays = generate_similar_identities(
        1, 400 // images_per_person, images_per_person
    )
    impostors, _ = generate_similar_identities(2, 4000, 1)
    threshold = calibrate_vectors(vectors, label_arrays, use_labels=False).compute_threshold(
        0.01, SearchScope(400 / 3, 800 / 3)
    )
    assert np.mean((impostors @ vectors.T).max(axis=1) >= threshold) <= 0.02


def test_one_person_in_a_second_camera_does_not_set_the_cross_camera_threshold():
    vectors, label_arrays = generate_identities(1, 60, 4)
    cameras = (label_arrays.identities == 0).astype(np.int64)
    frames = np.concatenate([np.arange(len(vectors)), *[np.flatnonzero(cameras)] * 2])
    vectors[cameras == 1] *= np.float32(0.1)  # This identity scores near 0 against every other.
    label_arrays = LabelArrays(label_arrays.identities, cameras, label_arrays.tracks)
    calibration = calibrate_vectors(
        vectors[frames], label_arrays.select_rows(frames), use_labels=False
    )
    assert calibration.compute_threshold(0.01, SearchScope(0, 1)) == calibration.compute_threshold(
        0.01, SearchScope(1, 0)
    )


@given(st.floats(1e-6, 0.25), st.integers(0, 10**7), st.integers(1, 10**7))
def test_the_threshold_rises_with_strictness_and_size(
    calibration, rate, same_camera_count, cross_camera_count
):
    threshold = calibration.compute_threshold(
        rate, SearchScope(same_camera_count, cross_camera_count)
    )
    assert (
        calibration.compute_threshold(2 * rate, SearchScope(same_camera_count, cross_camera_count))
        < threshold
        < 1
    )
    assert (
        threshold
        <= calibration.compute_threshold(
            rate, SearchScope(4 * same_camera_count, 4 * cross_camera_count)
        )
        + 1e-9
    )
