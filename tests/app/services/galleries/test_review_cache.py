"""Tests that cached review pools give the same pairs as new ones."""

import threading
from dataclasses import replace

import pytest

from app.search.sync.synchronizer import IndexSynchronizer
from app.services.review import review_queue
from tests.support.api_calls import assert_status
from tests.support.jobs import wait_until
from tests.support.vector_gallery import VectorGallery
from tests.support.vectors import generate_vectors, post_vectors_file


@pytest.fixture(autouse=True)
def _use_small_pools(monkeypatch):
    for name, value in (
        ("_MAX_FULL_POOL_SIZE", 50),
        ("_SEED_COUNT", 8),
        ("_ANSWERS_PER_SAMPLE", 2),
    ):
        monkeypatch.setattr(review_queue, name, value)


@pytest.fixture(autouse=True)
def _join_prefetch_threads():
    """Wait for the last prefetch, which must not query a database that has been dropped."""
    yield
    for thread in threading.enumerate():
        if "_prefetch_pool" in thread.name:
            thread.join()


def test_cached_pool_gives_the_pairs_of_a_new_gateway(application, tmp_path):
    context, client = application
    gallery = VectorGallery(context, client)

    def list_checked_pairs():
        synchronizer = IndexSynchronizer(context.database, tmp_path)
        new_gateway = replace(context, index_synchronizer=synchronizer)
        expected = review_queue.list_review_pairs(new_gateway, gallery=gallery.name, limit=100)
        for _ in range(2):
            pairs = review_queue.list_review_pairs(context, gallery=gallery.name, limit=100)
            assert pairs == expected
        return [(pair.first.id, pair.second.id) for pair in pairs]

    for seed, camera in enumerate("ab"):
        assert_status(post_vectors_file(client, generate_vectors(100, seed), camera=camera), 201)
    pairs = list_checked_pairs()
    index = context.get_index(context.get_gallery(gallery.name))
    wait_until(lambda: len(index.result_cache) == 2)  # The next round is prefetched.
    for first_id, second_id in pairs[:2]:
        answer = {"first": first_id, "second": second_id, "answer": "unsure"}
        assert_status(client.post("/review/answers", json=answer), 201)
    assert len(context.get_index(context.get_gallery(gallery.name)).result_cache) >= 2

    # Labelled images are never seeds, so these writes change only the neighbours.
    pairs = list_checked_pairs()
    response = post_vectors_file(client, generate_vectors(200, 2), camera="c", identity="ann")
    assert_status(response, 201)
    assert list_checked_pairs() != pairs
    assert_status(client.delete("/identities/ann"), 204)
    assert list_checked_pairs() == pairs
