"""Generates vectors with the statistics of real embeddings, on which recall is representative.

A vector is the mean plus identity, camera and image terms. The identity term is sampled from the
between-identity covariance of real features, and the other two from the within-identity one.
"""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from benchmarks.support.client import run_fresh_service
from models.arrays import Doubles, Floats, Integers, l2_normalize
from models.datasets.viper import Viper
from models.figures import draw_figure

DIMENSION = 512
IMAGES_PER_IDENTITY = 20
CAMERAS = range(12)
_SYNTHETIC_IDENTITIES = 632
_FILES_PER_REQUEST = 200

DatasetOption = Annotated[
    Path | None, typer.Option(help="VIPeR's directory. By default VIPeR/ in REID_TEST_DATA.")
]
WeightsOption = Annotated[
    Path | None, typer.Option(help="OSNet's weights. By default from weights/ in REID_TEST_DATA.")
]


@dataclass(frozen=True)
class Statistics:
    """A mean, and the square roots of two covariances. `source` names the model and data."""

    source: str
    mean: Floats
    between_root: Floats
    within_root: Floats
    camera_offset: float

    @classmethod
    def from_pairs(cls, source: str, view_a: Floats, view_b: Floats) -> Statistics:
        """Estimate from two cameras' features, where row i of each array is identity i."""
        within_covariance = np.cov(view_a - view_b, rowvar=False) / 2
        between_covariance = np.cov((view_a + view_b) / 2, rowvar=False) - within_covariance / 2
        offset = float(np.linalg.norm(view_a.mean(0) - view_b.mean(0)) / np.sqrt(2))
        mean = ((view_a + view_b).mean(0) / 2).astype(np.float32)
        return cls(
            source,
            mean,
            _compute_matrix_root(between_covariance),
            _compute_matrix_root(within_covariance),
            offset,
        )


def _compute_matrix_root(covariance: Doubles) -> Floats:
    values, eigenvectors = np.linalg.eigh(covariance)
    root: Floats = (eigenvectors * np.sqrt(values.clip(0))).T.astype(np.float32)
    return root


def _find_test_data(pattern: str) -> Path | None:
    directory = os.environ.get("REID_TEST_DATA")
    return min(Path(directory).glob(pattern), default=None) if directory else None


def find_default_weights() -> Path | None:
    return _find_test_data("weights/osnet*")


def _render_image(person: int, camera: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(draw_figure(person, camera)).save(file, "BMP")
    return file.getvalue()


def _load_image_pairs(dataset: Path | None) -> list[bytes]:
    """Return encoded images, with each identity's two views adjacent."""
    if dataset is None:
        return [
            _render_image(person, camera)
            for person in range(_SYNTHETIC_IDENTITIES)
            for camera in (0, 1)
        ]
    view_a, view_b = (
        {sample.identity: sample.path for sample in view} for view in Viper().read_views(dataset)
    )
    identities = sorted(view_a.keys() & view_b.keys())
    return [view[person].read_bytes() for person in identities for view in (view_a, view_b)]


def measure_statistics(dataset: Path | None = None, weights: Path | None = None) -> Statistics:
    """Estimate embedding statistics. Falls back to synthetic images and to `gog`."""
    dataset, weights = dataset or _find_test_data("VIPeR"), weights or find_default_weights()
    files, rows = _load_image_pairs(dataset), []
    with run_fresh_service(weights or "gog", REID_LOCAL_WORKER=False) as client:
        for offset in range(0, len(files), _FILES_PER_REQUEST):
            parts = [
                ("files", ("crop", file)) for file in files[offset : offset + _FILES_PER_REQUEST]
            ]
            items = client.post("/embed", files=parts).raise_for_status().json()["items"]
            rows += [item["vector"] for item in items]
    features = np.array(rows, dtype=np.float32)
    if features.shape[1] != DIMENSION:
        projection = np.random.default_rng(0).normal(size=(features.shape[1], DIMENSION))
        features = l2_normalize(features @ projection)
    model, images = weights.name if weights else "gog", "VIPeR" if dataset else "synthetic images"
    return Statistics.from_pairs(f"{model} on {images}", features[0::2], features[1::2])


@dataclass(frozen=True)
class LabelledVectors:
    """Unit vectors, with the identity index and camera index of each."""

    vectors: Floats
    identities: Integers
    cameras: Integers


class VectorGenerator:
    """Generates vectors for a gallery of `size` images, deterministically for a `seed`."""

    def __init__(self, statistics: Statistics, size: int, seed: int = 0) -> None:
        self._statistics, self._seed = statistics, seed
        self._rng = np.random.default_rng([seed, 0])
        identity_count = max(1, size // IMAGES_PER_IDENTITY)
        self._identity_means = statistics.mean + self._sample_normal(
            identity_count, statistics.between_root
        )

    def _sample_normal(self, count: int, root: Floats) -> Floats:
        return self._rng.standard_normal((count, len(root)), dtype=np.float32) @ root

    def _compute_camera_offset(self, camera: int) -> Floats:
        within_root = self._statistics.within_root
        sample = np.random.default_rng([self._seed, 1, camera]).normal(size=len(within_root))
        return l2_normalize(sample @ within_root) * np.float32(self._statistics.camera_offset)

    def sample_vectors(self, count: int, cameras: Sequence[int] = CAMERAS) -> LabelledVectors:
        """Sample `count` vectors with random identities and cameras."""
        identities = self._rng.integers(len(self._identity_means), size=count)
        camera_indices = self._rng.integers(len(cameras), size=count)
        vectors = self._sample_normal(count, self._statistics.within_root)
        vectors += self._identity_means[identities]
        vectors += np.array([self._compute_camera_offset(camera) for camera in cameras])[
            camera_indices
        ]
        return LabelledVectors(
            l2_normalize(vectors), identities, np.asarray(cameras)[camera_indices]
        )

    def generate_batches(
        self, count: int, cameras: Sequence[int] = CAMERAS, batch_size: int = 10_000
    ) -> Iterator[LabelledVectors]:
        for start in range(0, count, batch_size):
            yield self.sample_vectors(min(batch_size, count - start), cameras)
