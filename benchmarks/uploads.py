"""Times uploads of one file per request, and of precomputed vectors."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import httpx
import numpy as np
import psutil
import typer

from benchmarks.search import wait_until_idle
from benchmarks.support.client import create_gallery
from benchmarks.support.report import Report
from benchmarks.support.synthetic_gallery import SyntheticGallery
from benchmarks.support.synthetic_vectors import (
    CAMERAS,
    DIMENSION,
    IMAGES_PER_IDENTITY,
    LabelledVectors,
)
from models.arrays import l2_normalize
from models.datasets.market1501 import Market1501
from tests.support.service import Service, run_service
from tests.support.stores import create_store

_START_TIME = datetime(2030, 1, 1, tzinfo=UTC)
_FRAMES_PER_TRACK = 20
_VECTORS_PER_REQUEST = 10_000
_FULL_VECTOR_COUNT = 1_000_000
# Enough for the service to compile its search kernels, which Numba then caches.
_WARM_UP_VECTOR_COUNT = 10_000

BaselineOption = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="Another checkout, timed in the same run."),
]
DatabaseOption = Annotated[
    str, typer.Option(help="sqlite, or postgresql for the server in REID_TEST_DATABASE_URL.")
]

app = typer.Typer()


def _list_checkouts(baseline: Path | None) -> dict[str, Path | None]:
    return {"current": None, "baseline": baseline} if baseline else {"current": None}


@contextmanager
def _run_checkout(checkout: Path | None, database: str, model: str | Path) -> Iterator[Service]:
    """Run the service of `checkout`, or of this one for None, on an empty store."""
    with TemporaryDirectory() as directory, create_store(database, directory) as variables:
        variables |= {"REID_MODEL": model, "REID_LOCAL_WORKER": False}
        if checkout:
            paths = checkout.resolve(), checkout.resolve() / "client"
            variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONSAFEPATH": 1}
        with run_service(**variables) as service:
            yield service


def _read_cpu_seconds(service: Service) -> float:
    times = psutil.Process(service.process.pid).cpu_times()
    return float(times.user + times.system)


def _measure_file_rate(
    service: Service, files: Sequence[bytes], batch_size: int, connections: int
) -> tuple[float, float]:
    """Return the images per second, and the gateway's CPU milliseconds per image.

    Each connection is a camera. Requests are encoded beforehand, and sent with `http.client`,
    because httpx would take a fifth of the cores that the client shares with the service.
    """
    client = service.client
    path = f"/gallery?gallery={create_gallery(client)}"

    def encode_requests(camera: int) -> list[tuple[bytes, dict[str, str]]]:
        frames, requests = files[camera::connections], []
        for start in range(0, len(frames), batch_size):
            indices = range(start, min(start + batch_size, len(frames)))
            fields = {
                "camera": str(camera),
                "track": [str(index // _FRAMES_PER_TRACK) for index in indices],
                "captured_at": [(_START_TIME + timedelta(seconds=i)).isoformat() for i in indices],
            }
            parts = [("files", ("crop.jpg", frames[index])) for index in indices]
            request = httpx.Request("POST", client.base_url, files=parts, data=fields)
            requests.append((request.read(), {"content-type": request.headers["content-type"]}))
        return requests

    def send_requests(requests: list[tuple[bytes, dict[str, str]]]) -> int:
        item_count = 0
        with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as connection:
            for body, headers in requests:
                connection.request("POST", path, body, headers)
                response = connection.getresponse()
                if response.status != 201:
                    raise RuntimeError(response.read())
                item_count += len(json.loads(response.read())["items"])
        return item_count

    requests = [encode_requests(camera) for camera in range(connections)]
    start_cpu_seconds, start_time = _read_cpu_seconds(service), time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        image_count = sum(pool.map(send_requests, requests))
    rate = image_count / (time.perf_counter() - start_time)
    return rate, 1000 * (_read_cpu_seconds(service) - start_cpu_seconds) / image_count


@app.command("files")
def time_files(
    market: Path,
    weights: Path,
    size: Annotated[int, typer.Option(help="Images per round.")] = 4000,
    rounds: int = 3,
    baseline: BaselineOption = None,
    database: DatabaseOption = "sqlite",
) -> None:
    """Compare one file per request on 8 connections with 500 per request on 2."""
    samples = Market1501().read_splits(market)[0].gallery[-size:]
    files, report = [sample.path.read_bytes() for sample in samples], Report()
    checkouts = _list_checkouts(baseline)
    scenarios = {"batched": (500, 2), "one file per request": (1, 8)}
    results: dict[tuple[str, str], list[tuple[float, float]]] = {}
    with ExitStack() as stack:
        services = {
            name: stack.enter_context(_run_checkout(checkout, database, weights))
            for name, checkout in checkouts.items()
        }
        for service in services.values():
            _measure_file_rate(service, files[:64], 1, 8)  # Warms up.
        for _ in range(rounds):
            for name, service in services.items():
                for scenario, arguments in scenarios.items():
                    result = _measure_file_rate(service, files, *arguments)
                    results.setdefault((name, scenario), []).append(result)
    rates = {}
    for (name, scenario), values in results.items():
        rates[name, scenario], cpu_ms = map(median, zip(*values, strict=True))
        report.add(f"{name}: {scenario}, images/s", rates[name, scenario])
        report.add(f"{name}: {scenario}, gateway CPU ms per image", cpu_ms)
    for name in checkouts:
        fraction = rates[name, "one file per request"] / rates[name, "batched"]
        target = 0.75 if name == "current" else None
        report.add(f"{name}: one file per request / batched", fraction, min_value=target)
    for scenario in scenarios if baseline else ():
        report.add(f"{scenario}: speedup", rates["current", scenario] / rates["baseline", scenario])
    report.finish()


def _generate_batches(size: int) -> Iterator[LabelledVectors]:
    rng = np.random.default_rng(0)
    for start in range(0, size, _VECTORS_PER_REQUEST):
        count = min(_VECTORS_PER_REQUEST, size - start)
        yield LabelledVectors(
            l2_normalize(rng.standard_normal((count, DIMENSION), dtype=np.float32)),
            rng.integers(max(1, size // IMAGES_PER_IDENTITY), size=count),
            rng.integers(len(CAMERAS), size=count),
        )


def _measure_vector_upload(checkout: Path | None, database: str, size: int) -> tuple[float, float]:
    """Return the seconds of the requests, and the gateway's CPU seconds, on an empty store."""
    with _run_checkout(checkout, database, "gog") as service:
        gallery = SyntheticGallery(
            service.client.base_url, next(_generate_batches(1)).vectors, size
        )
        start_cpu_seconds = _read_cpu_seconds(service)
        seconds = gallery.upload_batches(_generate_batches(size))
        cpu_seconds = _read_cpu_seconds(service) - start_cpu_seconds
        if size == _WARM_UP_VECTOR_COUNT:
            wait_until_idle(service)
    return seconds, cpu_seconds


@app.command("vectors")
def time_vectors(
    size: int = _FULL_VECTOR_COUNT,
    baseline: BaselineOption = None,
    database: DatabaseOption = "sqlite",
) -> None:
    """Upload labelled vectors as `benchmarks.search` does. A million need 4 GB of disk."""
    report, seconds = Report(), {}
    for name, checkout in _list_checkouts(baseline).items():
        _measure_vector_upload(checkout, database, _WARM_UP_VECTOR_COUNT)
        seconds[name], cpu_seconds = _measure_vector_upload(checkout, database, size)
        target = 60 if name == "current" and size == _FULL_VECTOR_COUNT else None
        report.add(f"{name}: POST /vectors of {size:,}, s", seconds[name], max_value=target)
        report.add(f"{name}: gateway CPU s", cpu_seconds)
    if baseline:
        report.add("speedup", seconds["baseline"] / seconds["current"])
    report.finish()


if __name__ == "__main__":
    app()
