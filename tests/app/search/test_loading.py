"""Tests the steps of loading an index from the database."""

import threading

import numpy as np

from app.database.tables import vectors
from app.search.index import Index
from app.search.quantized import kernels
from app.search.sync import database_reader
from tests.app.search.galleries import count_saved_vectors


def test_float16_encoding_equals_numpy():
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    floats = np.stack([values, -values])
    records = np.zeros((2, 1 + len(values)), dtype=np.uint16)
    kernels.encode_float16(floats, records, 1)
    np.testing.assert_array_equal(records[:, 1:], floats.astype(np.float16).view(np.uint16))
    assert not records[:, 0].any()


def test_images_without_a_vector_are_skipped(gallery_fixture, create_synchronizer, monkeypatch):
    monkeypatch.setattr(database_reader, "_VECTOR_PAGE_SIZE", 50)
    skipped_ids = [1, 30, *range(101, 151), 300]
    with gallery_fixture.database.write() as connection:
        connection.execute(vectors.delete().where(vectors.c.image_id.in_(skipped_ids)))
    for image_id in skipped_ids:
        del gallery_fixture.vectors[image_id]
    gallery_fixture.assert_index_matches(create_synchronizer())


def test_image_erased_after_its_page_was_prefetched_is_not_loaded(
    gallery_fixture, create_synchronizer, index_directory, monkeypatch
):
    monkeypatch.setattr(database_reader, "_VECTOR_PAGE_SIZE", 100)
    reader_class, erased_vectors = database_reader.GalleryReader, []
    read_columns, read_removed_ids = reader_class._read_columns, reader_class.read_removed_ids
    second_page_read, loaded_ids, put = threading.Event(), [], Index.put

    def read_and_signal(reader, query):
        columns = read_columns(reader, query)
        if columns and 150 in columns[0]:
            second_page_read.set()
        return columns

    def erase_and_read_removed_ids(reader, after_revision, read_cached_ids):
        if not erased_vectors:
            assert second_page_read.wait(60)
            erased_vectors.extend(gallery_fixture.remove_images([150]))
        return read_removed_ids(reader, after_revision, read_cached_ids)

    def record_and_put(index, rows, new_vectors):
        loaded_ids.extend(rows.ids)
        put(index, rows, new_vectors)

    monkeypatch.setattr(reader_class, "_read_columns", read_and_signal)
    monkeypatch.setattr(reader_class, "read_removed_ids", erase_and_read_removed_ids)
    monkeypatch.setattr(Index, "put", record_and_put)
    create_synchronizer().get_index(gallery_fixture.gallery)
    assert loaded_ids == sorted(gallery_fixture.vectors)
    assert count_saved_vectors(index_directory, erased_vectors) == 0
