"""Videos, and detection in still frames."""

from datetime import datetime
from os import PathLike
from pathlib import Path

from reid_client.base import BaseClient
from reid_client.encoding import to_text
from reid_client.files import ImageSource, build_form
from reid_client.operations import operation
from reid_client.responses import Uploaded
from reid_client.video_responses import DetectedFrames


class VideoMethods(BaseClient):
    @operation
    async def upload_video(
        self,
        path: PathLike[str] | str,
        *,
        camera: str | int | None = None,
        captured_at: datetime | None = None,
        frame_rate: float | None = None,
    ) -> int:
        """Stream a video to the service, and return the id of the job that tracks its people."""
        fields = {"camera": camera, "captured_at": captured_at, "frame_rate": frame_rate}
        data = {name: to_text(value) for name, value in fields.items() if value is not None}
        name = Path(path).name.encode(errors="replace").decode()
        with Path(path).open("rb") as file:
            files = {"file": (name, file, "video/*")}
            response = await self._request("POST", "/videos", data=data, files=files)
        return int(response.json()["id"])

    @operation
    async def detect(self, *frames: ImageSource) -> DetectedFrames:
        """Return the boxes of the people in `frames`, and store nothing."""
        return await self._post_batch(DetectedFrames, "/detect", {}, **build_form(frames))

    @operation
    async def upload_frames(self, *frames: ImageSource) -> Uploaded:
        """Store a crop of each person that is detected in `frames`."""
        form = build_form(frames, is_stored=True)
        return await self._post_batch(Uploaded, "/gallery", {"detect": True}, **form)
