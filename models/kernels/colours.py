"""Colour conversions of one pixel, from levels in 0..255."""

import math
from typing import Any

import numpy as np

from models.arrays import Pixels
from models.kernels.jit import kernel


@kernel
def read_rgb(image: Pixels, y: int, x: int) -> tuple[Any, Any, Any]:
    """Return pixel (`y`, `x`) as signed integers, so that differences do not wrap around."""
    return np.int64(image[y, x, 0]), np.int64(image[y, x, 1]), np.int64(image[y, x, 2])


@kernel
def rgb_to_grey(red: int, green: int, blue: int) -> int:
    return (298936 * red + 587043 * green + 114021 * blue + 500000) // 1000000


@kernel
def rgb_to_hsv(red: int, green: int, blue: int) -> tuple[float, float, float]:
    """Convert to hexcone HSV, with each component in [0, 1]."""
    maximum = max(red, green, blue)
    chroma = maximum - min(red, green, blue)
    if red == maximum:
        sector, offset = 6 if green < blue else 0, green - blue
    elif green == maximum:
        sector, offset = 2, blue - red
    else:
        sector, offset = 4, red - green
    return (sector + offset / max(chroma, 1)) / 6, chroma / max(maximum, 1), maximum / 255


@kernel
def apply_lab_curve(t: float) -> float:
    """Return CIELAB's f(`t`), where `t` is X, Y or Z relative to the white point."""
    return math.exp(math.log(t) / 3) if t > (6 / 29) ** 3 else t * (29 / 6) ** 2 / 3 + 4 / 29
