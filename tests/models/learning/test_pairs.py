import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from models.arrays import l2_normalize
from models.learning.pairs import find_pseudo_pairs

RULES = ["mutual", "or", "assignment"]


def sample_unit_vectors(rng, vector_count):
    return l2_normalize(rng.normal(size=(vector_count, 8)))


@given(
    seed=st.integers(0, 1000),
    vector_count=st.integers(0, 25),
    camera_count=st.integers(1, 4),
    k=st.integers(1, 30),
    min_cosine=st.sampled_from([-1, 0.3]),
)
def test_neighbours_match_brute_force_search(seed, vector_count, camera_count, k, min_cosine):
    rng = np.random.default_rng(seed)
    vectors, cameras = (
        sample_unit_vectors(rng, vector_count),
        rng.integers(-1, camera_count - 1, vector_count),
    )
    cosines, is_single_camera = vectors @ vectors.T, len(set(cameras)) == 1

    def find_neighbours(i):
        candidates = [
            j
            for j in range(vector_count)
            if j != i and (is_single_camera or cameras[i] != cameras[j])
        ]
        return [
            j
            for j in sorted(candidates, key=lambda j: -cosines[i, j])[:k]
            if cosines[i, j] > min_cosine
        ]

    neighbours = [find_neighbours(i) for i in range(vector_count)]
    for rule, combine in (("mutual", all), ("or", any)):
        actual = find_pseudo_pairs(
            vectors, cameras, np.full(vector_count, -1), k, rule=rule, min_cosine=min_cosine
        )
        assert actual.tolist() == [
            [i, j]
            for i, j in itertools.combinations(range(vector_count), 2)
            if combine([j in neighbours[i], i in neighbours[j]])
        ]


@given(
    seed=st.integers(0, 1000),
    first_camera_count=st.integers(1, 15),
    second_camera_count=st.integers(1, 15),
)
def test_assignment_between_two_cameras_is_optimal(seed, first_camera_count, second_camera_count):
    vectors = sample_unit_vectors(
        np.random.default_rng(seed), first_camera_count + second_camera_count
    )
    cameras = np.repeat([0, 1], [first_camera_count, second_camera_count])
    pairs = find_pseudo_pairs(
        vectors, cameras, np.full_like(cameras, -1), 1, rule="assignment", min_cosine=0.2
    )
    gains = (vectors[:first_camera_count] @ vectors[first_camera_count:].T - 0.2).clip(0)
    optimal_gain = gains[linear_sum_assignment(gains, maximize=True)].sum()
    assert len(set(pairs.ravel())) == pairs.size
    assert gains[pairs[:, 0], pairs[:, 1] - first_camera_count].sum() == pytest.approx(
        optimal_gain, abs=1e-3
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("camera_count", [1, 3])
def test_a_track_counts_as_one_image(rule, camera_count):
    rng = np.random.default_rng(0)
    vectors, cameras = sample_unit_vectors(rng, 30), rng.integers(camera_count, size=30)
    source_rows = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 9, 30)))
    frames = l2_normalize(vectors[source_rows] + 1e-4 * rng.normal(size=(len(source_rows), 8)))
    tracks = np.where(np.bincount(source_rows)[source_rows] > 1, source_rows, -1)
    actual = source_rows[find_pseudo_pairs(frames, cameras[source_rows], tracks, 2, rule=rule)]
    expected = find_pseudo_pairs(vectors, cameras, np.full(30, -1), 2, rule=rule)
    assert sorted(np.sort(actual).tolist()) == expected.tolist()


@pytest.mark.parametrize("rule", RULES)
def test_many_images_are_paired_without_a_square_matrix(rule):
    vectors = l2_normalize(np.random.default_rng(0).normal(size=(4000, 16)))
    tracemalloc.start()
    pairs = find_pseudo_pairs(np.vstack([vectors, vectors]), *np.full((2, 8000), -1), 1, rule=rule)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pairs.tolist() == [[row, row + 4000] for row in range(4000)]
    assert peak_bytes < 8000**2 * 4 / 2
