"""Simulated users that upload, search, relabel, erase and list, and verify every response.

Identities are added and erased at the same rate, so the gallery keeps its size.
"""

import itertools
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from app.images.crop import read_crop
from app.services.context import open_context
from benchmarks.faults.deployment import Deployment
from benchmarks.faults.retrying_client import RetryingClient
from benchmarks.faults.scores import TOLERANCE, ReferenceScorer, SyntheticImage
from benchmarks.faults.violations import (
    ERASED_IMAGE_RETURNED,
    IMAGE_LOST,
    WRONG_MODEL_SCORE,
    WRONG_RESPONSE,
    ViolationLog,
)
from tests.support.stores import build_settings
from tests.support.synthetic_cameras import CAMERAS

_MAX_K = 1000
_VIEWS = range(len(CAMERAS))


class Workload:
    """Attributes:
    live_images: the images whose upload was acknowledged and whose erasure was not requested.
    erased_ids: the ids whose erasure was acknowledged.
    """

    def __init__(
        self, deployment: Deployment, scorer: ReferenceScorer, identity_count: int, seed: int
    ) -> None:
        self.violation_log = ViolationLog()
        self.client = RetryingClient(deployment.client, self.violation_log)
        self.live_images: dict[int, SyntheticImage] = {}
        self.erased_ids: set[int] = set()
        self.checked_score_count, self.unchecked_search_count, self.models = 0, 0, set[str]()
        self._scorer, self._identity_count, self._seed = scorer, identity_count, seed
        self._person_ids = itertools.count(1000 * seed)
        # Each identity's name and image ids. An action removes its identity while it runs.
        self._identities: list[tuple[str, list[int]]] = []
        self._lock = threading.Lock()

    def upload_images(self, identity_count: int) -> None:
        images = [SyntheticImage(next(self._person_ids), 0) for _ in range(identity_count)]
        images = [image._replace(view=view) for image in images for view in _VIEWS]
        fields = {
            "identity": [f"person-{image.person}" for image in images],
            "camera": [image.camera for image in images],
            "external_id": [image.external_id for image in images],
        }
        files = [("files", image.file) for image in images]
        items = self.client.request_json("ingest", "POST /gallery", files=files, data=fields)[
            "items"
        ]
        with self._lock:
            for item, image in zip(items, images, strict=True):
                is_new_id = item["id"] not in self.live_images and item["id"] not in self.erased_ids
                self.violation_log.check_invariant(
                    is_new_id, WRONG_RESPONSE, f"the id {item['id']} was assigned twice"
                )
                self.live_images[item["id"]] = image
            for name, group in itertools.groupby(items, lambda item: item["identity"]):
                self._identities.append((name, [item["id"] for item in group]))

    def ingest_identity(self, rng: random.Random) -> None:
        if len(self._identities) < self._identity_count + 4:
            self.upload_images(rng.randint(1, 3))

    def _pop_identity(self, rng: random.Random) -> tuple[str, list[int]]:
        with self._lock:
            return self._identities.pop(rng.randrange(len(self._identities)))

    def check_image_intact(self, image_id: int, image: SyntheticImage) -> None:
        record = self.client("read", f"GET /gallery/{image_id}")
        is_intact = record.is_success and record.json()["external_id"] == image.external_id
        self.violation_log.check_invariant(is_intact, IMAGE_LOST, f"the record of image {image_id}")
        crop = self.client("read", f"GET /gallery/{image_id}/image")
        is_intact = crop.is_success and read_crop(crop.content).pixels.tobytes() == _decode_pixels(
            image
        )
        self.violation_log.check_invariant(is_intact, IMAGE_LOST, f"the crop of image {image_id}")

    def _check_image_erased(self, image_id: int) -> None:
        for path in (f"/gallery/{image_id}", f"/gallery/{image_id}/image"):
            self.violation_log.check_invariant(
                self.client("read", f"GET {path}").status_code == 404, ERASED_IMAGE_RETURNED, path
            )

    def erase_identity(self, rng: random.Random) -> None:
        """Erase an identity's images. Verify them first, or the erasure could hide a loss."""
        if len(self._identities) <= self._identity_count - 4:
            return
        name, image_ids = self._pop_identity(rng)
        for image_id in image_ids:
            self.check_image_intact(image_id, self.live_images[image_id])
        calls = {f"/gallery/{image_id}": [image_id] for image_id in image_ids}
        for path, erased_ids in (
            calls if rng.random() < 0.5 else {f"/identities/{name}": image_ids}
        ).items():
            with self._lock:
                for image_id in erased_ids:
                    del self.live_images[image_id]
            response = self.client("erasure", f"DELETE {path}")
            is_already_erased = response.status_code == 404 and response.extensions["is_retry"]
            self.violation_log.check_invariant(
                response.is_success or is_already_erased, IMAGE_LOST, f"{path}: {response.text}"
            )
            with self._lock:
                self.erased_ids.update(erased_ids)
        self._check_image_erased(rng.choice(image_ids))

    def relabel_image(self, rng: random.Random) -> None:
        name, image_ids = self._pop_identity(rng)
        for image_id in image_ids:
            record = self.client("read", f"GET /gallery/{image_id}").json()
            self.violation_log.check_invariant(
                record.get("identity") == name, IMAGE_LOST, f"the name of {image_id}"
            )
        name = f"person-{self.live_images[image_ids[0]].person}-{rng.getrandbits(32):x}"
        for image_id in image_ids:
            response = self.client("relabel", f"PATCH /gallery/{image_id}", json={"identity": name})
            self.violation_log.check_invariant(response.is_success, IMAGE_LOST, response.text)
        with self._lock:
            self._identities.append((name, image_ids))

    @contextmanager
    def _check_returned_ids(self, operation: str) -> Iterator[set[int]]:
        """Yield a set for a response's ids, which must have every live image and no erased one."""
        with self._lock:
            live_images, erased_ids = set(self.live_images), set(self.erased_ids)
        returned_ids = set[int]()
        yield returned_ids
        with self._lock:
            missing_ids = (live_images & self.live_images.keys()) - returned_ids
        self.violation_log.check_invariant(
            not missing_ids, IMAGE_LOST, f"{operation} lacked {sorted(missing_ids)}"
        )
        self.violation_log.check_invariant(
            not returned_ids & erased_ids,
            ERASED_IMAGE_RETURNED,
            f"{operation} had {sorted(returned_ids & erased_ids)}",
        )

    def check_scores(self, probe: SyntheticImage, result: dict[str, Any]) -> None:
        model, matches = result["model"], result["matches"]
        match_images = [SyntheticImage.from_external_id(match["external_id"]) for match in matches]
        if (expected_scores := self._scorer.compute_scores(model, probe, match_images)) is None:
            self.unchecked_search_count += 1
            return
        wrong_ids = [
            match["id"]
            for match, expected_score in zip(matches, expected_scores, strict=True)
            if abs(match["score"] - expected_score) > TOLERANCE
        ]
        self.violation_log.check_invariant(
            not wrong_ids, WRONG_MODEL_SCORE, f"{model} on the images {wrong_ids}"
        )
        self.checked_score_count += len(matches)
        self.models.add(model)

    def search_gallery(self, rng: random.Random) -> None:
        """Search the whole gallery with a stored or uploaded image, and verify the result."""
        with self._lock:
            image_id, probe = rng.choice(list(self.live_images.items()))
        with self._check_returned_ids("a search") as returned_ids:
            if rng.random() < 0.5:
                response = self.client(
                    "search", "GET /match", params={"k": _MAX_K, "image": image_id}
                )
                returned_ids.add(image_id)
            else:
                form = {"files": [("files", probe.file)], "data": {"camera": probe.camera}}
                response = self.client("search", "POST /match", params={"k": _MAX_K}, **form)
            if not response.is_success:
                self.violation_log.check_invariant(
                    image_id not in self.live_images, IMAGE_LOST, response.text
                )
                returned_ids.update(self.live_images.copy())
                return
            returned_ids.update(match["id"] for match in response.json()["matches"])
        self.check_scores(probe, response.json())

    def list_images(self, rng: random.Random) -> None:
        with self._check_returned_ids("the list") as returned_ids:
            returned_ids.update(item["id"] for item in self.client.list_all_items("/gallery"))
        path = rng.choice(["/identities", "/cameras", "/galleries", "/jobs", "/models", "/metrics"])
        response = self.client("list", f"GET {path}")
        self.violation_log.check_invariant(
            response.is_success, WRONG_RESPONSE, f"{path}: {response.text}"
        )

    def check_all_invariants(self) -> None:
        """Verify the whole store, including that it has no unacknowledged image. Call when idle."""
        rng = random.Random(self._seed)
        for image_id, image in self.live_images.items():
            self.check_image_intact(image_id, image)
        for image_id in rng.sample(sorted(self.erased_ids), min(len(self.erased_ids), 200)):
            self._check_image_erased(image_id)
        listed_ids = {item["id"] for item in self.client.list_all_items("/gallery")}
        unacknowledged_ids = listed_ids - self.live_images.keys() - self.erased_ids
        self.violation_log.check_invariant(
            not unacknowledged_ids,
            WRONG_RESPONSE,
            f"{sorted(unacknowledged_ids)} were stored unacknowledged",
        )
        self.list_images(rng)
        self.search_gallery(rng)

    @contextmanager
    def run_in_background(self, mean_interval: float) -> Iterator[None]:
        """Run the users in threads, with `mean_interval` seconds between actions on average."""
        stop_event = threading.Event()

        def repeat_action(action: Callable[[random.Random], None], interval_factor: float) -> None:
            rng = random.Random(f"{self._seed} {action.__name__}")
            while not stop_event.wait(rng.uniform(0, 2 * mean_interval * interval_factor)):
                action(rng)

        interval_factors = {
            self.ingest_identity: 1,
            self.erase_identity: 1,
            self.search_gallery: 1,
            self.relabel_image: 3,
            self.list_images: 3,
        }
        with ThreadPoolExecutor(len(interval_factors)) as pool:
            futures = [
                pool.submit(repeat_action, action, interval_factor)
                for action, interval_factor in interval_factors.items()
            ]
            try:
                yield
            finally:
                stop_event.set()
        for future in futures:
            future.result()


def _decode_pixels(image: SyntheticImage) -> bytes:
    return read_crop(image.file).pixels.tobytes()


@contextmanager
def open_workload(deployment: Deployment, *, identity_count: int, seed: int) -> Iterator[Workload]:
    """Yield a workload on the default gallery, populated with `identity_count` identities."""
    with open_context(build_settings(deployment.variables)) as context:
        workload = Workload(deployment, ReferenceScorer(context), identity_count, seed)
        workload.upload_images(identity_count)
        yield workload
