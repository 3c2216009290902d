"""The cost of assigning images to tracks, and the latency of the routes of tracks and people."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
import typer

from app.database.people import assign_tracks, create_people
from app.database.tables import tracks
from benchmarks.support.report import Report
from tests.support.api_calls import assert_status
from tests.support.application import open_application
from tests.support.stores import create_store
from tests.support.vector_gallery import VectorGallery, format_time
from tests.support.vectors import generate_vectors, post_vectors_file

_REQUEST_SIZE = 5000
_FRAMES_PER_TRACK = 10
_TRACKS_PER_PERSON = 5
_LABEL_INTERVAL = 1000


def _build_item(index: int) -> dict[str, str | None]:
    track = index // _FRAMES_PER_TRACK
    return {
        "camera": f"camera-{track % 4}",
        "track": str(track % 999),
        "captured_at": format_time(index),
        "identity": None if index % _LABEL_INTERVAL else f"person-{index}",
    }


def _store_images(gallery: VectorGallery, image_count: int, *, is_tracked: bool) -> float:
    """Return the images stored per second."""
    seconds = 0.0
    for start in range(0, image_count, _REQUEST_SIZE):
        indices = range(start, min(start + _REQUEST_SIZE, image_count))
        items = [*map(_build_item, indices)] if is_tracked else None
        vectors, start_time = generate_vectors(len(indices), start), time.perf_counter()
        assert_status(post_vectors_file(gallery.client, vectors, items), 201)
        seconds += time.perf_counter() - start_time
    return image_count / seconds


def _link_tracks(gallery: VectorGallery) -> list[int]:
    with gallery.acquire_lock() as (connection, gallery_row):
        query = (
            sa.select(tracks.c.id)
            .where(tracks.c.gallery_id == gallery_row.id)
            .order_by(tracks.c.id)
        )
        track_ids = connection.scalars(query).all()
        person_ids = create_people(connection, len(track_ids) // _TRACKS_PER_PERSON + 1)
        assignments = {
            track_id: person_ids[index // _TRACKS_PER_PERSON]
            for index, track_id in enumerate(track_ids)
        }
        assign_tracks(connection, gallery_row, assignments)
    return person_ids


def main(images: int = 200_000, database: str = "sqlite") -> None:
    report = Report()
    with (
        TemporaryDirectory() as directory,
        create_store(database, Path(directory)) as variables,
        open_application(variables) as application,
    ):
        for is_tracked, name in ((False, "without"), (True, "with")):
            gallery = VectorGallery(*application)
            rate = _store_images(gallery, images, is_tracked=is_tracked)
            report.add(f"POST /vectors {name} track names: images/s", rate)
        start_time = time.perf_counter()
        person_id = _link_tracks(gallery)[0]
        report.add("assigning every track to a person: s", time.perf_counter() - start_time)
        assert_status(gallery.client.put("/retention", json={"days": 30}))
        recent_query = {"since": format_time(images - 100)}
        for method, path, query in (
            ("GET", "/tracks", {}),
            ("GET", "/tracks", {"person": person_id}),
            ("GET", "/tracks", {"linked": False}),
            ("GET", "/people", {"order": "newest"}),
            ("GET", "/people", recent_query),
            ("GET", "/people", {"identity": "person-0"}),
            ("GET", f"/people/{person_id}", {}),
            ("GET", "/identities", {}),
            ("GET", "/timeline", {"identity": "person-0"}),
            ("GET", "/events", {"follow": False, "camera": "camera-0"}),
            ("GET", "/export/visits", {}),
            ("DELETE", f"/people/{person_id}", {}),
            ("DELETE", f"/identities/person-{_LABEL_INTERVAL}", {}),
        ):
            start_time = time.perf_counter()
            gallery.client.request(method, path, params=query).raise_for_status()
            milliseconds = 1000 * (time.perf_counter() - start_time)
            report.add(f"{method} {path} {' '.join(query)}: ms", milliseconds)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
