"""Idle indexes are evicted above the memory limit, and a search loads them again."""

from app.search.sync.synchronizer import IndexSynchronizer
from tests.app.search.galleries import SMALL_THRESHOLD, count_saved_vectors, generate_vectors


def create_limited_synchronizer(gallery_fixture, directory, max_bytes):
    return IndexSynchronizer(gallery_fixture.database, directory, SMALL_THRESHOLD, max_bytes)


def test_an_evicted_index_stays_unloaded_until_it_is_searched(gallery_fixture, tmp_path):
    synchronizer = create_limited_synchronizer(gallery_fixture, tmp_path, 1000)
    ids = list(gallery_fixture.vectors)
    gallery_fixture.assert_index_matches(synchronizer)
    synchronizer.sync_replicas()
    synchronizer.evict_replicas()
    assert synchronizer.get_index_sizes() == [300]

    synchronizer.evict_replicas(min_idle_seconds=0)
    gallery_fixture.add_vectors(generate_vectors(1, 5))
    removed_vectors = gallery_fixture.remove_images(ids[:3])
    synchronizer.purge_erased_images(gallery_fixture.gallery)
    synchronizer.sync_replicas()
    assert synchronizer.get_index_sizes() == []
    assert count_saved_vectors(tmp_path / "indexes", removed_vectors) == 0

    gallery_fixture.assert_index_matches(synchronizer)
    assert synchronizer.get_index_sizes() == [302]
    assert len(list(tmp_path.glob("indexes/*.ids"))) == 1


def test_nothing_is_evicted_below_the_limit(gallery_fixture, tmp_path):
    synchronizer = create_limited_synchronizer(gallery_fixture, tmp_path, 10**6)
    gallery_fixture.assert_index_matches(synchronizer)
    synchronizer.evict_replicas(min_idle_seconds=0)
    assert synchronizer.get_index_sizes() == [300]
