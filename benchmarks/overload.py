"""Overloads a gateway with uploads, and measures its memory and search latency."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
import typer

from app.settings import MEGABYTE
from benchmarks.support.client import time_calls_ms
from benchmarks.support.report import Report
from tests.support.api_calls import draw_person_jpeg, upload_images
from tests.support.service import run_service

_FILE_COUNT, _FILE_BYTES = 32, MEGABYTE // 8


@dataclass
class _LoadResult:
    """Upload outcome counts, and the memory and search latency sampled under load."""

    outcomes: Counter[str] = field(default_factory=Counter)
    megabytes: list[float] = field(default_factory=list)
    match_times: list[float] = field(default_factory=list)


def _upload_until_deadline(
    client: httpx.Client, deadline: float, content: bytes, media_type: str
) -> list[str]:
    """Upload until `deadline`, ignoring Retry-After. Every second body is chunked."""
    outcomes: list[str] = []
    offsets = range(0, len(content), _FILE_BYTES)
    while time.monotonic() < deadline:
        chunks = (content[offset : offset + _FILE_BYTES] for offset in offsets)
        length_header = {} if len(outcomes) % 2 else {"content-length": str(len(content))}
        headers = {"content-type": media_type, **length_header}
        response = client.post("/embed", content=chunks, headers=headers)
        is_retryable = response.status_code == 503 and "retry-after" in response.headers
        outcomes.append(
            "served" if response.is_success else "rejected" if is_retryable else "failed"
        )
    return outcomes


def _run_load(
    client: httpx.Client, pid: int, probe_id: int, uploader_count: int, seconds: float
) -> _LoadResult:
    files = [
        ("files", draw_person_jpeg(person).ljust(_FILE_BYTES, b"\0"))
        for person in range(_FILE_COUNT)
    ]
    request = client.build_request("POST", "/embed", files=files)
    body = request.read(), request.headers["content-type"]
    result, gateway, deadline = _LoadResult(), psutil.Process(pid), time.monotonic() + seconds
    connection_limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    with (
        httpx.Client(
            base_url=client.base_url, timeout=600, trust_env=False, limits=connection_limits
        ) as load_client,
        ThreadPoolExecutor(uploader_count) as pool,
    ):
        futures = [
            pool.submit(_upload_until_deadline, load_client, deadline, *body)
            for _ in range(uploader_count)
        ]
        while not all(future.done() for future in futures):
            result.megabytes.append(gateway.memory_info().rss / MEGABYTE)
            paths = [f"/match?probe={probe_id}", "/health", "/ready"]
            times = time_calls_ms(lambda path: client.get(path).raise_for_status(), paths)
            result.match_times.append(times[0])
            time.sleep(0.1)
    result.outcomes.update(outcome for future in futures for outcome in future.result())
    return result


def main(weights: Path, uploaders: int = 64, seconds: float = 10, room_mb: int = 128) -> None:
    """Send 4 MB requests continuously from UPLOADERS clients, then from four times as many."""
    report = Report()
    limits = dict.fromkeys(
        ("REID_MAX_BYTES_IN_FLIGHT", "REID_MAX_REQUEST_BYTES"), room_mb * MEGABYTE
    )
    with (
        TemporaryDirectory() as directory,
        run_service(REID_DATA_DIR=directory, REID_MODEL=weights, **limits) as service,
    ):
        client, pid = service.client, service.process.pid
        upload_images(client, *map(draw_person_jpeg, range(200)))
        [probe] = upload_images(client, draw_person_jpeg(0, 1), path="/probes")
        idle_mb = psutil.Process(pid).memory_info().rss / MEGABYTE
        results = {
            client_count: _run_load(client, pid, probe, client_count, seconds)
            for client_count in (uploaders, 4 * uploaders)
        }
        upload_images(client, draw_person_jpeg(1, 1))  # Checks that the gateway has recovered.

    report.add("gateway before the load, MB", idle_mb)
    for uploader_count, result in results.items():
        name = f"{uploader_count} uploaders, {4 * uploader_count} MB in flight"
        report.add(f"{name}: peak, MB", max(result.megabytes))
        report.add(f"{name}: served", result.outcomes["served"], min_value=1)
        report.add(f"{name}: 503 with Retry-After", result.outcomes["rejected"])
        report.add(f"{name}: other responses", result.outcomes["failed"], max_value=0)
        report.add(f"{name}: GET /match, median ms", float(np.median(result.match_times)))
        p95_ms = float(np.percentile(result.match_times, 95))
        report.add(f"{name}: GET /match, 95th percentile ms", p95_ms, max_value=500)
    base_peak, high_load_peak = (max(result.megabytes) for result in results.values())
    report.add("peak under four times the load, ratio", high_load_peak / base_peak, max_value=1.25)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
