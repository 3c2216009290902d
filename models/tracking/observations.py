"""A detection with its appearance, and the selection of a track's best crops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.arrays import Floats, Pixels
from models.detection.base import Detections, compute_areas, compute_intersections
from models.tracking.appearance import describe_colours, measure_sharpness

MAX_CLEAN_OCCLUSION = 0.15
_BORDER_FRACTION = 0.005
# A standing person's width over their height, and the factor by which stride and bags vary it.
ASPECT_RATIO = 0.39
_ASPECT_TOLERANCE = 1.35
# Networks take no more detail than this.
_FULL_HEIGHT = 256
_MAX_CANDIDATES = 16
# Crops this far apart in time count as different views.
_VARIETY_SECONDS = 2.0
_MIN_GAP_SECONDS = 0.5


@dataclass(eq=False)
class Observation:
    """One detection.

    Attributes:
        box: corners in pixels.
        confidence: the score, scaled to be 0 at the detector's threshold and 1 at its maximum.
        is_clean: it is confident, and no other person's box covers a significant part of it.
        quality: a positive score that prefers sharp, whole, large and unoccluded crops.
        pixels: the crop, while it is a candidate for storage.
    """

    seconds: float
    box: Floats
    confidence: float
    is_clean: bool
    occlusion: float
    descriptor: Floats
    quality: float
    pixels: Pixels | None

    @property
    def is_confident(self) -> bool:
        return self.confidence >= 0


def describe_detections(
    pixels: Pixels, detections: Detections, seconds: float, threshold: float
) -> list[Observation]:
    """Crop the frame `pixels` to each detection. Scores from `threshold` are confident."""
    boxes, scores = detections.boxes.round(), detections.scores
    is_confident = scores >= threshold
    overlaps = compute_intersections(boxes, boxes) / compute_areas(boxes)[:, None]
    np.fill_diagonal(overlaps, 0)
    occlusions = overlaps[:, is_confident].max(axis=1, initial=0)
    limits = np.array(pixels.shape[1::-1])
    margins = np.hstack([boxes[:, :2] / limits, 1 - boxes[:, 2:] / limits]).min(axis=1, initial=1)
    observations = []
    for index, (left, top, right, bottom) in enumerate(boxes.astype(int).tolist()):
        crop, occlusion = pixels[top:bottom, left:right].copy(), float(occlusions[index])
        aspect_error = abs(math.log((right - left) / (bottom - top) / ASPECT_RATIO))
        quality = (
            float(scores[index]) ** 2
            * measure_sharpness(crop)
            * math.sqrt(min(len(crop) / _FULL_HEIGHT, 1))
            * math.exp(-4 * occlusion - 3 * max(aspect_error - math.log(_ASPECT_TOLERANCE), 0))
            * (0.25 if margins[index] < _BORDER_FRACTION else 1)
        )
        observations.append(
            Observation(
                seconds=seconds,
                box=boxes[index],
                confidence=float(scores[index] - threshold) / (1 - threshold),
                is_clean=bool(is_confident[index]) and occlusion <= MAX_CLEAN_OCCLUSION,
                occlusion=occlusion,
                descriptor=describe_colours(crop),
                quality=quality,
                pixels=crop if is_confident[index] else None,
            )
        )
    return observations


def prune_candidates(observations: Sequence[Observation]) -> None:
    """Bound a track's memory: drop the pixels of the worse of the two closest candidates."""
    candidates = [item for item in observations if item.pixels is not None]
    while len(candidates) > _MAX_CANDIDATES:
        index = int(np.diff([item.seconds for item in candidates]).argmin())
        worse_candidate = min(candidates[index : index + 2], key=lambda item: item.quality)
        worse_candidate.pixels = None
        candidates.remove(worse_candidate)


def select_crops(candidates: Sequence[Observation], max_count: int) -> list[Observation]:
    """Return up to `max_count` of `candidates` in time order, with high quality and far apart."""
    qualities = np.array([item.quality for item in candidates])
    times = np.array([item.seconds for item in candidates])
    is_eligible = np.ones(len(candidates), dtype=bool)
    novelties, selected_indices = np.ones(len(candidates)), list[int]()
    while len(selected_indices) < max_count and is_eligible.any():
        selected_indices.append(index := int((qualities * novelties * is_eligible).argmax()))
        gaps = np.abs(times - times[index])
        is_eligible &= gaps >= _MIN_GAP_SECONDS
        novelties = np.minimum(novelties, gaps / (gaps + _VARIETY_SECONDS))
    return [candidates[index] for index in sorted(selected_indices)]
