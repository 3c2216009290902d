"""Populates a store with a week of images from 12 cameras; half the identities are labelled."""

import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import sqlalchemy as sa
from PIL import Image

from app.database.tables import crops, images
from app.images.crop import encode_png
from benchmarks.support.synthetic_vectors import DIMENSION, Statistics, VectorGenerator
from models.figures import HEIGHT, WIDTH
from reid_client import Client, Fields
from tests.support.service import run_reid_checked, run_service
from tests.support.stores import open_database

START, SPAN = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=7)
# The frame count of a track, and the standard deviation of the noise between its frames.
_FRAMES_PER_TRACK, _FRAME_NOISE = 4, 0.005


def _build_labels(index: int, size: int, person: int, camera: int) -> Fields:
    return Fields(
        identity=None if person % 2 else f"person-{person}",
        camera=f"camera-{camera}",
        track=f"track-{index // _FRAMES_PER_TRACK}",
        captured_at=START + SPAN * (index / size),
    )


def _upload_vectors(client: Client, statistics: Statistics, size: int) -> float:
    """Upload `size` vectors. Return the total request time in seconds."""
    name = client.request("GET", "/galleries/default", {"gallery": None}).json()["model"]
    dimension = client.request("GET", f"/models/{name}").json()["dimension"]
    rng, sent_count, seconds = np.random.default_rng(0), 0, 0.0
    projection = rng.normal(size=(DIMENSION, dimension)).astype(np.float32)
    batch_size = 10_000 * DIMENSION // max(dimension, DIMENSION)
    for tracks in VectorGenerator(statistics, size).generate_batches(
        size // _FRAMES_PER_TRACK, batch_size=batch_size // _FRAMES_PER_TRACK
    ):
        label_pairs = np.stack([tracks.identities, tracks.cameras], axis=1).repeat(
            _FRAMES_PER_TRACK, axis=0
        )
        labels = [
            _build_labels(index, size, *pair)
            for index, pair in enumerate(label_pairs.tolist(), sent_count)
        ]
        vectors = tracks.vectors.repeat(_FRAMES_PER_TRACK, axis=0)
        vectors += _FRAME_NOISE * rng.standard_normal(vectors.shape, dtype=np.float32)
        if dimension != DIMENSION:
            vectors = vectors @ projection
        start_time = time.perf_counter()
        if errors := client.add_vectors(vectors, labels, model=name).errors:
            raise RuntimeError(errors[0].detail)
        sent_count, seconds = sent_count + len(labels), seconds + time.perf_counter() - start_time
    return seconds


def _insert_placeholder_crops(variables: dict[str, str]) -> None:
    """Store a crop per image, because training and activation reject vector-only images."""
    placeholder = sa.literal(encode_png(Image.new("1", (WIDTH, HEIGHT))))
    crop_rows = sa.select(images.c.id, sa.literal("image/png"), placeholder)
    with open_database(variables) as database, database.write() as connection:
        connection.execute(images.update().values(width=WIDTH, height=HEIGHT))
        connection.execute(crops.insert().from_select(crops.c.keys(), crop_rows))


def populate_store(
    variables: dict[str, str], statistics: Statistics, size: int, marker_path: Path
) -> None:
    """Populate a store. `marker_path` is written last, so it indicates a complete store."""
    key = run_reid_checked("keys", "create", "benchmark", "--role", "admin", **variables).strip()
    with (
        run_service(key=key, **variables) as service,
        Client(str(service.client.base_url), key=key) as client,
    ):
        seconds = _upload_vectors(client, statistics, size)
    _insert_placeholder_crops(variables)
    marker_path.write_text(json.dumps({"key": key, "vectors_a_second": size / seconds}))
