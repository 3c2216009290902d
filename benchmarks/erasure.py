"""Times concurrent writes during the erasure of a third of a gallery, and search with retention."""

import io
import itertools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx
import numpy as np
import typer

from benchmarks.support.client import run_fresh_service
from benchmarks.support.report import Report

_MODEL, _DIMENSION, _BATCH_SIZE = "external", 512, 5000
_GALLERY_PARAMS = {"gallery": "large"}


def _send_request(client: httpx.Client, method: str, path: str, **body: Any) -> Any:
    response = client.request(
        method, path, params=_GALLERY_PARAMS, json=body or None
    ).raise_for_status()
    return response.content and response.json()


def _populate_gallery(client: httpx.Client, count: int, rng: np.random.Generator) -> None:
    for batch_index, start in enumerate(range(0, count, _BATCH_SIZE)):
        vectors = rng.standard_normal((min(_BATCH_SIZE, count - start), _DIMENSION), np.float32)
        np.save(file := io.BytesIO(), vectors)
        fields = {
            "model": _MODEL,
            "camera": str(batch_index % 3),
            "identity": f"person-{batch_index}",
        }
        client.post(
            "/vectors", params=_GALLERY_PARAMS, data=fields, files={"files": file.getvalue()}
        ).raise_for_status()


def _time_call_ms(call: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start_time)


def _time_calls_until_done(future: Future[Any], call: Callable[[], object]) -> list[float]:
    times = [_time_call_ms(call)]
    while not future.done():
        time.sleep(0.02)
        times.append(_time_call_ms(call))
    return times


def main(vectors: int = 1_000_000) -> None:
    report, rng = Report(), np.random.default_rng(0)
    with run_fresh_service("gog") as client, ThreadPoolExecutor() as pool:
        client.post("/models", json={"name": _MODEL, "dimension": _DIMENSION}).raise_for_status()
        client.post("/galleries", json={"name": "large", "model": _MODEL}).raise_for_status()
        _populate_gallery(client, vectors, rng)

        def add_vector() -> None:
            items = [{"vector": rng.standard_normal(_DIMENSION).tolist()}]
            _send_request(client, "POST", "/vectors", model=_MODEL, items=items)

        start_time = time.perf_counter()
        erasure = pool.submit(_send_request, client, "POST", "/erase", camera=["0"])
        write_latencies = _time_calls_until_done(erasure, add_vector)
        report.add("images erased", erasure.result()["count"])
        report.add("seconds, with the cleanup", time.perf_counter() - start_time)
        report.add("concurrent write, median ms", float(np.median(write_latencies)))
        report.add("concurrent write, maximum ms", max(write_latencies), max_value=2000)

        def measure_median_ms(call: Callable[[], object]) -> float:
            return float(np.median([_time_call_ms(call) for _ in range(21)]))

        ids = itertools.count(_BATCH_SIZE + 2)
        search = partial(client.get, "/match", params=_GALLERY_PARAMS | {"image": _BATCH_SIZE + 1})
        search().raise_for_status()
        report.add("a search without retention, median ms", measure_median_ms(search))
        _send_request(client, "PUT", "/retention", days=30)
        report.add("a search with retention, median ms", measure_median_ms(search))
        single_erasure_ms = measure_median_ms(
            lambda: _send_request(client, "DELETE", f"/gallery/{next(ids)}")
        )
        report.add("erasing one image, median ms", single_erasure_ms)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
