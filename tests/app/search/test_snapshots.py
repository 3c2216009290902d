"""Snapshots are validated against the database, and retain no erased data."""

import os
import resource
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.database.tables import galleries, images, removals, vectors
from app.search.labels.label_table import ImageLabels
from app.search.sync.synchronizer import IndexSynchronizer
from tests.app.search.galleries import (
    SMALL_THRESHOLD,
    count_saved_vectors,
    find_nearest_ids,
    generate_vectors,
)
from tests.support.api_calls import sqlite_only


def test_restart_loads_the_snapshot_and_reads_only_changes_from_the_database(
    gallery_fixture, create_synchronizer, index_directory
):
    time = datetime(1, 2, 3, 4, 5, 6, 7, tzinfo=UTC)
    labels = {"identity": '["é\\n\n', "camera": "007", "track": "null", "captured_at": time}
    [special_labels_id] = gallery_fixture.add_vectors(generate_vectors(3, 1), **labels)
    gallery_fixture.assert_index_matches(create_synchronizer())
    with (
        gallery_fixture.database.write() as connection
    ):  # These vectors now exist only in the snapshot.
        connection.execute(vectors.delete())
    gallery_fixture.add_vectors(generate_vectors(1, 20))
    removed_vectors = gallery_fixture.remove_images([3, 4, 5])
    table = gallery_fixture.assert_index_matches(create_synchronizer()).labels
    assert table.get_labels(table.get_positions([1, special_labels_id])) == [
        ImageLabels(1, "Ada Byron", "North gate", None, None, "ext-17"),
        ImageLabels(special_labels_id, **labels, external_id=None),
    ]
    assert count_saved_vectors(index_directory, removed_vectors) == 0
    assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) == 318
    for path in index_directory.iterdir():
        assert path.stat().st_mode & 0o077 == 0
        assert not any(name in path.read_bytes() for name in (b"Ada", b"North", b"ext-17"))


@sqlite_only
@settings(max_examples=30)
@given(
    st.sampled_from(["*.ids", "*.vectors"]),
    st.sampled_from(["truncate", "overwrite", "append", "delete"]),
    st.floats(0, 1),
    st.binary(min_size=1, max_size=300),
)
def test_a_corrupt_snapshot_is_repaired(
    gallery_fixture,
    create_synchronizer,
    index_directory,
    pattern,
    corruption,
    offset_fraction,
    random_bytes,
):
    gallery_fixture.assert_index_matches(create_synchronizer())
    [path] = index_directory.glob(pattern)
    data = path.read_bytes()
    offset = int(offset_fraction * len(data))
    overwritten_data = data[:offset] + random_bytes + data[offset + len(random_bytes) :]
    path.write_bytes(
        {"truncate": data[:offset], "overwrite": overwritten_data}.get(
            corruption, data + random_bytes
        )
    )
    if corruption == "delete":
        path.unlink()
    assert not gallery_fixture.assert_index_matches(create_synchronizer()).store.damaged_positions
    assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) == 300


@sqlite_only
def test_corruption_while_serving_changes_no_result_and_is_repaired(
    gallery_fixture, create_synchronizer, index_directory
):
    gallery_fixture.assert_index_matches(synchronizer := create_synchronizer())
    [path] = index_directory.glob("*.vectors")
    with path.open("r+b") as file:
        file.write(os.urandom(5000))
    gallery_fixture.assert_index_matches(synchronizer)
    synchronizer.tune_indexes()
    assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) == 300
    shutil.rmtree(index_directory)
    gallery_fixture.assert_index_matches(synchronizer)
    synchronizer.tune_indexes()
    assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) == 300


@pytest.mark.parametrize("is_running", [False, True])
def test_index_resynchronizes_with_a_restored_database_that_reuses_ids_and_revisions(
    gallery_fixture, create_synchronizer, index_directory, is_running
):
    revision, rolled_back_ids = (
        gallery_fixture.gallery.revision,
        gallery_fixture.add_vectors(generate_vectors(1, 50)),
    )
    gallery_fixture.assert_index_matches(synchronizer := create_synchronizer())
    synchronizer = synchronizer if is_running else create_synchronizer()
    removed_vectors = gallery_fixture.remove_images(rolled_back_ids)
    with gallery_fixture.database.write() as connection:
        connection.execute(removals.delete())
    gallery_fixture.update_gallery(revision=revision)
    if is_running:
        synchronizer.prune_replicas()
    assert gallery_fixture.add_vectors(generate_vectors(2, 50)) == rolled_back_ids
    gallery_fixture.assert_index_matches(synchronizer)
    assert count_saved_vectors(index_directory, removed_vectors) == 0


@contextmanager
def simulate_full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@sqlite_only
def test_searches_succeed_while_the_disk_is_full(
    gallery_fixture, create_synchronizer, index_directory, tmp_path, caplog
):
    gallery_fixture.assert_index_matches(
        IndexSynchronizer(gallery_fixture.database, tmp_path, SMALL_THRESHOLD)
    )  # Numba writes its kernel cache here.
    caplog.set_level("ERROR")
    with simulate_full_disk():
        gallery_fixture.assert_index_matches(synchronizer := create_synchronizer())
    assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) < 20
    synchronizer.tune_indexes()
    assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) == 300


@pytest.mark.parametrize("purge_source", ["loaded", "unloaded", "restarted"])
def test_purge_applies_to_every_snapshot_in_the_directory(
    gallery_fixture, create_synchronizer, index_directory, purge_source
):
    first_synchronizer, second_synchronizer, unloaded_synchronizer = (
        create_synchronizer(),
        create_synchronizer(),
        create_synchronizer(),
    )
    for synchronizer in (first_synchronizer, second_synchronizer, create_synchronizer()):
        gallery_fixture.assert_index_matches(synchronizer)
    for ids in ([1], [300, 7, 8]):
        removed_vectors = gallery_fixture.remove_images(ids)
        assert count_saved_vectors(index_directory, removed_vectors) == 3 * len(ids)
        if purge_source == "restarted":
            create_synchronizer().prune_replicas()
        else:
            (
                first_synchronizer if purge_source == "loaded" else unloaded_synchronizer
            ).purge_erased_images(gallery_fixture.gallery)
        assert count_saved_vectors(index_directory, removed_vectors) == 0
        assert count_saved_vectors(index_directory, gallery_fixture.vectors.values()) == 3 * len(
            gallery_fixture.vectors
        )
    gallery_fixture.assert_index_matches(first_synchronizer)
    gallery_fixture.assert_index_matches(second_synchronizer)


@sqlite_only
def test_a_search_omits_a_concurrently_erased_image(gallery_fixture, create_synchronizer):
    index = gallery_fixture.assert_index_matches(create_synchronizer())
    removed_vectors = gallery_fixture.remove_images([1])
    create_synchronizer().purge_erased_images(gallery_fixture.gallery)
    [result_ids] = find_nearest_ids(index, removed_vectors)
    assert len(result_ids) == 10
    assert 1 not in result_ids


@sqlite_only
def test_snapshots_of_switched_and_erased_galleries_are_deleted(
    gallery_fixture, create_synchronizer, index_directory
):
    synchronizer, initial_gallery, initial_vectors = (
        create_synchronizer(),
        gallery_fixture.gallery,
        dict(gallery_fixture.vectors),
    )
    gallery_fixture.assert_index_matches(synchronizer)
    gallery_fixture.update_gallery(model="b", switches=1)
    gallery_fixture.vectors = {image_id: -vector for image_id, vector in initial_vectors.items()}
    gallery_fixture.assert_index_matches(synchronizer)
    assert find_nearest_ids(synchronizer.get_index(initial_gallery), [initial_vectors[5]], k=1) == [
        [5]
    ]
    create_synchronizer().purge_erased_images(initial_gallery)
    assert (
        count_saved_vectors(index_directory, initial_vectors.values()),
        count_saved_vectors(index_directory, gallery_fixture.vectors.values()),
    ) == (0, 300)
    with gallery_fixture.database.write() as connection:
        connection.execute(images.delete())
        connection.execute(galleries.delete())
    create_synchronizer().prune_replicas()
    assert not list(index_directory.iterdir())


@sqlite_only
def test_maintenance_loads_a_growing_gallery_and_rebuilds_a_sparse_index(
    gallery_fixture, create_synchronizer, index_directory
):
    synchronizer = create_synchronizer()
    synchronizer.sync_replicas()
    assert synchronizer.get_index_sizes() == []
    gallery_fixture.add_vectors(generate_vectors(1, 10))
    synchronizer.sync_replicas()
    assert (synchronizer.get_index_sizes(), synchronizer.get_replication_lag()) == ([310], 0)
    gallery_fixture.remove_images(list(range(1, 281)))
    synchronizer.sync_replicas()
    synchronizer.tune_indexes()
    assert not gallery_fixture.assert_index_matches(synchronizer).compressed
    assert not list(index_directory.iterdir())
