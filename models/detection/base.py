"""The abstract base class of person detectors, and box geometry."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.arrays import Floats, Integers, Pixels

# A width and a height.
type Size = tuple[int, int]

# Weak detections can continue a track through an occlusion, but cannot start one.
_WEAK_SCORE_FRACTION = 0.3
_MAX_IOU = 0.55
_MIN_SIDE_PIXELS = 4
_MAX_CANDIDATES = 1000


@dataclass(frozen=True)
class Detections:
    """The people in one frame, by descending score.

    Attributes:
        boxes: (N, 4) as left, top, right and bottom, in pixels and within the frame.
        scores: (N,), from 0 to 1.
    """

    boxes: Floats
    scores: Floats


def compute_areas(boxes: Floats) -> Floats:
    return np.asarray(np.prod(boxes[..., 2:] - boxes[..., :2], axis=-1))


def compute_intersections(first_boxes: Floats, second_boxes: Floats) -> Floats:
    """Return the intersection areas (N, M) of `first_boxes` (N, 4) and `second_boxes` (M, 4)."""
    top_left = np.maximum(first_boxes[:, None, :2], second_boxes[None, :, :2])
    bottom_right = np.minimum(first_boxes[:, None, 2:], second_boxes[None, :, 2:])
    return np.asarray(np.prod((bottom_right - top_left).clip(0), axis=-1))


def compute_ious(first_boxes: Floats, second_boxes: Floats) -> Floats:
    intersections = compute_intersections(first_boxes, second_boxes)
    unions = compute_areas(first_boxes)[:, None] + compute_areas(second_boxes) - intersections
    return np.asarray(intersections / np.maximum(unions, 1e-9))


def convert_centres_to_corners(boxes: Floats) -> Floats:
    """Convert (N, 4) from centre and size to left, top, right and bottom."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def _suppress_non_maxima(boxes: Floats, scores: Floats) -> Integers:
    order = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
    overlaps = compute_ious(boxes[order], boxes[order]) > _MAX_IOU
    is_selected = np.ones(len(order), dtype=bool)
    for rank in range(len(order)):
        if is_selected[rank]:
            is_selected[rank + 1 :] &= ~overlaps[rank, rank + 1 :]
    return order[is_selected]


def fit_within(size: Size, bounds: Size) -> Size:
    """Scale `size` to fit `bounds`, keeping its aspect ratio."""
    scale = min(bounds[0] / size[0], bounds[1] / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def pad_to_size(pixels: Pixels, size: Size, value: int = 114) -> Pixels:
    """Pad `pixels` on the right and at the bottom, and return a batch (1, height, width, 3)."""
    batch = np.full((1, size[1], size[0], 3), value, np.uint8)
    batch[0, : pixels.shape[0], : pixels.shape[1]] = pixels
    return batch


class Detector(ABC):
    """Finds people in frames. It is thread-safe, and each call uses one core.

    Attributes:
        name: the detector's hub name or file name, for reports.
        threshold: the score from which a detection is confident.
    """

    name: str
    threshold = 0.5

    @abstractmethod
    def get_input_size(self, frame_size: Size) -> Size:
        """Return the size to which a frame of `frame_size` is scaled for `predict_boxes`."""

    @abstractmethod
    def predict_boxes(self, pixels: Pixels) -> tuple[Floats, Floats]:
        """Return candidate boxes (N, 4), as corners in the RGB `pixels`, and their scores (N,)."""

    def detect_people(self, frame_size: Size, render: Callable[[Size], Pixels]) -> Detections:
        """Return confident and weak detections. `render` scales the RGB frame to a given size."""
        input_size = self.get_input_size(frame_size)
        boxes, scores = self.predict_boxes(render(input_size))
        is_candidate = scores >= _WEAK_SCORE_FRACTION * self.threshold
        limits = np.tile(np.array(frame_size, np.float32), 2)
        boxes = (boxes[is_candidate] * limits / np.tile(input_size, 2)).clip(0, limits)
        is_valid = (boxes[:, 2:] - boxes[:, :2] >= _MIN_SIDE_PIXELS).all(axis=1)
        boxes, scores = boxes[is_valid].astype(np.float32), scores[is_candidate][is_valid]
        indices = _suppress_non_maxima(boxes, scores)
        return Detections(boxes[indices], scores[indices])
