"""Existing ids, names and files, which replace those that the fuzzer generates."""

import random
from typing import Any

import httpx
import numpy as np

from app.schemas.values import DEFAULT_GALLERY
from tests.app.images.samples import ENCODER_OPTIONS, encode_sample
from tests.support.api_calls import assert_status, draw_person_jpeg, post_files
from tests.support.synthetic_cameras import CAMERAS, draw_camera_jpeg

_VIEWS = [(person, view) for person in range(8) for view in range(len(CAMERAS))]
_FILES = [
    *map(encode_sample, ENCODER_OPTIONS),
    draw_person_jpeg(1),
    draw_person_jpeg(2),
    draw_person_jpeg(3)[:900],
]
_PATHS_BY_NAME = ("/identities", "/cameras", "/models", "/galleries")
_PATHS_BY_ID = ("/gallery", "/probes", "/jobs", "/suggestions", "/review/answers")
# The collection path of the resource that each parameter or field references.
_FIELD_PATHS = {
    **dict.fromkeys(("image", "images", "ids", "first", "second", "without"), "/gallery"),
    **dict.fromkeys(("camera", "exclude_camera"), "/cameras"),
    **dict.fromkeys(("model", "extractors"), "/models"),
    "probe": "/probes",
    "identity": "/identities",
    "job": "/jobs",
    "source": "/galleries",
}
_ROUTE_RESOURCE_FIELDS = ("id", "name", "sources", "into")


class ResourcePool:
    def __init__(self, client: httpx.Client, rng: random.Random) -> None:
        self._client, self._rng = client, rng
        self.refresh_resources()

    def refresh_resources(self) -> None:
        """Recreate erased resources, and reload the current ids and names."""
        client = self._client
        client.put("/retention", json={"days": None, "probe_days": None})
        client.post("/galleries", json={"name": "other"})
        labels = {
            "identity": [f"person-{person}" for person, _ in _VIEWS],
            "camera": [CAMERAS[view] for _, view in _VIEWS],
            "captured_at": [f"2030-01-01T10:{minute:02}:00Z" for minute in range(len(_VIEWS))],
        }
        post_files(
            client, "/gallery", *(draw_camera_jpeg(*view_key) for view_key in _VIEWS), **labels
        )
        post_files(client, "/gallery", draw_person_jpeg(4), draw_person_jpeg(5))
        post_files(client, "/probes", draw_person_jpeg(0), draw_person_jpeg(1))
        keys = dict.fromkeys(_PATHS_BY_NAME, "name") | dict.fromkeys(_PATHS_BY_ID, "id")
        self._values = {
            path: [item[key] for item in assert_status(client.get(path))["items"]]
            for path, key in keys.items()
        }
        self._model = assert_status(client.get(f"/galleries/{DEFAULT_GALLERY}"))["model"]
        self.dimension = assert_status(client.get(f"/models/{self._model}"))["dimension"]

    def sample_labelled_image(self) -> dict[str, Any]:
        items = assert_status(self._client.get("/gallery"))["items"]
        image: dict[str, Any] = self._rng.choice(
            [item for item in items if item["identity"]] or items
        )
        return image

    def create_hold(self) -> int:
        image_id: int = self.sample_labelled_image()["id"]
        self._client.post("/holds", json={"image": image_id})
        return image_id

    def sample_files(self) -> list[bytes]:
        return self._rng.choices(_FILES, k=self._rng.choice([1, 1, 2, 2, 3]))

    def sample_vector(self) -> list[float]:
        seed = self._rng.getrandbits(32)
        return list(np.random.default_rng(seed).normal(size=self.dimension).tolist())

    def substitute_value(self, route: str, name: str, generated_value: Any) -> Any:
        """Return an existing value shaped like `generated_value`, if `name` names a resource."""
        if name == "gallery":
            return self._rng.choice([DEFAULT_GALLERY] * 9 + ["other"])
        if name == "model" and self._rng.random() < 0.7:
            return self._model
        if name == "vector":
            return self.sample_vector()
        route_path = next(
            (path for path in self._values if f"{route}/".startswith(f"{path}/")), None
        )
        if not (
            existing_values := self._values.get(
                str(route_path if name in _ROUTE_RESOURCE_FIELDS else _FIELD_PATHS.get(name))
            )
        ):
            return generated_value
        if isinstance(generated_value, list):
            return self._rng.choices(existing_values, k=self._rng.randint(1, 2))
        return self._rng.choice(existing_values)
