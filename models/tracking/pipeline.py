"""Runs motion detection, the detector and the tracker over a sequence of frames."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from scipy import ndimage

from models.arrays import Pixels
from models.cpu_count import CPU_COUNT
from models.detection.base import Detector, Size, fit_within
from models.tracking.observations import Observation, describe_detections
from models.tracking.tracker import Tracker, TrackUpdate

SEGMENT_SECONDS = 30.0

_THUMBNAIL_BOUNDS = (160, 160)
# Motion is a mean change of this many grey levels in a window of the thumbnail that is the size
# of the smallest detectable person. Noise and the digits of a burned-in clock change less.
_MOTION_WINDOW = (7, 3)
_MIN_MOTION_LEVELS = 7


class Frame(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def size(self) -> Size: ...

    def render(self, size: Size, mode: Literal["rgb24", "gray"] = "rgb24") -> Pixels: ...


@dataclass(frozen=True)
class Segment[FrameType]:
    """The tracks' updates over one period.

    Attributes:
        next_frame: the first frame that the tracker has not seen, or None after the last.
    """

    updates: list[TrackUpdate]
    next_frame: FrameType | None


class _MotionDetector:
    """Compares each frame with the last one in which it reported motion."""

    def __init__(self) -> None:
        self._reference: Pixels | None = None

    def has_motion(self, frame: Frame) -> bool:
        thumbnail = frame.render(fit_within(frame.size, _THUMBNAIL_BOUNDS), "gray")
        if self._reference is not None and self._reference.shape == thumbnail.shape:
            change = np.abs(thumbnail.astype(np.float32) - self._reference)
            if ndimage.uniform_filter(change, _MOTION_WINDOW).max() < _MIN_MOTION_LEVELS:
                return False
        self._reference = thumbnail
        return True


def _observe_frame(detector: Detector, frame: Frame) -> list[Observation]:
    detections = detector.detect_people(frame.size, frame.render)
    if not len(detections.boxes):
        return []
    pixels = frame.render(frame.size)
    return describe_detections(pixels, detections, frame.seconds, detector.threshold)


def _observe_frames[FrameType: Frame](
    frames: Iterable[FrameType], detector: Detector
) -> Iterator[tuple[FrameType, list[Observation]]]:
    """Detect on all cores, in order. A frame with no motion repeats the last detections."""
    pending_frames: deque[tuple[FrameType, Future[list[Observation]]]] = deque()

    def pop_result() -> tuple[FrameType, list[Observation]]:
        frame, future = pending_frames.popleft()
        return frame, [replace(item, seconds=frame.seconds) for item in future.result()]

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        period = None
        for frame in frames:
            if period != (period := frame.seconds // SEGMENT_SECONDS):
                motion_detector = _MotionDetector()
            if motion_detector.has_motion(frame):
                future = pool.submit(_observe_frame, detector, frame)
            pending_frames.append((frame, future))
            while pending_frames and (
                pending_frames[0][1].done() or len(pending_frames) > 2 * CPU_COUNT
            ):
                yield pop_result()
        while pending_frames:
            yield pop_result()


def track_people[FrameType: Frame](
    frames: Iterable[FrameType],
    detector: Detector,
    tracker: Tracker,
    *,
    segment_seconds: float = SEGMENT_SECONDS,
) -> Iterator[Segment[FrameType]]:
    """Yield a segment for each `segment_seconds` of `frames`, and one after the last frame.

    With the default period, later segments depend only on the tracker's state and the frames from
    `next_frame` on, so a run can be resumed from any segment.
    """
    period = None
    for frame, observations in _observe_frames(frames, detector):
        if period not in (None, period := frame.seconds // segment_seconds):
            yield Segment(tracker.flush_tracks(), frame)
        tracker.add_frame(frame.seconds, frame.size, observations)
    yield Segment(tracker.flush_tracks(is_final=True), None)
