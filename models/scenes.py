"""Synthetic footage of walking sprites, for the demo and tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from models.arrays import Pixels
from models.figures import HEIGHT, WIDTH, draw_sprite

SCENE_SIZE = (480, 288)
CROSSING_SECONDS = 5.0
_BACKGROUND = (232, 232, 226)
_POSE_COUNT = 4


@dataclass(frozen=True)
class Walk:
    """A sprite that crosses the scene: rightwards in the upper lane 0, leftwards in lane 1."""

    person: int
    start_seconds: float
    lane: int = 0

    def get_position(self, seconds: float) -> tuple[int, int] | None:
        """Return the top left corner of the sprite, or None if it is outside the scene."""
        progress = (seconds - self.start_seconds) / CROSSING_SECONDS
        if not 0 <= progress <= 1:
            return None
        left = (1 - progress if self.lane else progress) * (SCENE_SIZE[0] + WIDTH) - WIDTH
        return round(left), 8 + self.lane * (HEIGHT + 16)


def draw_scene(walks: Sequence[Walk], seconds: float) -> Pixels:
    scene = Image.new("RGB", SCENE_SIZE, _BACKGROUND)
    for walk in walks:
        if position := walk.get_position(seconds):
            sprite = draw_sprite(walk.person, int(4 * seconds) % _POSE_COUNT)
            scene.paste(sprite, position, sprite)
    return np.asarray(scene)


def draw_footage(walks: Sequence[Walk], frame_rate: int) -> Iterator[Pixels]:
    """Yield frames until the last sprite has left the scene."""
    duration = max(walk.start_seconds for walk in walks) + CROSSING_SECONDS
    return (draw_scene(walks, index / frame_rate) for index in range(int(duration * frame_rate)))
