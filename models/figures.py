"""Synthetic person images from several cameras, for the demo, tests and export checks."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from models.arrays import Pixels

HEIGHT, WIDTH = 128, 64
_OVERSAMPLING = 3

Colour = tuple[int, ...]


@dataclass(frozen=True)
class _Outfit:
    skin: Colour
    hair: Colour
    top: Colour
    stripe_colour: Colour
    legs: Colour
    shoes: Colour
    bag: Colour | None
    stripe_count: int
    half_width: float
    has_shorts: bool


def _sample_outfit(person: int) -> _Outfit:
    rng = np.random.default_rng([0, person])

    def sample_colour(max_level: int = 245) -> Colour:
        return tuple(rng.integers(15, max_level, 3).tolist())

    tone = rng.uniform(0.35, 1.0)
    return _Outfit(
        skin=(int(240 * tone), int(195 * tone), int(160 * tone)),
        hair=sample_colour(70),
        top=sample_colour(),
        stripe_colour=sample_colour(),
        legs=sample_colour(200),
        shoes=sample_colour(),
        bag=sample_colour() if rng.random() < 0.4 else None,
        stripe_count=int(rng.choice([0, 0, 1, 3, 5])),
        half_width=rng.uniform(10, 14),
        has_shorts=rng.random() < 0.25,
    )


def _draw_person(canvas: Image.Image, outfit: _Outfit, rng: np.random.Generator) -> None:
    draw = ImageDraw.Draw(canvas)
    centre, y_offset = WIDTH / 2 + rng.uniform(-3, 3), rng.uniform(-2, 2)
    stride, half_width = rng.uniform(0, 6), outfit.half_width

    def scale_to_canvas(*points: tuple[float, float]) -> list[float]:
        return [value * _OVERSAMPLING for x, y in points for value in (centre + x, y_offset + y)]

    for side in (-1, 1):
        hip, foot = side * half_width / 2, side * (half_width / 2 + stride)
        lower_leg = outfit.skin if outfit.has_shorts else outfit.legs
        thickness = int(half_width * 0.9 * _OVERSAMPLING)
        draw.line(scale_to_canvas((hip, 66), (foot, 117)), lower_leg, thickness - 6)
        draw.line(scale_to_canvas((hip, 66), ((hip + foot) / 2, 92)), outfit.legs, thickness)
        draw.ellipse(scale_to_canvas((foot - 6, 115), (foot + 6, 123)), outfit.shoes)
        hand = side * (half_width + 3 + stride / 2)
        draw.line(
            scale_to_canvas((side * half_width, 28), (hand, 70)), outfit.skin, 4 * _OVERSAMPLING
        )
        draw.line(
            scale_to_canvas((side * half_width, 27), (hand, 56)), outfit.top, 6 * _OVERSAMPLING
        )
    draw.rounded_rectangle(
        scale_to_canvas((-half_width, 24), (half_width, 69)), 4 * _OVERSAMPLING, outfit.top
    )
    for row in np.linspace(27, 65, outfit.stripe_count + 2)[1:-1]:
        draw.rectangle(
            scale_to_canvas((-half_width, row - 1.5), (half_width, row + 1.5)), outfit.stripe_colour
        )
    if outfit.bag:
        draw.rounded_rectangle(
            scale_to_canvas((half_width - 5, 50), (half_width + 7, 72)),
            2 * _OVERSAMPLING,
            outfit.bag,
        )
    draw.ellipse(scale_to_canvas((-7, 6), (7, 24)), outfit.skin)
    draw.chord(scale_to_canvas((-7.5, 5), (7.5, 22)), 180, 360, outfit.hair)


@cache
def draw_sprite(person: int, pose: int) -> Image.Image:
    """Draw a synthetic person on a transparent background."""
    canvas = Image.new("RGBA", (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING))
    _draw_person(canvas, _sample_outfit(person), np.random.default_rng([3, pose]))
    return canvas.reduce(_OVERSAMPLING)


def draw_figure(person: int, camera: int = 0, shot: int = 0) -> Pixels:
    """Draw a synthetic RGB image (128, 64, 3), deterministically from the three arguments.

    `person` selects the outfit, `camera` the lighting and background, and `shot` the pose.
    """
    camera_rng = np.random.default_rng([1, camera])
    background = camera_rng.uniform(100, 160) + camera_rng.uniform(-12, 12, 3)
    light = camera_rng.uniform(0.8, 1.05) * camera_rng.uniform(0.94, 1.06, 3)
    rng = np.random.default_rng([2, person, camera, shot])

    noise = background + rng.normal(0, 12, (8, 4, 1))
    canvas = Image.fromarray(noise.astype(np.uint8)).resize(
        (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), Image.Resampling.BILINEAR
    )
    _draw_person(canvas, _sample_outfit(person), rng)
    image = canvas.reduce(_OVERSAMPLING).filter(ImageFilter.GaussianBlur(0.5))
    pixels = np.asarray(image) * light + rng.normal(0, 3, (HEIGHT, WIDTH, 1))
    return np.asarray(pixels.clip(0, 255), dtype=np.uint8)
