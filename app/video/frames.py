"""A decoded frame, and the sampling of frames by presentation time."""

import math
import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy import av
lazy from av.video.reformatter import VideoReformatter

from models.arrays import Pixels

_local = threading.local()


def get_sample_index(seconds: float, frame_rate: float) -> int:
    """Return the index of the sampling interval that contains `seconds`."""
    return math.floor(seconds * frame_rate + 1e-3)  # Containers round timestamps.


@dataclass(frozen=True)
class VideoFrame:
    """A frame that is converted only on demand. It implements `models.tracking.pipeline.Frame`.

    Attributes:
        seconds: the presentation time.
        keyframe_seconds: the time of a keyframe from which decoding reaches this frame.
        pixel_aspect: the sample aspect ratio, which is applied to the width.
    """

    decoded: av.VideoFrame
    seconds: float
    pixel_aspect: float
    keyframe_seconds: float = 0.0

    @property
    def _quarter_turns(self) -> int:
        return round(self.decoded.rotation / 90) % 4

    @property
    def size(self) -> tuple[int, int]:
        """The width and height as displayed."""
        size = max(round(self.decoded.width * self.pixel_aspect), 1), self.decoded.height
        return size[::-1] if self._quarter_turns % 2 else size

    def render(self, size: tuple[int, int], mode: Literal["rgb24", "gray"] = "rgb24") -> Pixels:
        """Return the upright frame, scaled to the width and height in `size`."""
        width, height = size[::-1] if self._quarter_turns % 2 else size
        # A reformatter is slow to initialize for a size, and is not thread-safe.
        key = f"{mode}-{size == self.size}"
        reformatter = vars(_local).get(key) or vars(_local).setdefault(key, VideoReformatter())
        scaled_frame = reformatter.reformat(self.decoded, width, height, mode, threads=1)
        return np.asarray(np.rot90(scaled_frame.to_ndarray(), self._quarter_turns), np.uint8)


def get_pixel_aspect(stream: av.VideoStream) -> float:
    """Return the sample aspect ratio, or 1 if it is absent or implausible."""
    ratio = float(stream.sample_aspect_ratio or 1)
    return ratio if 1 / 4 <= ratio <= 4 else 1.0
