"""A service on a populated store, and factories for the resources that timed calls require."""

import io
import random
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import httpx
from PIL import Image

from app.database.galleries import find_gallery, update_gallery
from app.database.review import suggested_images, suggestions
from app.services.jobs.sample_sheets import store_samples
from models.figures import draw_figure
from tests.support.stores import open_database

OTHER_MODEL = "whos"
SMALL_BATCH_SIZE = 8

Files = list[tuple[str, tuple[str, bytes]]]


def generate_name() -> str:
    return f"new-{uuid.uuid4().hex[:12]}"


def render_jpeg(person: int, camera: int = 0) -> bytes:
    Image.fromarray(draw_figure(person, camera)).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


class Deployment:
    """A running service whose initial images have the ids from 1 to `size`."""

    def __init__(
        self, client: httpx.Client, variables: dict[str, str], size: int, scratch_directory: Path
    ) -> None:
        self.client, self.variables, self.size, self.scratch_directory = (
            client,
            variables,
            size,
            scratch_directory,
        )
        self._rng, self._jpeg_files = (
            random.Random(0),
            [render_jpeg(person) for person in range(64)],
        )
        self.model: str = self.call("GET", "/galleries/default")["model"]
        self.call("GET", f"/models/{OTHER_MODEL}")
        with open_database(variables) as database, database.write() as connection:
            self._gallery = find_gallery(connection, "default")
            update_gallery(connection, self._gallery, previous_model=OTHER_MODEL)

    def call(self, method: str, path: str, **options: Any) -> Any:
        response = self.client.request(method, path, **options)
        if response.status_code not in (200, 201, 202, 204):
            raise RuntimeError(f"{method} {path}: {response.text[:1000]}")
        is_json = response.headers.get("content-type") == "application/json" and response.content
        return response.json() if is_json else None

    def sample_image_id(self) -> int:
        return self._rng.randint(1, self.size)

    def sample_label(self, name: str) -> str:
        """Return the value of label `name` of a random image that has it."""
        while not (label := self.call("GET", f"/gallery/{self.sample_image_id()}")[name]):
            pass
        return str(label)

    def sample_files(self, image_count: int = 1) -> Files:
        return [
            ("files", ("crop.jpg", self._rng.choice(self._jpeg_files))) for _ in range(image_count)
        ]

    def build_upload(self, image_count: int = 1, **labels: str) -> dict[str, Any]:
        keys = {"external_id": [generate_name() for _ in range(image_count)]}
        return {"files": self.sample_files(image_count), "data": keys | labels}

    def add_images(
        self, image_count: int = 1, /, to: str = "/gallery", gallery: str = "default", **labels: str
    ) -> list[int]:
        added = self.call(
            "POST", to, params={"gallery": gallery}, **self.build_upload(image_count, **labels)
        )
        return [item["id"] for item in added["items"]]

    def create_label(self, label: str) -> str:
        """Add images with a new value for `label`, such as "camera". Return that value."""
        name = generate_name()
        self.add_images(SMALL_BATCH_SIZE, **{label: name})
        return name

    def create_gallery(self, images: int = 0) -> str:
        name: str = self.call("POST", "/galleries", json={"name": generate_name()})["name"]
        if images:
            self.add_images(images, gallery=name)
        return name

    def create_external_model(self) -> str:
        return str(
            self.call("POST", "/models", json={"name": generate_name(), "dimension": 8})["name"]
        )

    @cached_property
    def probe(self) -> int:
        return self.add_images(to="/probes")[0]

    @cached_property
    def vectors(self) -> list[list[float]]:
        return [
            item["vector"]
            for item in self.call("POST", "/embed", files=self.sample_files(100))["items"]
        ]

    def create_hold(self) -> int:
        self.call("POST", "/holds", json={"image": (image := self.sample_image_id())})
        return image

    def create_review_answer(self) -> dict[str, Any]:
        first, second = self.add_images(2)
        return {"first": first, "second": second, "answer": "same"}

    def create_suggestion(self) -> int:
        ids, row = self.add_images(SMALL_BATCH_SIZE), {"gallery_id": self._gallery.id, "score": 0.9}
        with open_database(self.variables) as database, database.write() as connection:
            suggestion_id: int = connection.scalar(
                suggestions.insert().returning(suggestions.c.id), row
            )
            members = [{"suggestion_id": suggestion_id, "image_id": image_id} for image_id in ids]
            connection.execute(suggested_images.insert(), members)
        return suggestion_id

    def create_queued_job(self) -> int:
        """Queue a no-op job and return its id. It stays queued because no worker runs."""
        query = {"gallery": self._empty_gallery}
        return int(self.call("POST", f"/models/{self.model}/activate", params=query)["id"])

    @cached_property
    def _empty_gallery(self) -> str:
        return self.create_gallery()

    def create_cancelled_job(self) -> int:
        return int(self.call("POST", f"/jobs/{self.create_queued_job()}/cancel")["id"])

    @cached_property
    def job_with_samples(self) -> int:
        job, image = self.create_cancelled_job(), Image.fromarray(draw_figure(0, 0))
        source, target = (
            {self.sample_image_id(): image for _ in range(SMALL_BATCH_SIZE)} for _ in range(2)
        )
        with open_database(self.variables) as database, database.write() as connection:
            store_samples(connection, job, 1, source, target)
        return job

    def _list_items(self, path: str, **query: Any) -> list[Any]:
        return list(self.call("GET", path, params={"limit": 1000, **query})["items"])

    def cancel_jobs(self) -> None:
        while jobs := self._list_items("/jobs", status="queued"):
            for job in jobs:
                self.call("POST", f"/jobs/{job['id']}/cancel")

    def reset(self) -> None:
        """Delete the resources that the timed calls created, to restore the store's size."""
        self.cancel_jobs()
        for hold in self._list_items("/holds"):
            self.call("DELETE", "/holds", params={"image": hold["image"]})
        for path in ("/gallery", "/probes"):
            while added := self._list_items(path, cursor=self.size):
                self.call("POST", "/erase", json={"ids": [item["id"] for item in added]})
        for gallery in self._list_items("/galleries")[1:]:
            self.call("DELETE", f"/galleries/{gallery['name']}")
        for name in ("probe", "job_with_samples", "_empty_gallery"):
            vars(self).pop(name, None)

    @contextmanager
    def run_background_ingest(self, rate: float) -> Iterator[None]:
        """Upload `rate` crops per second in a background thread while the context is open."""
        stop_event, start_time = threading.Event(), time.monotonic()

        def upload_periodically() -> None:
            for sent_count in count(0, SMALL_BATCH_SIZE):
                if stop_event.wait(start_time + sent_count / rate - time.monotonic()):
                    return
                now = datetime.now(UTC).isoformat()
                self.add_images(
                    SMALL_BATCH_SIZE, camera="live", track=generate_name(), captured_at=now
                )

        with ThreadPoolExecutor(1) as pool:
            uploads = pool.submit(upload_periodically)
            try:
                yield
            finally:
                stop_event.set()
            uploads.result()
