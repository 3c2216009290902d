"""The progress of a stage, measured in seconds and in images."""

import math
import time
from dataclasses import dataclass, field


@dataclass
class Schedule:
    """Ends when either `max_seconds` or `max_images` is reached.

    Attributes:
        elapsed_seconds: includes the time of earlier attempts.
    """

    max_seconds: float
    max_images: int
    elapsed_seconds: float = 0.0
    image_count: int = 0
    _last_time: float = field(default_factory=time.monotonic)

    def advance_clock(self, *, max_interval: float = math.inf) -> float:
        """Add the time since the last call, up to `max_interval`, and return it."""
        now = time.monotonic()
        interval, self._last_time = min(now - self._last_time, max_interval), now
        self.elapsed_seconds += interval
        return interval

    @property
    def progress(self) -> float:
        """0 before the first step, so that a run that `max_images` ends is reproducible."""
        if not self.image_count:
            return 0.0
        fractions = self.elapsed_seconds / self.max_seconds, self.image_count / self.max_images
        return min(max(fractions), 1.0)
