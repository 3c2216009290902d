import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from models.arrays import l2_normalize
from models.errors import TrainingError
from models.learning.examples import LabelArrays
from models.training.clustering.neighbors import compute_jaccard_distances, find_nearest_neighbors
from models.training.clustering.pseudo_labels import center_by_camera, cluster_images, run_dbscan


def generate_vectors(identity_count, images_per_identity, noise=0.4, seed=0):
    rng, true_ids = (
        np.random.default_rng(seed),
        np.repeat(np.arange(identity_count), images_per_identity),
    )
    vectors = rng.normal(size=(identity_count, 32))[true_ids] + noise * rng.normal(
        size=(len(true_ids), 32)
    )
    return torch.tensor(l2_normalize(vectors)), true_ids


def build_labels(image_count, **overrides):
    defaults = {name: np.full(image_count, -1) for name in ("identities", "cameras", "tracks")}
    return LabelArrays(**defaults | overrides)


def test_sparse_jaccard_distances_match_the_definition():
    vectors, _ = generate_vectors(10, 5, noise=1)
    cosines = (vectors @ vectors.T).numpy()
    order = np.argsort(-cosines, axis=1)
    weights = np.zeros((50, 50))
    for row in range(50):
        for neighbor in order[row, :8]:
            weights[row, neighbor] = np.exp(2 * cosines[row, neighbor] - 2) * (
                row in order[neighbor, :8]
            )
    weights = (weights / weights.sum(axis=1, keepdims=True))[order[:, :3]].mean(axis=1)
    pairs = weights[:, None], weights[None]
    expected = 1 - np.minimum(*pairs).sum(axis=2) / np.maximum(*pairs).sum(axis=2)

    actual, sparse_distances = (
        np.ones((50, 50)),
        compute_jaccard_distances(*find_nearest_neighbors(vectors, 8), 8, 3).tocoo(),
    )
    actual[sparse_distances.row, sparse_distances.col] = sparse_distances.data
    assert 50 < sparse_distances.nnz < 2500
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("identity_count", "images_per_identity"), [(150, 2), (80, 4), (30, 15), (8, 30)]
)
def test_clusters_match_identities_of_any_size(identity_count, images_per_identity):
    vectors, true_ids = generate_vectors(identity_count, images_per_identity)
    result = cluster_images(vectors, build_labels(len(true_ids)))
    is_clustered = result.labels >= 0
    assert is_clustered.mean() > 0.7
    assert adjusted_rand_score(true_ids[is_clustered], result.labels[is_clustered]) > 0.6


def test_a_reduced_neighbor_count_persists_across_rounds():
    vectors, true_ids = generate_vectors(30, 15)
    neighbor_counts = [
        cluster_images(vectors, build_labels(len(true_ids)), None, previous_count).neighbor_count
        for previous_count in (0, 20, 6)
    ]
    assert neighbor_counts == [20, 20, 6]


def test_an_explicit_radius_is_used():
    vectors, true_ids = generate_vectors(30, 15, noise=1)
    explicit_result, automatic_result = (
        cluster_images(vectors, build_labels(len(true_ids)), radius) for radius in (0.15, None)
    )
    assert explicit_result.radius == 0.15 < automatic_result.radius
    assert explicit_result.outlier_count > automatic_result.outlier_count


def test_centring_prevents_clustering_by_camera():
    vectors, true_ids = generate_vectors(40, 12)
    cameras = np.arange(len(true_ids)) % 2
    biased_vectors = torch.nn.functional.normalize(vectors + 2 * torch.eye(32)[cameras])
    raw_score, centred_score = (
        adjusted_rand_score(true_ids, cluster_images(features, build_labels(len(true_ids))).labels)
        for features in (biased_vectors, center_by_camera(biased_vectors, cameras))
    )
    assert raw_score < 0.7 < 0.9 < centred_score


@given(st.integers(0, 10_000))
def test_clusters_always_respect_labels_and_tracks(seed):
    rng, (vectors, _) = np.random.default_rng(seed), generate_vectors(12, 6, seed=seed)
    tracks = rng.integers(-20, 15, 72).clip(-1)
    identities = np.where(tracks < 0, rng.integers(-6, 5, 72).clip(-1), -1)
    cluster_labels = cluster_images(
        vectors, build_labels(72, identities=identities, tracks=tracks)
    ).labels
    is_labelled = identities >= 0
    assert adjusted_rand_score(identities[is_labelled], cluster_labels[is_labelled]) == 1
    assert (cluster_labels[is_labelled] >= 0).all()
    assert all(len(set(cluster_labels[tracks == track])) <= 1 for track in range(15))
    assert set(cluster_labels) - {-1} == set(range(cluster_labels.max() + 1))


def test_a_label_propagates_to_its_whole_cluster():
    vectors, true_ids = generate_vectors(20, 15, noise=0.2)
    identities = np.full(300, -1)
    identities[[0, 15]] = 7
    cluster_labels = cluster_images(vectors, build_labels(300, identities=identities)).labels
    assert set(true_ids[cluster_labels == cluster_labels[0]]) == {0, 1}
    assert (cluster_labels == cluster_labels[0]).sum() == 30


def test_a_collapse_is_an_error():
    with pytest.raises(TrainingError, match=r"collapsed: \d+ of 60 images fell into one"):
        cluster_images(torch.eye(8)[[0] * 60], build_labels(60))
    vectors, _ = generate_vectors(60, 1)
    with pytest.raises(TrainingError, match="found no cluster among 60"):
        cluster_images(vectors, build_labels(60), radius=0.01)


def test_no_dense_pairwise_matrix_is_allocated():
    vectors, true_ids = generate_vectors(600, 10)
    cluster_images(vectors[:100], build_labels(100))
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()  # After the profiler's own imports.
        cluster_images(vectors, build_labels(len(true_ids)))
        _, numpy_peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    torch_peak_bytes = max(event.cpu_memory_usage for event in profile.events())
    assert 0 < max(numpy_peak_bytes, torch_peak_bytes) < len(true_ids) ** 2


@given(st.integers(0, 10_000), st.floats(0.2, 0.7), st.integers(2, 5))
def test_dbscan_matches_scikit_learn(seed, radius, min_samples):
    vectors, _ = generate_vectors(10, 6, noise=1.5, seed=seed)
    distances = compute_jaccard_distances(*find_nearest_neighbors(vectors, 8), 8, 3)
    expected = DBSCAN(radius, min_samples=min_samples, metric="precomputed").fit(distances)
    actual, core_indices = run_dbscan(distances, radius, min_samples), expected.core_sample_indices_
    assert ((actual < 0) == (expected.labels_ < 0)).all()
    assert adjusted_rand_score(expected.labels_[core_indices], actual[core_indices]) == 1
