"""Simulates the trajectories of people through a sequence of cameras."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import product

import numpy as np

from models.arrays import l2_normalize
from models.transitions.model import Observations
from tests.support.api_calls import upload_images
from tests.support.synthetic_cameras import CAMERAS, draw_camera_jpeg

START_TIME = datetime(2026, 3, 2, 9, tzinfo=UTC)
TRAVEL_SECONDS = 60
DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Trajectories:
    person_ids: np.ndarray
    cameras: np.ndarray
    times: np.ndarray
    vectors: np.ndarray

    @property
    def observations(self):
        return Observations(self.cameras, self.times)

    def shift_times(self, seconds):
        return replace(self, times=self.times + seconds)


def simulate_walks(
    person_count=100,
    camera_count=3,
    *,
    seed=0,
    noise=1.3,
    dimension=32,
    travel_seconds=TRAVEL_SECONDS,
):
    """Each person passes 3 consecutive cameras within 4 hours, and has 3 images in each."""
    rng = np.random.default_rng(seed)
    person_ids = np.repeat(np.arange(person_count), 9)
    camera_offsets = np.tile(np.repeat(np.arange(3), 3), person_count)
    cameras = rng.integers(camera_count - 2, size=person_count)[person_ids] + camera_offsets
    start_times = rng.uniform(0, 4 * 3600, person_count)[person_ids]
    times = (
        1.9e9 + start_times + travel_seconds * camera_offsets + rng.normal(0, 3, len(person_ids))
    )
    vectors = rng.normal(size=(person_count, dimension))[person_ids] + rng.normal(
        0, noise, (len(person_ids), dimension)
    )
    return Trajectories(person_ids, cameras, times, l2_normalize(vectors))


def upload_walks(client, person_ids, **fields):
    """Upload two images of each person per camera. Return (person, camera index) by image id."""
    rng = np.random.default_rng(person_ids[0])
    start_times = dict(zip(person_ids, rng.uniform(0, 4 * 3600, len(person_ids)), strict=True))
    samples = list(product(person_ids, range(len(CAMERAS)), range(2)))
    times = [
        START_TIME
        + timedelta(seconds=start_times[person] + TRAVEL_SECONDS * camera + rng.uniform(0, 6))
        for person, camera, _ in samples
    ]
    image_ids = upload_images(
        client,
        *(draw_camera_jpeg(*sample) for sample in samples),
        camera=[CAMERAS[camera] for _, camera, _ in samples],
        captured_at=[time.isoformat() for time in times],
        **fields,
    )
    return {image_id: sample[:2] for image_id, sample in zip(image_ids, samples, strict=True)}
