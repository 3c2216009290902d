"""Measures the load time of the console's views in Chromium, on a large gallery."""

import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import sqlalchemy as sa
import typer

from app.database.connection import Database
from app.database.galleries import lock_gallery
from app.database.tables import crops, images, pack_vector, vectors
from benchmarks.support.report import Report
from benchmarks.support.synthetic_vectors import CAMERAS, DIMENSION, IMAGES_PER_IDENTITY
from models.arrays import l2_normalize
from tests.support.api_calls import draw_person_jpeg
from tests.support.browser import create_console, launch_chromium
from tests.support.service import run_service
from tests.support.stores import create_store, open_database

_MODEL, _BATCH_SIZE, _DISTINCT_IMAGES = "random", 250 * IMAGES_PER_IDENTITY, 200
_WAIT_FOR_VISIBLE_IMAGES = """async () => {
  const isPending = (image) => {
    const { top, right } = image.getBoundingClientRect();
    return top < innerHeight && right < innerWidth && !image.naturalWidth;
  };
  while ([...document.images].some(isPending)) await new Promise(requestAnimationFrame);
}"""


def _insert_images(connection: sa.Connection, gallery: str, indices: range) -> None:
    """Insert one image, crop and vector per index. Half of the identities are labelled."""
    locked_gallery, now = lock_gallery(connection, gallery), datetime.now(UTC)
    identities = [index // IMAGES_PER_IDENTITY for index in indices]
    constant_columns = {
        "gallery_id": locked_gallery.id,
        "revision": locked_gallery.revision,
        "received_at": now,
    }
    constant_columns |= {
        "role": "gallery",
        "filename": "",
        "width": 64,
        "height": 128,
        "blank": False,
    }
    rows = [
        {
            "id": index + 1,
            "identity": None if identity % 2 else f"person-{identity}",
            "camera": f"camera-{index % len(CAMERAS)}",
            "captured_at": now - timedelta(seconds=index),
        }
        for index, identity in zip(indices, identities, strict=True)
    ]
    connection.execute(images.insert().values(constant_columns), rows)
    connection.execute(
        crops.insert().values(media_type="image/jpeg"),
        [
            {
                "image_id": index + 1,
                "data": draw_person_jpeg(index // IMAGES_PER_IDENTITY % _DISTINCT_IMAGES),
            }
            for index in indices
        ],
    )
    noise = np.random.default_rng(indices.start).normal(size=(2, len(indices), DIMENSION))
    embeddings = l2_normalize(noise[0][np.array(identities) - identities[0]] + noise[1])
    connection.execute(
        vectors.insert().values(model=_MODEL),
        [
            {"image_id": index + 1, "data": pack_vector(embedding)}
            for index, embedding in zip(indices, embeddings, strict=True)
        ],
    )


def _populate_gallery(database: Database, gallery: str, size: int) -> None:
    for start in range(0, size, _BATCH_SIZE):
        with database.write() as connection:
            _insert_images(connection, gallery, range(start, min(start + _BATCH_SIZE, size)))


def _build_steps(console: Any, size: int) -> dict[str, Callable[[], object]]:
    def reload_console() -> None:
        console.page.goto("about:blank")
        console.open_view("gallery")

    probe_ids = count(1, IMAGES_PER_IDENTITY)
    return {
        "load the console and the gallery": reload_console,
        "next page": partial(console.click_button, "Next page"),
        "a page in the middle": partial(console.open_view, "gallery", cursor=size // 2),
        "one camera": partial(console.open_view, "gallery", camera="camera-3"),
        "identities": partial(console.open_view, "identities"),
        "one identity": partial(console.open_view, "identity", name="person-2"),
        "search": lambda: console.open_view("search", image=next(probe_ids)),
    }


def main(size: int = 100_000, turns: int = 5) -> None:
    """Time each view until its visible images have loaded. The first repetition is a warm-up."""
    report, durations_by_step, max_element_count = Report(), dict[str, list[float]](), 0
    with (
        TemporaryDirectory() as directory,
        create_store("sqlite", Path(directory)) as store,
        run_service(**store) as service,
        open_database(store) as database,
    ):
        service.client.post("/models", json={"name": _MODEL, "dimension": DIMENSION})
        api = service.create_gallery(model=_MODEL)
        _populate_gallery(database, api.params["gallery"], size)
        with launch_chromium() as browser, create_console(browser, api) as console:
            for name, step in [*_build_steps(console, size).items()] * (turns + 1):
                start_time = time.perf_counter()
                step()
                console.wait_until_idle()
                console.page.evaluate(_WAIT_FOR_VISIBLE_IMAGES)
                durations_by_step.setdefault(name, []).append(time.perf_counter() - start_time)
                if not console.tiles.count():
                    raise RuntimeError(f"{name}: {console.main.inner_text()}")
                max_element_count = max(max_element_count, console.page.locator("*").count())
        start_time = time.perf_counter()
        row_count = api.get("/export/labels").raise_for_status().text.count("\n") - 1
        export_seconds = time.perf_counter() - start_time
    for name, durations in durations_by_step.items():
        report.add(f"{name}: median ms", 1000 * statistics.median(durations[1:]), max_value=1000)
    report.add("the first search, which builds the index: s", durations_by_step["search"][0])
    report.add("maximum DOM elements per page", max_element_count, max_value=2000)
    report.add("GET /export/labels: rows", row_count, min_value=size)
    report.add("GET /export/labels: s", export_seconds)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
