"""Computes a search's expected scores from the uploaded files and the model's files."""

import threading
from functools import lru_cache
from typing import NamedTuple, Self

from app.errors import NotFoundError
from app.images.crop import read_crop
from app.registry.embedder import Method
from app.registry.pipeline import Pipeline
from app.schemas.values import DEFAULT_GALLERY
from app.services.context import Context
from models.arrays import Floats
from models.errors import ModelError
from tests.support.synthetic_cameras import CAMERAS, draw_camera_jpeg

# The index stores float16. Scores from another model differ by 0.1 or more.
TOLERANCE = 0.005


class SyntheticImage(NamedTuple):
    """A synthetic image that can be regenerated from its `external_id`."""

    person: int
    view: int

    @classmethod
    def from_external_id(cls, external_id: str) -> Self:
        return cls(*map(int, external_id.split("-")))

    @property
    def external_id(self) -> str:
        return f"{self.person}-{self.view}"

    @property
    def camera(self) -> str:
        return str(CAMERAS[self.view])

    @property
    def file(self) -> bytes:
        return bytes(draw_camera_jpeg(self.person, self.view))


class ReferenceScorer:
    """Computes scores without any stored vector or crop, so that it detects their corruption."""

    def __init__(self, context: Context) -> None:
        self._registry, self._gallery = context.registry, context.get_gallery(DEFAULT_GALLERY)
        self._lock = threading.Lock()
        self._get_pipeline = lru_cache(4)(self._open_pipeline)
        self._get_output = lru_cache(2000)(self._extract_features)
        self._get_vector = lru_cache(5000)(self._embed_image)

    def _open_pipeline(self, model: str) -> Pipeline:
        return self._registry.build_pipeline(self._registry.get_model(model))

    @staticmethod
    def _extract_features(method: Method, image: SyntheticImage) -> Floats:
        extractor, run_extractor = method
        output: Floats = run_extractor(extractor.prepare(read_crop(image.file).pixels)[None])[0]
        return output

    def _embed_image(self, model: str, image: SyntheticImage) -> Floats:
        pipeline = self._get_pipeline(model)
        outputs = {method: self._get_output(method, image) for method in pipeline.methods}
        vector: Floats = pipeline.compute_vectors([outputs], [image.camera], self._gallery)[0]
        return vector

    def compute_scores(
        self, model: str, probe: SyntheticImage, matches: list[SyntheticImage]
    ) -> list[float] | None:
        """Return the score of each match, or None if `model` was deleted after the search."""
        with self._lock:
            try:
                return [
                    float(self._get_vector(model, probe) @ self._get_vector(model, match))
                    for match in matches
                ]
            except NotFoundError, ModelError, FileNotFoundError:
                return None
