"""The memory of a backup or a restore does not grow with the number of large crops."""

import tracemalloc

import pytest

from app.database.tables import crops
from app.services.backup import archive
from app.settings import MEGABYTE
from tests.app.services.backup.test_restoration import (
    add_image,
    create_backup,
    populate_store,
    read_images,
    restore_backup,
)
from tests.support.stores import open_database

CROP_COUNT = 32
CROP_BYTES = 2 * MEGABYTE


def measure_peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def large_store(store):
    populate_store(store)
    with open_database(store) as database, database.write() as connection:
        for index in range(CROP_COUNT):
            row = {"image_id": add_image(connection), "data": bytes([index]) * CROP_BYTES}
            connection.execute(crops.insert().values(media_type="image/png", **row))
    return store


def test_a_backup_reads_large_crops_in_small_batches(large_store, tmp_path):
    assert (
        measure_peak_bytes(create_backup, large_store, tmp_path / "backup")
        < CROP_COUNT * CROP_BYTES / 2
    )


def test_a_restore_streams_a_large_part(large_store, tmp_path, monkeypatch):
    expected = read_images(large_store)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "_PART_BYTES", 1024 * MEGABYTE)
        path = create_backup(large_store, tmp_path / "backup")
    assert measure_peak_bytes(restore_backup, large_store, path, True) < CROP_COUNT * CROP_BYTES / 2
    assert read_images(large_store) == expected
