"""Writes frames as an H.264 file, for the demo and the benchmarks."""

from collections.abc import Iterable
from pathlib import Path

lazy import av

from models.arrays import Pixels


def write_video(path: Path, frames: Iterable[Pixels], frame_rate: int) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "veryfast"})
        for index, pixels in enumerate(frames):
            if not index:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path
