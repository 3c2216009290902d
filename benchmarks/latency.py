"""Measures request latency on Market-1501's gallery, and warm startup time."""

import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import typer

from benchmarks.support import torchreid_baseline
from benchmarks.support.client import time_calls_ms, upload_samples
from benchmarks.support.report import Report
from models.datasets.market1501 import Market1501
from models.datasets.records import Split
from tests.support.service import run_service

_ROUNDS, _CALLS = 10, 50


def _send_get(connection: HTTPConnection, template: str, ids: list[int], index: int) -> None:
    connection.request("GET", template.format(ids[index]))
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise RuntimeError(body)


def _build_calls(
    client: httpx.Client, split: Split, torchreid: torchreid_baseline.TorchreidExtractor
) -> dict[str, Callable[[int], object]]:
    probe_samples = split.probes[: _ROUNDS * _CALLS]
    upload_samples(client, "/gallery", split.gallery)
    ids = [item["id"] for item in upload_samples(client, "/probes", probe_samples)]
    probes, gallery = (
        np.array(
            [item["vector"] for item in upload_samples(client, "/embed", samples)], dtype=np.float32
        )
        for samples in (probe_samples, split.gallery)
    )
    get = partial(_send_get, HTTPConnection(client.base_url.host, client.base_url.port))
    match = "/match?probe={}"
    return {
        "GET /match": partial(get, match, ids),
        "GET /match, rerank=manifold": partial(get, match + "&rerank=manifold", ids),
        "GET /match, rerank=k-reciprocal": partial(get, match + "&rerank=k-reciprocal", ids),
        "GET /match, exclude_camera": partial(get, match + "&exclude_camera=1", ids),
        "GET /match, k=1000": partial(get, match + "&k=1000", ids),
        "GET /probes/ID/image": partial(get, "/probes/{}/image", ids),
        "GET /gallery, 100 items": partial(get, "/gallery", ids),
        "GET /cameras": partial(get, "/cameras", ids),
        "POST /match": lambda index: client.post(
            "/match", files={"files": probe_samples[index].path.read_bytes()}
        ).raise_for_status(),
        "torchreid in-process, from a vector": lambda index: torchreid_baseline.find_nearest(
            probes[index], gallery, 10
        ),
        "torchreid in-process, from a file": lambda index: torchreid_baseline.find_nearest(
            torchreid.extract_features([probe_samples[index]])[0], gallery, 10
        ),
    }


def main(market: Path, weights: Path, architecture: str = "osnet_x0_25") -> None:
    report, [split] = Report(), Market1501().read_splits(market)
    with TemporaryDirectory() as directory:
        checkpoint = torchreid_baseline.save_checkpoint(
            architecture, weights, Path(directory, "weights.pth")
        )
        start_service = partial(run_service, REID_DATA_DIR=directory, REID_MODEL=weights)
        with start_service() as service:
            calls = _build_calls(
                service.client,
                split,
                torchreid_baseline.TorchreidExtractor(architecture, checkpoint),
            )
            times: dict[str, list[float]] = {name: [] for name in calls}
            for round_index in range(_ROUNDS):
                for name, call in calls.items():
                    times[name] += list(
                        time_calls_ms(call, range(round_index, _ROUNDS * _CALLS, _ROUNDS))
                    )
        startup_times = []
        for _ in range(5):
            start_time = time.perf_counter()
            with start_service():
                startup_times.append(time.perf_counter() - start_time)

    medians = {name: float(np.median(latencies)) for name, latencies in times.items()}
    for name, latencies in times.items():
        report.add(
            f"{name}: median ms", medians[name], max_value=5 if name == "GET /match" else None
        )
        report.add(f"{name}: p99 ms", float(np.percentile(latencies, 99)))
    manifold_overhead = medians["GET /match, rerank=manifold"] - medians["GET /match"]
    report.add("manifold overhead, ms", manifold_overhead, max_value=5)
    report.add("warm start to /ready: median s", float(np.median(startup_times)), max_value=3)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
