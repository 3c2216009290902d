"""The tracker, on drawn sprites whose boxes are known."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image, ImageFilter

from models.detection.base import Detections
from models.detection.silhouettes import SilhouetteDetector
from models.figures import HEIGHT, draw_sprite
from models.scenes import SCENE_SIZE, Walk, draw_scene
from models.tracking.observations import describe_detections
from models.tracking.pipeline import track_people
from models.tracking.tracker import Tracker

SIZE = (640, 200)


@dataclass(frozen=True)
class Sprite:
    person: int
    x: float
    score: float = 0.9
    is_blurred: bool = False


def run_tracker(get_sprites, seconds, frame_rate=3, flush_seconds=30):
    """Return the people of each track's detections and of its crops, and its last update."""
    tracker, sprites_by_observation, updates = Tracker(), {}, []
    for index in range(round(seconds * frame_rate)):
        time, scene = index / frame_rate, Image.new("RGB", SIZE, (120, 130, 120))
        sprites = get_sprites(time)
        for sprite in sprites:
            image = draw_sprite(sprite.person, index % 4)
            image = image.filter(ImageFilter.GaussianBlur(2.5 * sprite.is_blurred))
            scene.paste(image, (round(sprite.x) - 32, 30), image)
        sprites = [sprite for sprite in sprites if sprite.score]
        boxes = np.array(
            [(sprite.x - 25, 30, sprite.x + 25, 30 + HEIGHT) for sprite in sprites], np.float32
        )
        scores = np.array([sprite.score for sprite in sprites], np.float32)
        detections = Detections(boxes.reshape(-1, 4).clip(0, SIZE[0]), scores)
        observations = describe_detections(np.asarray(scene), detections, time, 0.5)
        sprites_by_observation |= dict(zip(observations, sprites, strict=True))
        tracker.add_frame(time, SIZE, observations)
        if index and time % flush_seconds == 0:
            updates += tracker.flush_tracks()
    updates += tracker.flush_tracks(is_final=True)
    people_by_track, crops_by_track = defaultdict(set), defaultdict(list)
    for update in updates:
        people_by_track[update.number] |= {
            sprites_by_observation[item].person for item in update.observations
        }
        crops_by_track[update.number] += [
            (item.seconds, sprites_by_observation[item]) for item in update.crops
        ]
    last_updates = {update.number: update for update in updates}
    return (
        list(people_by_track.values()),
        list(crops_by_track.values()),
        list(last_updates.values()),
    )


@pytest.mark.parametrize("frame_rate", [1, 3, 10])
@pytest.mark.parametrize("flush_seconds", [2, 30])
def test_crossing_trajectories_keep_their_track_ids(frame_rate, flush_seconds):
    def get_sprites(time):
        return [Sprite(1, 60 + 80 * time), Sprite(2, 580 - 80 * time)]

    people, crops, _ = run_tracker(get_sprites, 6.5, frame_rate, flush_seconds)
    assert people == [{1}, {2}]
    assert all(abs(sprite.x - 320) > 20 for track in crops for _, sprite in track)


def test_reversal_during_occlusion_keeps_the_track_ids():
    def get_sprites(time):
        gap = 80 * abs(time - 3)
        return [Sprite(1, 320 - gap, score=0.9 * (gap > 20)), Sprite(2, 320 + gap)]

    assert run_tracker(get_sprites, 6)[0] == [{1}, {2}]


@pytest.mark.parametrize("flush_seconds", [1, 30])
def test_track_is_split_at_an_identity_switch(flush_seconds):
    def get_sprites(time):
        return [Sprite(1 if time < 4 else 2, 60 + 60 * time)]

    people, _, updates = run_tracker(get_sprites, 8, flush_seconds=flush_seconds)
    assert people == [{1}, {2}]
    spans = [(update.start_seconds, update.end_seconds) for update in updates]
    assert spans == [(0, 11 / 3), (4, 23 / 3)]


@pytest.mark.parametrize(("returning_person", "expected"), [(1, [{1}]), (2, [{1}, {2}])])
def test_only_the_same_person_continues_an_occluded_track(returning_person, expected):
    def get_sprites(time):
        if time < 3:
            return [Sprite(1, 60 + 60 * time)]
        return [Sprite(returning_person, 60 * time - 60)] * (time > 7)

    assert run_tracker(get_sprites, 10)[0] == expected


def test_crops_are_sharp_untruncated_and_distributed_over_time():
    def get_sprites(time):
        return [Sprite(1, 64 * time, is_blurred=round(3 * time) % 2)]

    [crops] = run_tracker(get_sprites, 10.1)[1]
    assert 5 <= len(crops) <= 7
    assert not any(sprite.is_blurred or not 25 < sprite.x < 615 for _, sprite in crops)
    assert crops[-1][0] - crops[0][0] > 6


def test_static_object_and_flicker_are_not_tracks():
    def get_sprites(time):
        return [Sprite(1, 100, 0.55), Sprite(2, 300), Sprite(3, 500, 0.9 * (time == 2))]

    assert run_tracker(get_sprites, 5)[0] == [{2}]


def test_permanently_overlapping_people_have_crops():
    crops = run_tracker(lambda time: [Sprite(1, 60 + 80 * time), Sprite(2, 90 + 80 * time)], 6)[1]
    assert [{sprite.person for _, sprite in track} for track in crops] == [{1}, {2}]


def test_long_track_has_few_crops_and_no_gap_that_would_split_it():
    [crops] = run_tracker(lambda time: [Sprite(1, 300)], 1200, frame_rate=0.25, flush_seconds=20)[1]
    assert len(crops) <= 20
    assert max(np.diff([*(time for time, _ in crops), 1200])) < 300


class CountingDetector(SilhouetteDetector):
    def __init__(self):
        self.calls = itertools.count()

    def predict_boxes(self, pixels):
        next(self.calls)
        return super().predict_boxes(pixels)


@dataclass
class DrawnFrame:
    seconds: float
    pixels: np.ndarray
    size = SCENE_SIZE

    def render(self, size, mode="rgb24"):
        image = Image.fromarray(self.pixels).resize(size, Image.Resampling.BILINEAR)
        return np.asarray(image.convert("L") if mode == "gray" else image)


def test_detection_is_skipped_in_frames_without_motion():
    """The sprite moves from 5 s to 7 s, and is then stationary."""
    noise = np.random.default_rng(0).integers(0, 12, (2, *SCENE_SIZE[::-1], 1), np.uint8)
    frames = (
        DrawnFrame(index / 3, draw_scene([Walk(1, 5)], min(index / 3, 7)) // 2 + noise[index % 2])
        for index in range(60)
    )
    [segment] = track_people(frames, detector := CountingDetector(), Tracker())
    assert [update.end_seconds for update in segment.updates] == [59 / 3]
    assert next(detector.calls) == 1 + 6
