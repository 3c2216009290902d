"""Runs a training method through a public interface: a service job or `reid benchmark`."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
import psutil

from benchmarks.support.client import create_gallery, upload_samples
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample, Split
from tests.support.service import run_reid, run_service


def run_benchmark_command(directory: str, *arguments: object) -> Any:
    completed = run_reid("benchmark", *arguments, "--json", REID_DATA_DIR=directory)
    if completed.returncode:
        raise RuntimeError(completed.stderr)
    return json.loads(completed.stdout)


def _measure_memory_gb(service: psutil.Process) -> float:
    """Return the total RSS in GB of `service` and its children, including mapped files."""
    total = 0
    for process in (service, *service.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e9


def wait_for_result(
    client: httpx.Client, response: httpx.Response, on_poll: Callable[[], None]
) -> Any:
    job = response.raise_for_status().json()
    while job["status"] in ("queued", "running"):
        on_poll()
        job = client.get(f"/jobs/{job['id']}").json()
    if job["status"] != "succeeded":
        raise RuntimeError(job)
    return job["result"]


@dataclass
class MarketDeployment:
    """A service whose `gallery` holds Market-1501's training images, shuffled."""

    client: httpx.Client
    process: psutil.Process
    split: Split
    gallery: str
    initial_model: str
    samples: dict[int, Sample]
    memory_samples_gb: list[float] = field(default_factory=list)

    def wait_for_job(
        self, response: httpx.Response, on_poll: Callable[[], None]
    ) -> tuple[Any, float]:
        """Wait for a job, sampling memory after each `on_poll`. Return its result and seconds."""
        start_time = time.perf_counter() - response.elapsed.total_seconds()

        def poll_and_sample_memory() -> None:
            on_poll()
            self.memory_samples_gb.append(_measure_memory_gb(self.process))

        return wait_for_result(
            self.client, response, poll_and_sample_memory
        ), time.perf_counter() - start_time

    def train(self, on_poll: Callable[[], None], **request: object) -> tuple[Any, float]:
        body = request | {"gallery": self.gallery, "activate": "always", "holdout": 0}
        return self.wait_for_job(self.client.post("/train", json=body), on_poll)


@contextmanager
def run_market_deployment(
    root: Path, weights: Path | None, *, labelled: bool = False, split: Split | None = None
) -> Iterator[MarketDeployment]:
    split = split or Market1501().read_splits(root)[0]
    training = [
        split.train[index] for index in np.random.default_rng(0).permutation(len(split.train))
    ]
    with (
        TemporaryDirectory() as directory,
        run_service(REID_DATA_DIR=directory, REID_MODEL=weights or "gog") as service,
    ):
        gallery = create_gallery(service.client)
        items = upload_samples(
            service.client, "/gallery", training, gallery=gallery, labelled=labelled
        )
        model = service.client.get(f"/galleries/{gallery}").json()["model"]
        samples = dict(zip((item["id"] for item in items), training, strict=True))
        process = psutil.Process(service.process.pid)
        yield MarketDeployment(service.client, process, split, gallery, model, samples)
