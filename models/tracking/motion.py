"""A constant-velocity Kalman filter of a box, with noise in proportion to the person's height.

Unlike box overlap, its likelihood holds at a few frames a second, where a pedestrian moves by
more than the width of their box.
"""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel

from models.arrays import Doubles, Floats

# In body heights and seconds. Walking at 1.4 m/s covers 0.8 heights a second.
_POSITION_NOISE = 0.06
_INITIAL_SPEED = 0.8
_ACCELERATION_NOISE = 0.35
# Of the logarithm of the height.
_HEIGHT_NOISE = 0.12
_HEIGHT_DRIFT = 0.12
_HEIGHT_GAIN = 0.4
# Student's t has heavy tails, for sudden turns and partial boxes.
_DEGREES_OF_FREEDOM = 5


def _compute_tail_cost(squared_errors: Doubles, dimension: int) -> Doubles:
    degrees = _DEGREES_OF_FREEDOM
    return (degrees + dimension) / 2 * np.log1p(squared_errors / degrees)


class MotionState(BaseModel):
    """A box's centre, velocity and height, in pixels, at `seconds`.

    Attributes:
        covariance: position variance, covariance and velocity variance, in squared heights.
            Both axes share it.
    """

    seconds: float
    centre: tuple[float, float]
    height: float
    velocity: tuple[float, float] = (0, 0)
    covariance: tuple[float, float, float] = (_POSITION_NOISE**2, 0, _INITIAL_SPEED**2)

    @classmethod
    def from_box(cls, box: Floats, seconds: float) -> Self:
        left, top, right, bottom = box.tolist()
        centre = (left + right) / 2, (top + bottom) / 2
        return cls(seconds=seconds, centre=centre, height=bottom - top)

    def predict_centre(self, seconds: float) -> Doubles:
        centre: Doubles = np.add(self.centre, np.multiply(seconds - self.seconds, self.velocity))
        return centre

    def predict_box(self, seconds: float, aspect_ratio: float) -> Floats:
        half_size = np.array([aspect_ratio, 1]) * self.height / 2
        centre = self.predict_centre(seconds)
        return np.hstack([centre - half_size, centre + half_size]).astype(np.float32)

    def _predict_covariance(self, seconds: float) -> tuple[float, float, float]:
        position, cross_covariance, velocity = self.covariance
        step, noise = seconds - self.seconds, _ACCELERATION_NOISE**2
        return (
            position + 2 * step * cross_covariance + step**2 * velocity + noise * step**3 / 3,
            cross_covariance + step * velocity + noise * step**2 / 2,
            velocity + noise * step,
        )

    def compute_costs(self, boxes: Floats, seconds: float) -> Doubles:
        """Return the negative log-likelihood of each of `boxes`, per squared height of area."""
        variance = self._predict_covariance(seconds)[0] + _POSITION_NOISE**2
        offsets = ((boxes[:, :2] + boxes[:, 2:]) / 2 - self.predict_centre(seconds)) / self.height
        height_variance = _HEIGHT_NOISE**2 + _HEIGHT_DRIFT**2 * (seconds - self.seconds)
        height_errors = np.log((boxes[:, 3] - boxes[:, 1]) / self.height, dtype=np.float64)
        return (
            _compute_tail_cost(np.square(offsets).sum(axis=1) / variance, 2)
            + _compute_tail_cost(np.square(height_errors) / height_variance, 1)
            + math.log(2 * math.pi * variance)
        )

    def apply_box(self, box: Floats, seconds: float, noise_factor: float) -> MotionState:
        """Return the state after measuring `box`, with `noise_factor` times the usual noise."""
        position, cross_covariance, velocity = self._predict_covariance(seconds)
        variance = position + (noise_factor * _POSITION_NOISE) ** 2
        predicted_centre = self.predict_centre(seconds)
        residual = (box[:2] + box[2:]) / 2 - predicted_centre
        height_ratio = float(box[3] - box[1]) / self.height
        return MotionState(
            seconds=seconds,
            centre=(predicted_centre + position / variance * residual).tolist(),
            height=self.height * height_ratio ** (_HEIGHT_GAIN / noise_factor),
            velocity=(np.array(self.velocity) + cross_covariance / variance * residual).tolist(),
            covariance=(
                position * (1 - position / variance),
                cross_covariance * (1 - position / variance),
                velocity - cross_covariance**2 / variance,
            ),
        )
