"""A colour descriptor that separates the people in one camera over a few seconds.

It takes a fiftieth of a re-identification network's time, and needs no model.
"""

import numpy as np
from PIL import Image

from models.arrays import Floats, Pixels, l2_normalize

_WIDTH, _HEIGHT, _STRIPE_COUNT, _BIN_COUNT = 12, 48, 6, 12
# Chroma is compressed around grey, where most clothes are.
_CHROMA_SCALE = 14
_LEVELS = np.arange(256)
_CHROMA_POSITIONS = (1 + np.tanh((_LEVELS - 128) / _CHROMA_SCALE / 2)) / 2
# The fractional bin of each level (256, 3) of Y, Cb and Cr.
_POSITIONS = (_BIN_COUNT - 1.001) * np.column_stack(
    [np.sqrt(_LEVELS / 255), _CHROMA_POSITIONS, _CHROMA_POSITIONS]
)
_STRIPES = np.arange(_HEIGHT) * _STRIPE_COUNT // _HEIGHT
_FIRST_BINS = _BIN_COUNT * (3 * _STRIPES[:, None, None] + np.arange(3))
# The sides of a box are mostly background.
_COLUMN_WEIGHTS = np.exp(-0.5 * (np.linspace(-0.5, 0.5, _WIDTH) / 0.2) ** 2)[:, None]
_DIMENSION = 3 * _STRIPE_COUNT * _BIN_COUNT


def describe_colours(crop: Pixels) -> Floats:
    """Return a unit vector: the square roots of the YCbCr histograms of horizontal stripes."""
    image = Image.fromarray(crop).resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR)
    fractions, bins = np.modf(_POSITIONS[np.asarray(image.convert("YCbCr")), np.arange(3)])
    indices = (_FIRST_BINS + bins.astype(np.int64)).ravel()
    lower_votes = np.bincount(indices, (_COLUMN_WEIGHTS * (1 - fractions)).ravel(), _DIMENSION)
    upper_votes = np.bincount(indices + 1, (_COLUMN_WEIGHTS * fractions).ravel(), _DIMENSION)
    return l2_normalize(np.sqrt(lower_votes + upper_votes))


def measure_sharpness(crop: Pixels) -> float:
    """Return the ratio of fine to coarse horizontal gradients, which motion blur reduces."""
    step = max(len(crop) // 128, 1)
    green = crop[::step, ::step, 1].astype(np.float32)
    fine_energy, coarse_energy = (
        np.square(green[:, lag:] - green[:, :-lag]).sum() for lag in (1, 3)
    )
    return float(np.sqrt((fine_energy + 1) / (coarse_energy + 1)))
