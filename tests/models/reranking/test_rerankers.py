"""Tests each re-ranker against a float64 reference implementation of its paper."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.arrays import l2_normalize
from models.reranking import RERANKERS
from models.reranking.k_reciprocal import KReciprocal
from models.reranking.manifold import Manifold

SEEDS, COUNTS = st.integers(0, 10**6), st.integers(1, 45)
every_reranker = pytest.mark.parametrize(
    "reranker", [item() for item in RERANKERS.values()], ids=str
)


def sample_nodes(seed, gallery_size):
    """Return a probe, then `gallery_size` vectors from five clusters, by descending cosine."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(0.3, 1, (5, 16))
    nodes = l2_normalize(
        centres[rng.integers(5, size=gallery_size + 1)] + rng.normal(0, 0.6, (gallery_size + 1, 16))
    )
    return nodes[np.argsort(-nodes @ nodes[0])]


def find_nearest_nodes(nodes, node_index, neighbor_count):
    return sorted(range(len(nodes)), key=lambda j: math.dist(nodes[node_index], nodes[j]))[
        :neighbor_count
    ]


def build_reciprocal_sets(nodes, k):
    neighbours = [find_nearest_nodes(nodes, i, k + 1) for i in range(len(nodes))]
    return [{j for j in neighbours[i] if i in neighbours[j]} for i in range(len(nodes))]


def compute_k_reciprocal_distances(nodes, k1, k2, weight):
    distances = np.array([[math.dist(a, b) ** 2 for b in nodes] for a in nodes])
    distances /= distances.max(axis=1, keepdims=True)
    reciprocal_sets, half_sets = (
        build_reciprocal_sets(nodes, k1),
        build_reciprocal_sets(nodes, round(k1 / 2)),
    )
    encodings = np.zeros_like(distances)
    for i, members in enumerate(reciprocal_sets):
        expanded_set = set(members)
        for j in members:
            if 3 * len(half_sets[j] & members) > 2 * len(half_sets[j]):
                expanded_set |= half_sets[j]
        for j in expanded_set:
            encodings[i, j] = math.exp(-distances[i, j])
        encodings[i] /= encodings[i].sum()
    encodings = [
        encodings[find_nearest_nodes(nodes, i, k2)].mean(axis=0) for i in range(len(nodes))
    ]
    overlaps = np.array([sum(map(min, encodings[0], row, strict=True)) for row in encodings])
    return (1 - weight) * (1 - overlaps / (2 - overlaps)) + weight * distances[0]


def compute_manifold_scores(nodes, settings):
    def compute_affinity(i, j):
        return max(float(nodes[i] @ nodes[j]), 0) ** settings.power

    affinities, initial_scores = np.zeros((len(nodes), len(nodes))), np.zeros(len(nodes))
    for i, members in enumerate(build_reciprocal_sets(nodes, settings.neighbours)):
        for j in members - {i}:
            affinities[i, j] = compute_affinity(i, j)
    degrees = affinities.sum(axis=1) + 1e-12
    for i, j in zip(*affinities.nonzero(), strict=True):
        affinities[i, j] /= math.sqrt(degrees[i] * degrees[j])
    for j in find_nearest_nodes(nodes, 0, settings.seeds + 1):
        initial_scores[j] = compute_affinity(0, j)
    scores = initial_scores
    for _ in range(500):
        scores = settings.alpha * affinities @ scores + initial_scores
    return scores


@given(SEEDS, COUNTS, st.integers(1, 20), st.integers(1, 6), st.sampled_from([0.1, 0.3, 1]))
def test_k_reciprocal_bonus_matches_the_reference_distances(seed, gallery_size, k1, k2, weight):
    nodes = sample_nodes(seed, gallery_size)
    bonus = KReciprocal(k1=k1, k2=k2, distance_share=weight).compute_bonus(nodes[0], nodes[1:])
    max_distance = math.dist(nodes[0], nodes[-1]) ** 2
    distances = 1 - weight + 2 * weight * (1 - nodes[1:] @ nodes[0] - bonus) / max_distance
    expected = compute_k_reciprocal_distances(nodes, k1, k2, weight)[1:]
    np.testing.assert_allclose(distances, expected, atol=1e-4)


def test_k_reciprocal_has_the_papers_settings():
    assert KReciprocal() == KReciprocal(k1=20, k2=6, distance_share=0.3)


@given(
    SEEDS,
    COUNTS,
    st.sampled_from(
        [Manifold(), Manifold(neighbours=12, seeds=5, alpha=0.9, power=3), Manifold(seeds=0)]
    ),
)
def test_manifold_bonus_is_the_limit_of_score_propagation(seed, gallery_size, settings):
    nodes = sample_nodes(seed, gallery_size)
    expected = compute_manifold_scores(nodes, settings)[1:]
    np.testing.assert_allclose(settings.compute_bonus(nodes[0], nodes[1:]), expected, atol=1e-4)


@every_reranker
@given(st.lists(st.sampled_from(["copy", "opposite", "zero", "other"]), max_size=30))
def test_degenerate_shortlists_get_a_finite_non_negative_bonus(reranker, kinds):
    probe, other_vector = sample_nodes(0, 1)
    vectors = {"copy": probe, "opposite": -probe, "zero": 0 * probe, "other": other_vector}
    shortlist = np.array([vectors[kind] for kind in kinds], dtype=np.float32).reshape(-1, 16)
    bonus = reranker.compute_bonus(probe, shortlist[np.argsort(-shortlist @ probe)])
    assert (bonus.shape, bonus.dtype) == ((len(kinds),), np.float32)
    assert (np.isfinite(bonus) & (bonus >= 0)).all()


@every_reranker
def test_connected_images_gain_rank_over_a_nearer_isolated_cluster(reranker):
    angles = np.r_[np.linspace(0.02, 0.6, 25), np.linspace(-0.5, -0.52, 25)]
    angles = angles[np.argsort(np.abs(angles))]
    gallery = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    cosines, is_in_chain = gallery[:, 0], angles > 0
    scores = cosines + reranker.compute_bonus(np.array([1, 0], dtype=np.float32), gallery)

    def count_inversions(values):
        return (values[is_in_chain][:, None] < values[~is_in_chain]).sum()

    assert count_inversions(scores) < count_inversions(cosines)
