"""Compares the time and peak memory of a video's job with those of one ten times as long."""

import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import av
import psutil
import typer

from benchmarks.support.report import Report
from benchmarks.video import pets
from reid_client import Client
from tests.support.service import Service, run_service


class _Usage(NamedTuple):
    seconds: float
    job_megabytes: float
    gateway_megabytes: float


def repeat_video(path: Path, repeat_count: int, output_path: Path) -> Path:
    """Write `repeat_count` copies of the packets of `path`, in sequence."""
    with av.open(path) as source, av.open(output_path, "w") as target:
        [stream] = source.streams.video
        output_stream = target.add_stream_from_template(stream)
        for index in range(repeat_count):
            source.seek(0)
            for packet in source.demux(stream):
                if packet.pts is not None and packet.dts is not None:
                    shift = index * (stream.duration or 0)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = output_stream
                    target.mux(packet)
    return output_path


def _measure_job(service: Service, path: Path) -> _Usage:
    gateway, job_bytes, gateway_bytes = psutil.Process(service.process.pid), 0, 0
    with Client(str(service.client.base_url)) as client:
        start_time, job_id = time.perf_counter(), client.upload_video(path)
        while not client.request("GET", f"/jobs/{job_id}").json()["finished_at"]:
            gateway_bytes = max(gateway_bytes, gateway.memory_info().rss)
            for child in gateway.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if child.cmdline()[-3:-1] == ["worker.execute", str(job_id)]:
                        job_bytes = max(job_bytes, child.memory_info().rss)
            time.sleep(0.25)
        seconds = time.perf_counter() - start_time
        client.wait(client.wait(job_id)["link_job"])
    return _Usage(seconds, job_bytes / 2**20, gateway_bytes / 2**20)


def main(frames: Path, detector: Path, weights: Path, videos: Path, factor: int = 10) -> None:
    report, path = Report(), pets.encode_view(frames, 1, videos)
    with (
        TemporaryDirectory() as directory,
        run_service(REID_DATA_DIR=directory, REID_MODEL=weights, REID_DETECTOR=detector) as service,
    ):
        short_usage = _measure_job(service, path)
        long_usage = _measure_job(service, repeat_video(path, factor, Path(directory, "long.mp4")))
    for name, short_value, long_value in zip(_Usage._fields, short_usage, long_usage, strict=True):
        report.add(f"{name}: view 1", short_value)
        report.add(f"{name}: {factor} times as long", long_value)
        limit = 1.1 * factor if name == "seconds" else 1.15
        report.add(f"{name}: ratio", long_value / short_value, max_value=limit)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
