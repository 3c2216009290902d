"""HTTP operations that the benchmarks share."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np

from models.arrays import Doubles, Integers
from models.datasets.records import Sample, Split
from models.evaluation.metrics import Scores, score_rankings
from models.evaluation.split_scoring import get_labels
from tests.support.service import run_service

_START_TIME = datetime(2015, 9, 15, 9, tzinfo=UTC)


@contextmanager
def run_fresh_service(model: str | Path, **variables: object) -> Iterator[httpx.Client]:
    with (
        TemporaryDirectory() as directory,
        run_service(REID_DATA_DIR=directory, REID_MODEL=model, **variables) as service,
    ):
        yield service.client


def create_gallery(client: httpx.Client, model: str | None = None) -> str:
    name = f"run-{time.monotonic_ns()}"
    client.post("/galleries", json={"name": name, "model": model}).raise_for_status()
    return name


def upload_samples(
    client: httpx.Client,
    path: str,
    samples: Sequence[Sample],
    *,
    gallery: str = "default",
    batch_size: int = 500,
    connections: int = 2,
    labelled: bool = False,
) -> list[dict[str, Any]]:
    """Post each sample's file, camera and time, without its name. Return the response items."""

    def post_batch(start: int) -> list[dict[str, Any]]:
        batch = samples[start : start + batch_size]
        fields = {"camera": [str(sample.camera) for sample in batch]}
        if batch[0].seconds is not None:
            times = (_START_TIME + timedelta(seconds=sample.seconds or 0) for sample in batch)
            fields["captured_at"] = [time.isoformat() for time in times]
        if labelled:
            fields["identity"] = [str(sample.identity) for sample in batch]
        response = client.post(
            path,
            params={"gallery": gallery},
            files=[("files", ("crop", sample.path.read_bytes())) for sample in batch],
            data=fields,
        )
        if response.status_code not in (200, 201):
            raise RuntimeError(response.text[:1000])
        items: list[dict[str, Any]] = response.json()["items"]
        return items

    with ThreadPoolExecutor(connections) as pool:
        batches = pool.map(post_batch, range(0, len(samples), batch_size))
        return [item for items in batches for item in items]


def measure_ingest_rate(client: httpx.Client, samples: Sequence[Sample], **options: Any) -> float:
    """Return the images per second from file to searchable, including client time."""
    gallery = create_gallery(client)
    start_time = time.perf_counter()
    items = upload_samples(client, "/gallery", samples, gallery=gallery, **options)
    response_body = client.get(
        "/match", params={"gallery": gallery, "image": items[0]["id"]}
    ).json()
    seconds = time.perf_counter() - start_time
    searchable_count: int = response_body["searched"] + 1
    if searchable_count != len({item["id"] for item in items}):
        raise RuntimeError("not every image is searchable")
    return searchable_count / seconds


def time_calls_ms[Item](call: Callable[[Item], object], items: Iterable[Item]) -> Doubles:
    times = []
    for item in items:
        start_time = time.perf_counter()
        call(item)
        times.append(time.perf_counter() - start_time)
    return np.array([1000 * seconds for seconds in times])


class UploadedSplit:
    """A split's test images in a new gallery, without their identities."""

    def __init__(
        self,
        client: httpx.Client,
        split: Split,
        model: str | None = None,
        gallery: str | None = None,
    ) -> None:
        self._client, self._split = client, split
        self.gallery = gallery or create_gallery(client, model)
        self.probes = [
            item["id"]
            for item in upload_samples(client, "/probes", split.probes, gallery=self.gallery)
        ]
        self._indices_by_id: dict[int, list[int]] = {}  # Identical files are stored once.
        for index, item in enumerate(
            upload_samples(client, "/gallery", split.gallery, gallery=self.gallery)
        ):
            self._indices_by_id.setdefault(item["id"], []).append(index)

    def get_ranking(self, probe: int, k: int, rerank: str = "none") -> Integers:
        query: dict[str, Any] = {
            "gallery": self.gallery,
            "probe": str(probe),
            "k": str(k),
            "rerank": rerank.split(","),
        }
        matches = self._client.get("/match", params=query).raise_for_status().json()["matches"]
        return np.array([index for match in matches for index in self._indices_by_id[match["id"]]])

    def compute_scores(self, k: int, rerank: str = "none") -> Scores:
        """Score the `GET /match` rankings. A true match ranked after `k` counts as a miss."""
        return score_rankings(
            (self.get_ranking(probe, k, rerank) for probe in self.probes),
            get_labels(self._split.probes),
            get_labels(self._split.gallery),
            drop_same_camera=self._split.drop_same_camera,
        )


def evaluate_service(client: httpx.Client, split: Split, *reranks: str, k: int) -> list[Scores]:
    uploaded_split = UploadedSplit(client, split)
    return [uploaded_split.compute_scores(k, rerank) for rerank in reranks]
