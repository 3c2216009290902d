import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from models.arrays import l2_normalize
from models.calibration.site_statistics import pool_tracks
from models.linking import neighbors
from models.linking.agglomeration import cluster_tracks
from models.linking.assignment import assign_people
from models.linking.constraints import Constraints
from models.linking.similarity import _Dendrogram, compute_reliabilities, fit_similarity
from tests.support.synthetic_tracks import generate_track_frames


def create_constraints(track_count, **overrides):
    unknown_ids, unknown_times = np.full(track_count, -1), np.full(track_count, np.nan)
    values = {
        "cameras": unknown_ids,
        "starts": unknown_times,
        "ends": unknown_times,
        "identities": unknown_ids,
    }
    return Constraints(**values | {name: np.array(value) for name, value in overrides.items()})


def link_frames(frames):
    """Return the predicted and the true person of each frame."""
    tracks, indices = pool_tracks(frames.vectors, frames.cameras, frames.tracks, frames.seconds)
    track_count = len(tracks.sizes)
    constraints = Constraints(tracks.cameras, tracks.starts, tracks.ends, np.full(track_count, -1))
    similarity = fit_similarity(frames.vectors, indices, constraints, track_count)
    reliabilities = compute_reliabilities(tracks.sizes, constraints.identities >= 0)
    vectors = similarity.transform(tracks.means, tracks.cameras, reliabilities)
    return cluster_tracks(vectors, constraints, similarity.threshold)[indices], frames.person_ids


@pytest.mark.parametrize(
    ("person_count", "tracks_per_person", "frame_count", "camera_count"),
    [
        (1, 1, 1, 1),
        (1, 5, 4, 1),
        (2, 1, 4, 1),
        (2, 6, 4, 1),
        (3, 6, 4, 2),
        (10, 4, 4, 4),
        (10, 6, 1, 2),
        (3, 150, 2, 2),
        (150, 3, 3, 4),
    ],
)
def test_default_settings_link_sites_of_any_size(
    person_count, tracks_per_person, frame_count, camera_count
):
    frames = generate_track_frames(
        person_count, tracks_per_person, frame_count, camera_count=camera_count
    )
    assert adjusted_rand_score(*link_frames(frames)) == 1


def test_single_track_identities_are_not_merged():
    clusters, _ = link_frames(generate_track_frames(100, 1))
    assert len(set(clusters)) >= 98


@pytest.mark.parametrize("seed", range(5))
def test_unconstrained_clusters_equal_average_linkage(seed):
    vectors = l2_normalize(np.random.default_rng(seed).standard_normal((120, 6)))
    expected = fcluster(linkage(vectors, "average", "cosine"), 1 - 0.4, "distance")
    assert adjusted_rand_score(cluster_tracks(vectors, create_constraints(120), 0.4), expected) == 1


def test_approximate_candidates_link_a_large_site(monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_EXHAUSTIVE_COUNT", 1000)
    assert adjusted_rand_score(*link_frames(generate_track_frames(20, 70, 1))) == 1


@pytest.mark.parametrize("seed", range(10))
def test_constraints_hold_for_identical_vectors(seed):
    rng, track_count = np.random.default_rng(seed), 60
    starts = rng.integers(40, size=track_count).astype(float)
    ends, cameras = (
        starts + rng.integers(4, size=track_count),
        rng.integers(-1, 3, size=track_count),
    )
    identities = np.append(np.arange(4), np.full(track_count - 4, -1))
    cannot_link = rng.choice(track_count, (10, 2), replace=False)
    constraints = Constraints(cameras, starts, ends, identities, cannot_link=cannot_link)
    clusters = cluster_tracks(np.ones((track_count, 1), np.float32), constraints, 0.5)
    is_joined = (clusters[:, None] == clusters) & ~np.eye(track_count, dtype=bool)
    overlaps = (starts[:, None] <= ends) & (starts <= ends[:, None])
    assert not (is_joined & overlaps & (cameras[:, None] == cameras) & (cameras >= 0)).any()
    assert not is_joined[:4, :4].any()
    assert not is_joined[tuple(cannot_link.T)].any()
    assert clusters.max() < 12


def test_must_links_join_dissimilar_tracks_but_not_two_identities():
    constraints = create_constraints(5, identities=[0, 0, -1, 1, -1], must_link=[[1, 2], [2, 3]])
    assert cluster_tracks(np.eye(5, dtype=np.float32), constraints, 0.5).tolist() == [0, 0, 0, 1, 2]


@pytest.mark.parametrize(("bonus", "expected"), [(0.9, [0, 0, 1]), (1.1, [0, 0, 0])])
def test_pair_scores_are_averaged_over_the_pairs_of_two_clusters(bonus, expected):
    scores = np.array([[0, 2, bonus], [2, 0, 0], [bonus, 0, 0]], dtype=np.float32)
    vectors = np.eye(3, dtype=np.float32)
    clusters = cluster_tracks(
        vectors,
        create_constraints(3),
        0.5,
        lambda first_tracks, second_tracks: scores[first_tracks, second_tracks],
    )
    assert clusters.tolist() == expected


def test_person_ids_are_assigned_by_pinned_tracks_and_then_by_majority():
    clusters = np.array([0, 0, 0, 1, 1, 1, 2, 3])
    person_ids = np.array([7, 8, 8, 8, 9, 9, 9, -1])
    assignments = assign_people(clusters, person_ids, np.arange(8) == 6)
    assert [assignment.person_ids for assignment in assignments] == [[8, 7], [], [9], []]


def test_distinct_identities_are_not_merged_in_sparsely_populated_cameras():
    pure_count = 0
    for seed in range(20):
        clusters, true_ids = link_frames(generate_track_frames(4, 2, seed=seed))
        pure_count += len(set(zip(clusters, true_ids, strict=True))) == len(set(clusters))
    assert pure_count >= 19


def test_gap_search_finds_a_positive_threshold_when_most_tracks_are_singletons():
    rng = np.random.default_rng(0)
    person_vectors = l2_normalize(rng.standard_normal((1000, 2048), np.float32))
    vectors = np.concatenate([person_vectors, person_vectors[:20]])
    vectors = l2_normalize(vectors - vectors.mean(axis=0))
    dendrogram = _Dendrogram(vectors, np.zeros((1020, 1020), dtype=bool))
    assert len(dendrogram.find_gap(0.61, 0).sizes) == 1000
