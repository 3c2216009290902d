"""Times the calls whose cost grows with the gallery, optionally against another checkout."""

import json
import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import httpx
import typer

from benchmarks.endpoints.population import populate_store
from benchmarks.support import synthetic_vectors
from benchmarks.support.synthetic_vectors import CAMERAS, DatasetOption, Statistics, WeightsOption
from tests.support.service import run_service

_ROOT = Path(__file__).parents[1]
_SAMPLE_COUNT = 9
_PAIRS_PER_PAGE, _PAGE_REVIEW_SECONDS = 10, 1


def _send_request(client: httpx.Client, method: str, path: str, **body: Any) -> httpx.Response:
    return client.request(method, path, json=body or None).raise_for_status()


def _time_call(call: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def _time_cameras(client: httpx.Client) -> dict[str, float]:
    list_cameras = partial(_send_request, client, "GET", "/cameras")
    after_write_seconds, repeated_seconds = [], []
    for index in range(_SAMPLE_COUNT):
        _send_request(client, "PATCH", "/gallery/1", identity=f"relabelled-{index}")
        after_write_seconds.append(_time_call(list_cameras))
        repeated_seconds.append(_time_call(list_cameras))
    return {
        "GET /cameras": median(repeated_seconds),
        "GET /cameras, after a write": median(after_write_seconds),
    }


def _time_review(client: httpx.Client) -> dict[str, float]:
    """Time the pages of a review in which every pair is answered."""
    seconds = []
    for _ in range(_SAMPLE_COUNT):
        start_time = time.perf_counter()
        page = client.get("/review", params={"limit": _PAIRS_PER_PAGE}).raise_for_status()
        seconds.append(time.perf_counter() - start_time)
        for pair in page.json()["items"]:
            ids = {side: pair[side]["id"] for side in ("first", "second")}
            _send_request(client, "POST", "/review/answers", **ids, answer="unsure")
        time.sleep(_PAGE_REVIEW_SECONDS)
    _send_request(client, "PATCH", "/gallery/1", identity="reviewed")
    after_write_seconds = _time_call(partial(_send_request, client, "GET", "/review"))
    return {"GET /review": median(seconds), "GET /review, after a write": after_write_seconds}


def _export_labels(client: httpx.Client, size: int) -> None:
    with client.stream("GET", "/export/labels") as response:
        line_count = sum(chunk.count(b"\n") for chunk in response.raise_for_status().iter_bytes())
    if line_count != size + 1:
        raise RuntimeError(f"the export has {line_count} lines, expected {size + 1}")


def _erase_third(client: httpx.Client) -> None:
    """Erase a third of the cameras, whose tracks are interleaved with the others."""
    cameras = [f"camera-{camera}" for camera in CAMERAS[::3]]
    _send_request(client, "POST", "/erase", camera=cameras)
    while _send_request(client, "POST", "/erase", camera=cameras, dry_run=True).json()[
        "cleanup_pending"
    ]:
        time.sleep(0.1)


def _time_checkout(
    checkout: Path, statistics: Statistics, model: str, size: int
) -> dict[str, float]:
    """Return the seconds of each call, on a new store that the code in `checkout` serves."""
    with TemporaryDirectory() as directory:
        data_directory, marker_path = Path(directory, "data"), Path(directory, "filled.json")
        variables = {
            "REID_DATA_DIR": str(data_directory),
            "REID_LOCAL_WORKER": "false",
            "REID_MODEL": model,
            "PYTHONPATH": os.pathsep.join(map(str, (checkout, checkout / "client"))),
            "PYTHONSAFEPATH": "1",  # Child processes must not import from the working directory.
        }
        populate_store(variables, statistics, size, marker_path)
        marker = json.loads(marker_path.read_text())
        seconds = {"POST /vectors, all of them": size / marker["vectors_a_second"]}
        shutil.rmtree(data_directory / "indexes", ignore_errors=True)
        start_time = time.perf_counter()
        with run_service(key=marker["key"], **variables) as service:
            seconds["Start without a snapshot"] = time.perf_counter() - start_time
            client = service.client
            _send_request(client, "GET", "/match?image=1")  # Waits for the first calibration.
            seconds |= _time_cameras(client) | _time_review(client)
            seconds["GET /export/labels"] = _time_call(partial(_export_labels, client, size))
            seconds["POST /erase of a third"] = _time_call(partial(_erase_third, client))
        return seconds


def main(
    size: Annotated[int, typer.Option(min=1000, help="Images, a multiple of 4.")] = 1_000_000,
    baseline: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Another checkout, to compare with."),
    ] = None,
    dataset: DatasetOption = None,
    weights: WeightsOption = None,
) -> None:
    """Both checkouts use this environment's libraries. A million images need 8 GB of disk."""
    if baseline and not (baseline / "app").is_dir():
        raise typer.BadParameter(f"{baseline} has no app directory", param_hint="--baseline")
    time_checkout = partial(
        _time_checkout,
        statistics=synthetic_vectors.measure_statistics(dataset, weights),
        model=str(weights or synthetic_vectors.find_default_weights() or "gog"),
        size=size,
    )
    seconds = time_checkout(_ROOT)
    baseline_seconds = time_checkout(baseline.resolve()) if baseline else {}
    print(f"{f'{size:,} images':<32}   seconds" + ("  baseline   speedup" if baseline else ""))
    for name, value in seconds.items():
        line = f"{name:<32}{value:10.4f}"
        if baseline_value := baseline_seconds.get(name):
            line += f"{baseline_value:10.4f}{baseline_value / value:9.1f}x"
        print(line)


if __name__ == "__main__":
    typer.run(main)
