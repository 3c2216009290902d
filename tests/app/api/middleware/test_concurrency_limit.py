"""No request reaches a route function without a worker slot."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.api.middleware.concurrency_limit import WORKER_SLOTS
from app.services.galleries import images
from tests.support.api_calls import sqlite_only


@sqlite_only
@pytest.mark.parametrize(
    ("build_body", "expected_status"), [(lambda: b"{}", 422), (lambda: iter([]), 200)]
)
def test_a_get_with_a_body_does_not_bypass_the_limit(
    client, monkeypatch, build_body, expected_status
):
    slot_count = WORKER_SLOTS["other"]
    list_images = images.list_images
    barrier = threading.Barrier(slot_count + 1, timeout=1)
    barrier_indices = []

    def list_images_at_barrier(*arguments, **options):
        try:
            barrier_indices.append(barrier.wait())
        except threading.BrokenBarrierError:
            barrier.abort()
        return list_images(*arguments, **options)

    def get_status(_):
        return client.request("GET", "/gallery", content=build_body()).status_code

    monkeypatch.setattr(images, "list_images", list_images_at_barrier)
    with ThreadPoolExecutor(slot_count + 1) as pool:
        statuses = set(pool.map(get_status, range(slot_count + 1)))
    assert (barrier_indices, statuses) == ([], {expected_status})
