"""Tests sample balancing and the effective identity count."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.arrays import l2_normalize
from models.calibration.effective_sample import (
    cluster_by_appearance,
    count_effective_groups,
    select_balanced,
)
from models.learning.examples import LabelArrays


def create_labels(image_count, tracks=None):
    unknown_ids = np.full(image_count, -1)
    return LabelArrays(unknown_ids, unknown_ids, unknown_ids if tracks is None else tracks)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 12), st.integers(40, 400), st.sampled_from([0, 0.05, 0.15]))
def test_duplicates_are_truncated_and_other_images_are_kept(object_count, copy_count, noise):
    rng = np.random.default_rng(copy_count)
    sources = np.concatenate([np.arange(200), np.repeat(200 + np.arange(object_count), copy_count)])
    sources = rng.permutation(sources)
    vectors = rng.normal(size=(212, 64))[sources] + noise * rng.normal(size=(len(sources), 64))
    counts = np.bincount(
        sources[select_balanced(l2_normalize(vectors), create_labels(len(sources)))]
    )
    assert counts.tolist() == [1] * 200 + [3] * object_count


@pytest.mark.parametrize("dimension", [3, 4, 8, 64])
def test_a_dense_population_is_not_classified_as_duplicates(dimension):
    vectors = l2_normalize(np.random.default_rng(0).normal(size=(1000, dimension)))
    assert len(select_balanced(vectors, create_labels(1000))) >= 990


def test_only_an_oversized_track_is_truncated():
    rng = np.random.default_rng(0)
    tracks = rng.permutation(np.repeat(np.arange(31), [1000] + [40] * 30))
    vectors = l2_normalize(rng.normal(size=(len(tracks), 64)))
    counts = np.bincount(tracks[select_balanced(vectors, create_labels(len(tracks), tracks))])
    assert counts.tolist() == [120] + [40] * 30


@pytest.mark.parametrize("person_count", [2, 9, 30])
@pytest.mark.parametrize("frame_count", [2, 30])
def test_identity_count_is_independent_of_frame_count(person_count, frame_count):
    rng = np.random.default_rng(0)
    appearances = np.repeat(rng.normal(size=(person_count, 256)), frame_count, axis=0)
    clusters = cluster_by_appearance(
        l2_normalize(appearances + 0.6 * rng.normal(size=appearances.shape))
    )
    assert count_effective_groups(clusters) == person_count
