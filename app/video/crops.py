"""Describes a track's crops as uploads, for the video job and for `reid watch`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from models.tracking.tracker import TrackUpdate
from reid_client import Fields, File


@dataclass(frozen=True)
class CropLabeller:
    """Labels the crops of one recording.

    Attributes:
        recording_id: prefixes track names and external ids, so that storing again is idempotent.
        start_time: the time of offset 0.
        video_name: the file's name, or None for a live stream.
    """

    recording_id: str
    camera: str
    start_time: datetime
    video_name: str | None = None

    def get_time(self, offset_seconds: float) -> datetime:
        return self.start_time + timedelta(seconds=round(offset_seconds, 3))

    def get_track_name(self, update: TrackUpdate) -> str:
        return f"{self.recording_id}-{update.number}"

    def build_files(self, updates: Iterable[TrackUpdate]) -> Iterator[File]:
        for update in updates:
            track = self.get_track_name(update)
            for crop in update.crops:
                assert crop.pixels is not None
                left, top, right, bottom = crop.box.astype(int).tolist()
                offset_seconds = round(crop.seconds, 3)
                origin = {"video": self.video_name, "offset_seconds": offset_seconds}
                box = {"box": [left, top, right - left, bottom - top]}
                fields = Fields(
                    camera=self.camera,
                    track=track,
                    captured_at=self.get_time(crop.seconds),
                    track_start=self.get_time(update.start_seconds),
                    track_end=self.get_time(update.end_seconds),
                    external_id=f"{track}@{offset_seconds}",
                    metadata=origin | box if self.video_name else box,
                )
                file = File.from_array(crop.pixels, channels="rgb", **fields)
                yield replace(file, name=self.video_name or "stream")
