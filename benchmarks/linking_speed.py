"""The time and memory of the link job, and the latency that POST /identify adds to an upload."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import psutil
import sqlalchemy as sa
import typer

from app.database import tables
from app.schemas.values import DEFAULT_GALLERY
from app.services.context import open_context
from app.services.ingest.precomputed_vectors import VectorInput, ingest_vectors
from app.services.ingest.uploads import UploadFields
from app.services.startup import prepare_service
from app.settings import Settings
from benchmarks.support.report import Report
from benchmarks.support.synthetic_gallery import get_capture_time
from benchmarks.support.synthetic_vectors import (
    DIMENSION,
    IMAGES_PER_IDENTITY,
    Statistics,
    VectorGenerator,
    find_default_weights,
    measure_statistics,
)
from benchmarks.support.training_job import wait_for_result
from models.arrays import l2_normalize
from reid_client.responses import FileError
from tests.support.api_calls import draw_person_jpeg, post_files
from tests.support.service import Service, run_service

_BATCH_VECTORS = 10_000
# The standard deviation of a frame around its track's vector, which has norm 1.
_FRAME_DEVIATION = 0.3
# A track's deviation from its person, relative to that of a single image.
_TRACK_DEVIATION = 0.15
_LIVE_INTERVAL_SECONDS = 60

CacheOption = Annotated[
    Path | None, typer.Option(help="Keeps populated data directories. Each run uses a copy.")
]

cli = typer.Typer()


def _build_separable_statistics() -> Statistics:
    """Return measured statistics, with less variance within people and a flatter spectrum between.

    Unchanged, they make thousands of people inseparable, and the job has almost nothing to merge.
    """
    statistics = measure_statistics()
    _, deviations, directions = np.linalg.svd(statistics.between_root)
    flat_spectrum = l2_normalize(np.sqrt(deviations)) * np.linalg.norm(deviations)
    within_root = statistics.within_root * np.float32(_TRACK_DEVIATION)
    return replace(
        statistics, between_root=directions * flat_spectrum[:, None], within_root=within_root
    )


def _store_tracks(data_directory: Path, track_count: int, frame_count: int) -> None:
    """Store about 20 tracks of each person, without HTTP's overhead. One starts every second."""
    generator = VectorGenerator(_build_separable_statistics(), track_count)
    rng = np.random.default_rng(0)
    weights = find_default_weights()
    model = weights and str(weights)
    settings = Settings(data_dir=data_directory, database_url=None, storage_url=None, model=model)
    with open_context(settings) as context:
        prepare_service(context)
        gallery = context.get_gallery(DEFAULT_GALLERY)
        with context.database.read() as connection:
            stored_count = connection.execute(
                sa.func.count(tables.images.c.id).select()
            ).scalar_one()
        for offset in range(0, track_count, batch_size := _BATCH_VECTORS // frame_count):
            batch = generator.sample_vectors(min(batch_size, track_count - offset))
            noise = rng.standard_normal((len(batch.vectors) * frame_count, DIMENSION), np.float32)
            if offset * frame_count + len(noise) <= stored_count:
                continue
            vectors = batch.vectors.repeat(frame_count, 0) + _FRAME_DEVIATION * l2_normalize(noise)
            labels = (
                UploadFields(
                    camera=f"c{camera}",
                    track=str(track),
                    captured_at=get_capture_time(track + frame),
                )
                for track, camera in enumerate(batch.cameras, offset)
                for frame in range(frame_count)
            )
            items = map(VectorInput, count(), vectors, labels)
            for outcome in ingest_vectors(context, gallery=gallery, role="gallery", items=items):
                if isinstance(outcome, FileError):
                    raise RuntimeError(outcome.detail)


@cli.command("populate")
def populate_cache(cache: Path, tracks: int = 100_000, frames: int = 10) -> Path:
    """Create a data directory in `cache`, unless it has one of this size. Resumable."""
    data_directory = cache / f"{tracks}x{frames}"
    if not data_directory.exists():
        _store_tracks(
            temporary_directory := data_directory.with_suffix(".incomplete"), tracks, frames
        )
        temporary_directory.rename(data_directory)
    return data_directory


@contextmanager
def _run_populated_service(
    cache: Path | None, track_count: int, frame_count: int
) -> Iterator[Service]:
    with TemporaryDirectory() as directory:
        data_directory = populate_cache(cache or Path(directory), track_count, frame_count)
        if cache:
            data_directory = shutil.copytree(data_directory, Path(directory, "data"))
        weights = find_default_weights()
        with run_service(REID_DATA_DIR=data_directory, REID_MODEL=weights) as service:
            yield service


def _run_link_job(report: Report, service: Service, track_count: int) -> None:
    process, memory_samples = psutil.Process(service.process.pid), [0.0]

    def sample_memory() -> None:
        with suppress(psutil.NoSuchProcess):
            workers = process.children(recursive=True)
            memory_samples.append(sum(worker.memory_info().rss for worker in workers) / 1e9)
        time.sleep(0.2)

    start_time = time.perf_counter()
    result = wait_for_result(service.client, service.client.post("/people/link"), sample_memory)
    name = f"link {track_count:,} tracks"
    report.add(f"{name}: seconds", time.perf_counter() - start_time, max_value=300)
    report.add(f"{name}: peak memory of the worker, GB", max(memory_samples), max_value=3)
    report.add(f"{name}: people, of {track_count // IMAGES_PER_IDENTITY:,}", result["person_count"])


@cli.command("link")
def measure_link_job(
    tracks: Annotated[list[int] | None, typer.Option()] = None,
    frames: int = 10,
    cache: CacheOption = None,
) -> None:
    report = Report()
    for track_count in tracks or [10_000, 100_000]:
        with _run_populated_service(cache, track_count, frames) as service:
            _run_link_job(report, service, track_count)
    report.finish()


def _time_uploads(
    service: Service, track_numbers: range, frame_count: int
) -> dict[str, list[float]]:
    """Return each route's latencies in ms for `track_numbers`, at one crop per request.

    The routes alternate. With a `frame_count` of 1, the images have no `track`.
    """
    milliseconds: dict[str, list[float]] = {"/gallery": [], "/identify": []}
    for track_number, frame in product(track_numbers, range(frame_count)):
        for camera, (path, latencies) in enumerate(milliseconds.items()):
            captured_at = get_capture_time(track_number * _LIVE_INTERVAL_SECONDS + frame)
            fields = {"camera": f"c{camera}", "captured_at": captured_at.isoformat()}
            if frame_count > 1:
                fields["track"] = f"live-{track_number}"
            file = draw_person_jpeg(track_number, camera, frame)
            start_time = time.perf_counter()
            post_files(service.client, path, file, **fields).raise_for_status()
            latencies.append(1000 * (time.perf_counter() - start_time))
    return milliseconds


def _report_latencies(report: Report, name: str, milliseconds: dict[str, list[float]]) -> None:
    for label, statistic in (("median", np.median), ("mean", np.mean)):
        baseline, actual = (float(statistic(values)) for values in milliseconds.values())
        report.add(f"{name}: POST /gallery, {label}, ms", baseline)
        report.add(f"{name}: POST /identify, {label} added, ms", actual - baseline, max_value=5)
    percentile = np.percentile(milliseconds["/identify"], 95)
    report.add(f"{name}: POST /identify, 95th percentile, ms", percentile)


@cli.command("identify")
def measure_identify(
    images: int = 1_000_000, frames: int = 10, live_tracks: int = 40, cache: CacheOption = None
) -> None:
    """Time the link job on a gallery, then send new tracks and untracked images to both routes."""
    report, track_count = Report(), images // frames
    with _run_populated_service(cache, track_count, frames) as service:
        _run_link_job(report, service, track_count)
        # Loads the index and fits the similarity.
        warm_up_latencies = _time_uploads(service, range(track_count, track_count + 1), 1)
        report.add("first POST /identify, seconds", warm_up_latencies["/identify"][0] / 1000)
        track_numbers = range(track_count + 1, track_count + 1 + 2 * live_tracks)
        tracked_latencies = _time_uploads(service, track_numbers[:live_tracks], frames)
        _report_latencies(report, f"tracks of {frames} frames", tracked_latencies)
        _report_latencies(
            report, "no track", _time_uploads(service, track_numbers[live_tracks:], 1)
        )
    report.finish()


if __name__ == "__main__":
    cli()
