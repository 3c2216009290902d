"""A gallery of realistic vectors in a running service, with its exact nearest neighbours."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode

import httpx
import numpy as np

from benchmarks.support.client import time_calls_ms
from benchmarks.support.synthetic_vectors import DIMENSION, LabelledVectors
from models.arrays import Doubles, Floats, Integers, Mask
from reid_client import Client, Fields

K = 10
MODEL = GALLERY = "realistic"
_FIRST_CAPTURE = datetime(2030, 1, 1, tzinfo=UTC)
_BATCH_SIZE = 50_000


def get_capture_time(row: int) -> datetime:
    return _FIRST_CAPTURE + timedelta(seconds=row)


def find_exact_nearest(probes: Floats, vectors: Floats, filter_mask: Mask) -> Integers:
    """Return the rows of each probe's `K` nearest vectors within `filter_mask`, in float32."""
    candidate_rows, rows, cosines = np.flatnonzero(filter_mask), [], []
    for offset in range(0, len(candidate_rows), _BATCH_SIZE):
        batch_rows = candidate_rows[offset : offset + _BATCH_SIZE]
        products = probes @ vectors[batch_rows].T
        top_indices = np.argpartition(products, -min(K, len(batch_rows)))[:, -K:]
        rows.append(batch_rows[top_indices])
        cosines.append(np.take_along_axis(products, top_indices, 1))
    return np.take_along_axis(np.hstack(rows), np.argsort(-np.hstack(cosines))[:, :K], 1)


def compute_recall(retrieved_ids: Iterable[Sequence[int]], ground_truth: Integers) -> float:
    recalls = [
        np.isin(expected, actual).mean()
        for actual, expected in zip(retrieved_ids, ground_truth, strict=True)
    ]
    return float(np.mean(recalls))


@dataclass(frozen=True)
class MatchClient:
    """A `GET /match` client on `http.client`: httpx's overhead equals a search's latency."""

    host: str
    port: int | None
    probe_ids: list[int]

    @contextmanager
    def __call__(self, **options: Any) -> Iterator[Callable[[int], list[int]]]:
        """Connect, and yield a function from a probe index to the retrieved ids."""
        query = urlencode({"gallery": GALLERY, "k": K, **options}, doseq=True)

        def search_probe(probe: int) -> list[int]:
            connection.request("GET", f"/match?{query}&probe={self.probe_ids[probe]}")
            response = connection.getresponse()
            body = response.read()
            if response.status != 200:
                raise RuntimeError(body)
            return [item["id"] for item in json.loads(body)["matches"]]

        with closing(HTTPConnection(self.host, self.port)) as connection:
            yield search_probe


class SyntheticGallery:
    """A served gallery. Row i of `vectors`, `ids` and `live` is the i-th uploaded image."""

    def __init__(self, url: httpx.URL, probes: Floats, capacity: int) -> None:
        self.url, self.count = url, 0
        self.vectors = np.zeros((capacity, DIMENSION), dtype=np.float32)
        self.ids, self.cameras = np.zeros((2, capacity), dtype=np.int64)
        self.live = np.zeros(capacity, dtype=np.bool_)
        with self.open_client() as client:
            client.add_model(MODEL, dimension=DIMENSION)
            client.create_gallery(model=MODEL)
        self.set_probes(probes)

    def set_probes(self, probes: Floats) -> None:
        with self.open_client() as client:
            response = client.add_vectors(probes, model=MODEL, to="probes")
        self.probes, self.probe_ids = probes, [item.id for item in response.items]

    def open_client(self) -> Client:
        return Client(str(self.url), gallery=GALLERY)

    def upload_batches(self, batches: Iterable[LabelledVectors]) -> float:
        """Upload `batches`. Return the total request time in seconds."""
        seconds = 0.0
        with self.open_client() as client:
            for batch in batches:
                rows = range(self.count, self.count + len(batch.vectors))
                labels = [
                    Fields(
                        identity=f"p{identity}",
                        camera=f"c{camera}",
                        captured_at=get_capture_time(row),
                    )
                    | Fields(external_id=f"image-{row}")
                    for row, identity, camera in zip(
                        rows, batch.identities, batch.cameras, strict=True
                    )
                ]
                start_time = time.perf_counter()
                response = client.add_vectors(batch.vectors, labels, model=MODEL)
                seconds += time.perf_counter() - start_time
                self.ids[rows] = [item.id for item in response.items]
                self.vectors[rows], self.cameras[rows] = batch.vectors, batch.cameras
                self.live[rows], self.count = True, rows.stop
        return seconds

    @property
    def match_client(self) -> MatchClient:
        return MatchClient(self.url.host, self.url.port, self.probe_ids)

    def search(self, probes: Iterable[int], **options: Any) -> tuple[list[list[int]], Doubles]:
        """Return the ids that `GET /match` retrieves for each probe, and the latencies in ms."""
        retrieved_ids: list[list[int]] = []
        with self.match_client(**options) as search_probe:
            return retrieved_ids, time_calls_ms(
                lambda probe: retrieved_ids.append(search_probe(probe)), probes
            )

    def compute_ground_truth(self, filter_mask: Mask | bool = True) -> Integers:
        return self.ids[find_exact_nearest(self.probes, self.vectors, self.live & filter_mask)]
