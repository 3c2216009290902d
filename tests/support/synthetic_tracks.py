"""Generates the frames of synthetic tracks, as vectors with cameras and timestamps."""

from dataclasses import dataclass

import numpy as np

from models.arrays import l2_normalize


@dataclass(frozen=True)
class TrackFrames:
    """Arrays by frame, in time order. `person_ids` is the ground truth."""

    vectors: np.ndarray
    cameras: np.ndarray
    tracks: np.ndarray
    seconds: np.ndarray
    person_ids: np.ndarray


def generate_track_frames(
    person_count, tracks_per_person=4, frame_count=4, *, camera_count=2, dimension=128, seed=0
):
    """Generate tracks that never overlap in time. Two people have a raw cosine of about 0.6."""
    rng = np.random.default_rng(seed)

    def sample_offsets(count, scale):
        return scale * l2_normalize(rng.standard_normal((count, dimension), dtype=np.float32))

    track_person_ids = rng.permutation(np.repeat(np.arange(person_count), tracks_per_person))
    cameras = rng.integers(camera_count, size=len(track_person_ids))
    tracks = np.repeat(np.arange(len(track_person_ids)), frame_count)
    means = sample_offsets(1, 1.5) + sample_offsets(camera_count, 0.4)[cameras]
    means += sample_offsets(person_count, 1)[track_person_ids] + sample_offsets(
        len(track_person_ids), 0.25
    )
    vectors = l2_normalize(means[tracks] + sample_offsets(len(tracks), 0.6))
    seconds = 60.0 * tracks + np.tile(np.arange(frame_count), len(track_person_ids))
    return TrackFrames(vectors, cameras[tracks], tracks, seconds, track_person_ids[tracks])
