"""Tests track pooling, camera centring and whitening on synthetic vectors."""

import numpy as np
import pytest

from models.arrays import l2_normalize
from models.calibration.site_statistics import fit_site_statistics, pool_tracks


def test_tracks_are_concurrent_only_in_one_camera_at_overlapping_times():
    tracks = np.array([0, 0, 1, 1, 2, 3, 4, -1])
    cameras = np.array([0, 0, 0, 0, 0, 1, 0, 0])
    times = np.array([0, 5, 5, 9, 10, 5, np.nan, 2])
    pooled_tracks, indices = pool_tracks(np.eye(8, dtype=np.float32), cameras, tracks, times)
    assert pooled_tracks.means[indices[0]].tolist() == [0.5, 0.5, 0, 0, 0, 0, 0, 0]
    is_concurrent = pooled_tracks.mask_concurrent(indices[:, None], indices)
    expected = [[0, 2], [0, 3], [0, 7], [1, 2], [1, 3], [1, 7]]
    assert np.argwhere(np.triu(is_concurrent)).tolist() == expected


def test_transform_removes_camera_offsets_and_within_track_variation():
    rng = np.random.default_rng(0)
    identities, cameras = np.indices((12, 2, 10))[:2].reshape(2, -1)
    poses = rng.normal(size=(len(identities), 3)) @ rng.normal(size=(3, 128))
    vectors = rng.normal(size=(12, 128))[identities] + rng.normal(size=(2, 128))[cameras] + poses
    vectors = l2_normalize(vectors + 0.2 * rng.normal(size=vectors.shape))

    def compute_rank1(features):
        same_track_penalties = np.where(
            identities[:, None] * 2 + cameras[:, None] == identities * 2 + cameras, -1, 0
        )
        return (
            identities[(same_track_penalties * 9 + features @ features.T).argmax(axis=1)]
            == identities
        ).mean()

    statistics = fit_site_statistics(vectors, cameras, 2 * identities + cameras)
    assert compute_rank1(vectors) < 0.5
    assert compute_rank1(statistics.transform(vectors, cameras)) > 0.95


@pytest.mark.parametrize("frame_count", [1, 2, 5])
@pytest.mark.parametrize("track", [-1, 0])
def test_identical_frames_and_unknown_cameras_yield_finite_vectors(frame_count, track):
    vectors = l2_normalize(np.ones((frame_count, 4)))
    statistics = fit_site_statistics(vectors, *np.full((2, frame_count), track))
    transformed_vectors = statistics.transform(np.eye(4, dtype=np.float32), np.array([-1, 0, 1, 7]))
    assert np.linalg.norm(transformed_vectors, axis=1) == pytest.approx(1)
