"""`GET /match` on a large gallery: latency against faiss flat, recall, memory and restart time."""

import json
import shutil
import sys
import time
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import faiss
import numpy as np
import psutil
import typer

from benchmarks.support.client import time_calls_ms
from benchmarks.support.report import Report
from benchmarks.support.synthetic_gallery import (
    K,
    SyntheticGallery,
    compute_recall,
    get_capture_time,
)
from benchmarks.support.synthetic_vectors import (
    CAMERAS,
    DIMENSION,
    DatasetOption,
    VectorGenerator,
    WeightsOption,
    measure_statistics,
)
from models.arrays import Mask
from tests.support.processes import read_memory_bytes
from tests.support.service import Service, run_service

_ROUNDS, _FLAT_CALLS = 10, 5
_NEW_CAMERAS = range(len(CAMERAS), 2 * len(CAMERAS))
_FULL_SIZE = 1_000_000


class _Metrics:
    def __init__(self) -> None:
        self.report, self.values = Report(), dict[str, Any]()

    def add(
        self,
        name: str,
        value: float,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        self.values[name] = round(float(value), 4)
        self.report.add(name, value, min_value=min_value, max_value=max_value)

    def measure_searches(
        self, name: str, gallery: SyntheticGallery, filter_mask: Mask | bool = True, **options: Any
    ) -> None:
        retrieved_ids, times = gallery.search(range(len(gallery.probes)), **options)
        self.add(
            f"recall_{name}",
            compute_recall(retrieved_ids, gallery.compute_ground_truth(filter_mask)),
            min_value=0.99,
        )
        self.add(f"median_ms_{name}", float(np.median(times)))

    def measure_memory(self, name: str, service: Service, max_value: float | None = 2000) -> None:
        self.add(name, read_memory_bytes(service.process.pid) / 1e6, max_value=max_value)


def wait_until_idle(service: Service) -> None:
    """Wait until the gateway's CPU usage is at most 10%, or for 120 seconds."""
    process, deadline = psutil.Process(service.process.pid), time.monotonic() + 120
    while process.cpu_percent(1.5) > 10 and time.monotonic() < deadline:
        pass


def _compare_with_flat(metrics: _Metrics, gallery: SyntheticGallery) -> None:
    """Time the service and faiss flat in alternating rounds, so that noise affects both."""
    flat = faiss.IndexFlatIP(DIMENSION)
    flat.add(gallery.vectors[: gallery.count])
    retrieved_ids, service_times, flat_times = [], [], []
    for probe_indices in np.array_split(np.arange(len(gallery.probes)), _ROUNDS):
        batch_ids, times = gallery.search(probe_indices.tolist())
        retrieved_ids += batch_ids
        service_times += list(times)
        queries = gallery.probes[probe_indices[:_FLAT_CALLS], None]
        flat_times += list(time_calls_ms(lambda probe: flat.search(probe, K), queries))
    min_value = 15 if gallery.count >= _FULL_SIZE else None
    metrics.add(
        "speedup", float(np.median(flat_times) / np.median(service_times)), min_value=min_value
    )
    metrics.add(
        "recall", compute_recall(retrieved_ids, gallery.compute_ground_truth()), min_value=0.99
    )
    metrics.add("median_ms", float(np.median(service_times)))
    metrics.add("p99_ms", float(np.percentile(service_times, 99)))
    metrics.add("faiss_flat_median_ms", float(np.median(flat_times)))


def _measure_filters(metrics: _Metrics, gallery: SyntheticGallery) -> None:
    selected_cameras = CAMERAS[::2]
    cameras = [f"c{camera}" for camera in selected_cameras]
    metrics.measure_searches(
        "filter_50%", gallery, np.isin(gallery.cameras, selected_cameras), camera=cameras
    )
    rows, first_row = np.arange(len(gallery.live)), gallery.count // 2
    for percent in (1, 0.01):
        last_row = first_row + max(1, round(gallery.count * percent / 100)) - 1
        times = {
            "since": get_capture_time(first_row).isoformat(),
            "until": get_capture_time(last_row).isoformat(),
        }
        metrics.measure_searches(
            f"filter_{percent}%", gallery, (rows >= first_row) & (rows <= last_row), **times
        )


def _measure_with_tracks(metrics: _Metrics, gallery: SyntheticGallery) -> None:
    """Measure search after adding one track, which makes every search fetch extra candidates."""
    with gallery.open_client() as client:
        client.request("PATCH", f"/gallery/{gallery.ids[0]}", {}, json={"track": "1"})
    metrics.measure_searches("with_tracks", gallery)


def _measure_after_erasure(metrics: _Metrics, gallery: SyntheticGallery) -> None:
    """Erase a third of the cameras, which cover all identities and rows, and measure search."""
    erased_cameras, start_time = CAMERAS[::3], time.perf_counter()
    with gallery.open_client() as client:
        client.request(
            "POST", "/erase", {}, json={"camera": [f"c{camera}" for camera in erased_cameras]}
        )
    metrics.add("erase_a_third_s", time.perf_counter() - start_time)
    gallery.live[np.isin(gallery.cameras, erased_cameras)] = False
    metrics.measure_searches("after_deletion", gallery)


def _measure_after_doubling(
    metrics: _Metrics, gallery: SyntheticGallery, generator: VectorGenerator
) -> None:
    """Double the gallery and measure search without waiting for background indexing."""
    gallery.upload_batches(generator.generate_batches(int(gallery.live.sum()), _NEW_CAMERAS))
    metrics.measure_searches("after_doubling", gallery)
    gallery.set_probes(generator.sample_vectors(len(gallery.probes), _NEW_CAMERAS).vectors)
    metrics.measure_searches("after_doubling_new_probes", gallery)


def _run_benchmark(
    metrics: _Metrics, generator: VectorGenerator, size: int, probes: int, directory: Path
) -> None:
    start_service = partial(run_service, REID_DATA_DIR=directory, REID_MODEL="gog")

    def time_first_search(
        name: str, service: Service, start_time: float, max_value: float | None = None
    ) -> None:
        gallery.url = service.client.base_url
        gallery.search([0])
        metrics.add(name, time.perf_counter() - start_time, max_value=max_value)

    with start_service() as service:
        gallery = SyntheticGallery(
            service.client.base_url, generator.sample_vectors(probes).vectors, 2 * size
        )
        metrics.add("ingest_s", gallery.upload_batches(generator.generate_batches(size)))
        time_first_search("first_search_after_ingest_s", service, time.perf_counter())
        wait_until_idle(service)
        _compare_with_flat(metrics, gallery)
        _measure_filters(metrics, gallery)
        _measure_with_tracks(metrics, gallery)
        metrics.measure_memory("peak_memory_mb", service)
        metrics.add(
            "snapshot_mb", sum(path.stat().st_size for path in directory.glob("indexes/*")) / 1e6
        )
    shutil.rmtree(directory / "indexes", ignore_errors=True)
    start_time = time.perf_counter()
    with start_service() as service:
        time_first_search("start_without_snapshot_s", service, start_time)
        wait_until_idle(service)
        metrics.measure_memory("peak_memory_mb_building", service)
        service.process.kill()
    start_time = time.perf_counter()
    with start_service() as service:
        time_first_search("restart_s", service, start_time, max_value=10)
        metrics.measure_searches("after_restart", gallery)
        _measure_after_erasure(metrics, gallery)
        _measure_after_doubling(metrics, gallery, generator)
        wait_until_idle(service)
        metrics.measure_memory("peak_memory_mb_after_doubling", service)


def main(
    size: Annotated[int, typer.Option(min=1000, help="Images in the gallery.")] = _FULL_SIZE,
    probes: Annotated[int, typer.Option(min=_ROUNDS, max=10_000)] = 500,
    dataset: DatasetOption = None,
    weights: WeightsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON to stdout.")] = False,
) -> None:
    """Restart time is measured after SIGKILL, with a warm page cache, up to the first response."""
    metrics, statistics = _Metrics(), measure_statistics(dataset, weights)
    with (
        redirect_stdout(sys.stderr) if as_json else nullcontext(),
        TemporaryDirectory() as directory,
    ):
        print(f"{size} vectors with the statistics of {statistics.source}.")
        _run_benchmark(metrics, VectorGenerator(statistics, size), size, probes, Path(directory))
    if as_json:
        print(json.dumps({"size": size, "vectors": statistics.source, **metrics.values}))
    metrics.report.finish()


if __name__ == "__main__":
    typer.run(main)
