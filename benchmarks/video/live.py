"""Measures the CPU time of one live camera, in `reid watch` and the service together.

The core count divided by that load is the number of cameras that can be processed in real time.
`--cameras` runs that many concurrently, to confirm that none drops frames.
"""

import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import psutil
import typer
from PIL import Image

from app.video.encoding import write_video
from benchmarks.support.report import Report
from benchmarks.video import pets
from models.cpu_count import CPU_COUNT
from tests.support.service import REID_EXECUTABLE, Service, build_environment, run_service

_WARM_UP_SECONDS = 10
_SENSOR_NOISE = 3


def _write_empty_scene(frames_directory: Path, path: Path, seconds: int) -> Path:
    """Write the median of view 1, which contains no people, with sensor noise."""
    files = sorted((frames_directory / "View_001").glob("*.jpg"))[::40]
    background = np.median([np.asarray(Image.open(file)) for file in files], axis=0)
    noise = np.random.default_rng(0).normal(0, _SENSOR_NOISE, (11, *background.shape))
    scenes = (background + noise).clip(0, 255).astype(np.uint8)
    frames = (scenes[index % len(scenes)] for index in range(seconds * pets.FRAME_RATE))
    return write_video(path, frames, pets.FRAME_RATE)


def _serve_stream(listener: socket.socket, path: Path, start_event: threading.Event) -> None:
    """Send `path` to one connection as MPEG-TS, in real time."""
    with suppress(OSError, av.FFmpegError), listener.accept()[0] as connection:
        start_event.set()
        output = connection.makefile("wb", buffering=0)
        options = {"flush_packets": "1"}
        with av.open(path) as source, av.open(output, "w", "mpegts", options) as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            start_time = time.monotonic()
            for index, packet in enumerate(source.demux(video=0)):
                time.sleep(max(start_time + index / pets.FRAME_RATE - time.monotonic(), 0))
                packet.stream = stream
                target.mux(packet)


def _sum_cpu_seconds(pids: list[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def _measure_load(
    service: Service, path: Path, camera_count: int, seconds: int
) -> tuple[float, int]:
    """Return the cores that one camera uses, and the number of cameras that dropped frames."""
    with ExitStack() as stack:
        watchers, senders = [], []
        for index in range(camera_count):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            arguments = listener, path, (start_event := threading.Event())
            senders.append(threading.Thread(target=_serve_stream, args=arguments, daemon=True))
            senders[-1].start()
            command = [REID_EXECUTABLE, "watch", f"tcp://127.0.0.1:{listener.getsockname()[1]}"]
            command += ["--camera", f"{path.stem}-{index}", "--url", str(service.client.base_url)]
            environment = build_environment(service.variables)
            watchers.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE))
            stack.callback(watchers[-1].kill)
            start_event.wait(60)
        time.sleep(_WARM_UP_SECONDS)
        pids = [service.process.pid, *(watcher.pid for watcher in watchers)]
        start_cpu_seconds = _sum_cpu_seconds(pids)
        time.sleep(seconds)
        core_load = (_sum_cpu_seconds(pids) - start_cpu_seconds) / seconds / camera_count
        if not all(sender.is_alive() for sender in senders):
            raise RuntimeError(f"a stream of {path.name} ended early; lower --seconds or --cameras")
        for watcher in watchers:
            watcher.terminate()
        return core_load, sum(b"Dropping" in watcher.communicate()[1] for watcher in watchers)


def main(
    frames: Path, detector: Path, weights: Path, videos: Path, seconds: int = 30, cameras: int = 4
) -> None:
    report = Report()
    with (
        TemporaryDirectory() as directory,
        run_service(REID_DATA_DIR=directory, REID_MODEL=weights, REID_DETECTOR=detector) as service,
    ):
        duration = seconds + _WARM_UP_SECONDS + 5 * cameras + 5
        for name, path in (
            ("busy", pets.encode_view(frames, 1, videos)),
            ("empty", _write_empty_scene(frames, Path(directory, "empty.mp4"), duration)),
        ):
            core_load, dropping_count = _measure_load(service, path, cameras, seconds)
            report.add(f"{name}: cores for one camera, of {cameras}", core_load)
            report.add(f"{name}: cameras that dropped frames", dropping_count, max_value=0)
            report.add(f"{name}: cameras on {CPU_COUNT} cores", CPU_COUNT // core_load)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
