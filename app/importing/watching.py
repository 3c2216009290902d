"""Tracks the people in a live stream, and reconnects when it ends."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from app.importing.outbox import Outbox
from app.video.crops import CropLabeller
from app.video.frames import VideoFrame
from app.video.streams import LiveStream
from models.detection.base import Detector
from models.tracking.observations import select_crops
from models.tracking.pipeline import track_people
from models.tracking.tracker import Tracker, TrackUpdate

_SEGMENT_SECONDS = 2.0
_MAX_BACKOFF_SECONDS = 15
_DROP_REPORT_SECONDS = 300


class _FinalCrops:
    """Defers one crop of each track, to send the track's end time to the service."""

    def __init__(self) -> None:
        self._final_updates: dict[int, TrackUpdate] = {}

    def add_updates(self, updates: list[TrackUpdate], *, is_final: bool) -> list[TrackUpdate]:
        """Return `updates`, and a last one for each track that has stopped being detected."""
        previous_updates, self._final_updates = self._final_updates, {}
        for update in updates:
            deferred_update = previous_updates.pop(update.number, None)
            if not update.crops:
                candidates = [item for item in update.observations if item.pixels is not None]
                crops = select_crops(
                    [*candidates, *(deferred_update.crops if deferred_update else ())], 1
                )
                self._final_updates[update.number] = replace(update, crops=crops)
        if is_final:
            previous_updates, self._final_updates = previous_updates | self._final_updates, {}
        return [*updates, *(update for update in previous_updates.values() if update.crop_count)]


@dataclass(frozen=True)
class Watcher:
    url: str
    camera: str
    frame_rate: float
    detector: Detector
    outbox: Outbox
    log: Callable[[str], None]
    stop_event: threading.Event

    def _report_frames(self, stream: LiveStream) -> Iterator[VideoFrame]:
        reported_count, next_report_seconds = 0, 0.0
        for frame in stream:
            if stream.frame_count == 1:
                self.log("Watching {}: {} x {}.".format(self.camera, *frame.size))
            if stream.dropped_count > reported_count and frame.seconds > next_report_seconds:
                self.log(f"Dropping frames to keep up: {stream.dropped_count} so far.")
                reported_count = stream.dropped_count
                next_report_seconds = frame.seconds + _DROP_REPORT_SECONDS
            yield frame

    def watch_stream(self) -> None:
        """Run until `stop_event` is set. Tracks continue across a brief reconnection."""
        tracker, recording_id, start_time = Tracker(), uuid.uuid4().hex[:12], time.monotonic()
        backoff_seconds, last_error = 0.5, None
        while not self.stop_event.is_set():
            stream = LiveStream(self.url, self.frame_rate, start_time, self.stop_event)
            frames, final_crops = self._report_frames(stream), _FinalCrops()
            for segment in track_people(
                frames, self.detector, tracker, segment_seconds=_SEGMENT_SECONDS
            ):
                # Computed for each segment, to follow corrections of the system clock.
                origin = datetime.now(UTC) - timedelta(seconds=time.monotonic() - start_time)
                labeller = CropLabeller(recording_id, self.camera, origin)
                updates = final_crops.add_updates(segment.updates, is_final=not segment.next_frame)
                self.outbox.put_files(labeller.build_files(updates))
            if stream.frame_count:
                backoff_seconds, last_error = 0.5, None
            if stream.error != last_error and not self.stop_event.is_set():
                self.log(f"Cannot read {self.camera} ({stream.error}). Reconnecting.")
            last_error = stream.error
            self.stop_event.wait(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
