"""The log of removals is trimmed, and whatever is further behind still drops every erased image."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from app.database import removal_log
from app.database.removal_log import TRIM_MARKER_ID, RemovalLogTrimmer
from app.database.tables import removals
from app.errors import UnavailableError
from app.search.sync.database_reader import GalleryReader
from app.search.sync.synchronizer import IndexSynchronizer
from app.services.erasure.retention_policy import read_expired_ids
from tests.app.search.galleries import count_saved_vectors, generate_vectors


def trim_whole_log(database):
    trimmer = RemovalLogTrimmer(database)
    trimmer.trim_log()
    trimmer.trim_log()


def read_logged_ids(database):
    with database.read() as connection:
        return sorted(row.image_id for row in connection.execute(removals.select()))


def test_a_trim_deletes_the_rows_that_existed_at_the_previous_one(gallery_fixture, monkeypatch):
    monkeypatch.setattr(removal_log, "_BATCH_SIZE", 2)
    database = gallery_fixture.database
    trimmer = RemovalLogTrimmer(database)
    for ids in ([1, 2, 3], [4], [5, 6]):
        gallery_fixture.remove_images(ids)
    trimmer.trim_log()
    assert read_logged_ids(database) == [1, 2, 3, 4, 5, 6]
    gallery_fixture.remove_images([7])
    trimmer.trim_log()
    assert read_logged_ids(database) == [TRIM_MARKER_ID, 7]
    trim_whole_log(database)  # By another gateway.
    trimmer.trim_log()
    assert read_logged_ids(database) == [TRIM_MARKER_ID]


@pytest.mark.parametrize("compression_threshold", [100, 1000])
@pytest.mark.parametrize("added_count", [0, 5])
def test_an_index_behind_the_trimmed_log_drops_erased_images(
    gallery_fixture, tmp_path, compression_threshold, added_count
):
    synchronizer = IndexSynchronizer(gallery_fixture.database, tmp_path, compression_threshold)
    gallery_fixture.assert_index_matches(synchronizer)
    if added_count:
        gallery_fixture.add_vectors(generate_vectors(1, added_count))
    erased_vectors = gallery_fixture.remove_images([3, 4, 5])
    trim_whole_log(gallery_fixture.database)
    erased_vectors += gallery_fixture.remove_images([6])
    gallery_fixture.assert_index_matches(synchronizer)
    assert count_saved_vectors(tmp_path / "indexes", erased_vectors) == 0


def test_an_index_that_is_up_to_date_does_not_compare_all_ids(
    gallery_fixture, create_synchronizer, monkeypatch
):
    gallery_fixture.remove_images([3])
    gallery_fixture.assert_index_matches(synchronizer := create_synchronizer())
    trim_whole_log(gallery_fixture.database)
    gallery_fixture.remove_images([4])
    monkeypatch.setattr(GalleryReader, "read_ids", pytest.fail)
    gallery_fixture.assert_index_matches(synchronizer)


def test_a_trim_during_a_load_leaves_no_erased_image(
    gallery_fixture, create_synchronizer, monkeypatch
):
    read_all_images = GalleryReader.read_all_images

    def read_and_erase(reader):
        for page in read_all_images(reader):
            gallery_fixture.remove_images([int(page[0].ids[0])])
            trim_whole_log(gallery_fixture.database)
            yield page

    monkeypatch.setattr(GalleryReader, "read_all_images", read_and_erase)
    gallery_fixture.assert_index_matches(create_synchronizer())


def test_a_snapshot_behind_the_trimmed_log_is_purged(
    gallery_fixture, create_synchronizer, index_directory
):
    gallery_fixture.assert_index_matches(create_synchronizer())
    (other_gateway := create_synchronizer()).purge_erased_images(gallery_fixture.gallery)
    erased_vectors = gallery_fixture.remove_images([3, 4, 5])
    trim_whole_log(gallery_fixture.database)
    other_gateway.purge_erased_images(gallery_fixture.gallery)
    assert count_saved_vectors(index_directory, erased_vectors) == 0
    assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) == 297


def test_a_search_behind_the_trimmed_log_fails_if_images_may_have_expired(gallery_fixture):
    context = SimpleNamespace(database=gallery_fixture.database)
    stale_gallery = replace(gallery_fixture.gallery, retention_days=1)
    gallery_fixture.remove_images([3])
    trim_whole_log(gallery_fixture.database)
    with pytest.raises(UnavailableError, match="retry"):
        read_expired_ids(context, stale_gallery)
    assert not read_expired_ids(context, replace(gallery_fixture.gallery, retention_days=1))
