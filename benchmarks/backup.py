"""Measures the duration and peak memory of `reid backup` and `reid restore`."""

import os
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
import typer

from app.database.bulk import insert_columns
from app.database.tables import crops, images, vectors
from app.settings import MEGABYTE
from benchmarks.support.report import Report
from tests.support.service import REID_EXECUTABLE, build_environment, run_service
from tests.support.stores import create_store, fetch_rows, open_database

_BATCH_SIZE = 2000
# The approximate sizes of a Market-1501 crop and of an OSNet vector.
_CROP_BYTES, _VECTOR_BYTES = 2400, 2048


def _populate_store(store: dict[str, str], image_count: int) -> None:
    with run_service(REID_LOCAL_WORKER=False, **store):
        pass
    constant_columns = {
        "gallery_id": 1,
        "role": "gallery",
        "revision": 0,
        "received_at": datetime.now(UTC),
    }
    constant_columns |= {"width": 64, "height": 128, "blank": False}
    with open_database(store) as database:
        for start in range(1, image_count + 1, _BATCH_SIZE):
            image_ids = range(start, min(start + _BATCH_SIZE, image_count + 1))
            labels = {
                "id": image_ids,
                "upload_key": [os.urandom(32) for _ in image_ids],
                "filename": [f"{image_id}.jpg" for image_id in image_ids],
                "identity": [f"person-{image_id // 20}" for image_id in image_ids],
                "camera": [f"camera-{image_id % 6}" for image_id in image_ids],
            }
            with database.write() as connection:
                insert_columns(connection, images, labels, constant_columns)
                crop = {"media_type": "image/jpeg", "data": os.urandom(_CROP_BYTES)}
                insert_columns(connection, crops, {"image_id": image_ids}, crop)
                vector = {"model": "gog", "data": os.urandom(_VECTOR_BYTES)}
                insert_columns(connection, vectors, {"image_id": image_ids}, vector)


def _measure_command(report: Report, command: str, file: Path, store: dict[str, str]) -> None:
    start_time = time.perf_counter()
    process = subprocess.Popen([REID_EXECUTABLE, command, file], env=build_environment(store))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"reid {command} failed")
    report.add(f"{command}: s", time.perf_counter() - start_time)
    report.add(f"{command}: CPU s", usage.ru_utime + usage.ru_stime)
    report.add(f"{command}: peak MB", usage.ru_maxrss / 1024, max_value=400)


def main(count: int = 1_000_000, source: str = "sqlite", target: str = "sqlite") -> None:
    """SOURCE and TARGET are sqlite or postgresql (the server at REID_TEST_DATABASE_URL)."""
    report = Report()
    with TemporaryDirectory() as directory:
        file = Path(directory, "backup")
        with TemporaryDirectory() as data_directory, create_store(source, data_directory) as store:
            _populate_store(store, count)
            _measure_command(report, "backup", file, store)
        report.add("the file: MB", file.stat().st_size / MEGABYTE)
        with create_store(target, Path(directory, "restored")) as store:
            _measure_command(report, "restore", file, store)
            [(restored_count,)] = fetch_rows(store, sa.select(sa.func.count()).select_from(crops))
            report.add("crops restored", restored_count, min_value=count)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
