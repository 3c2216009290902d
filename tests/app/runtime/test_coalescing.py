"""`Coalescer` returns to each caller its own result or error."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.runtime.coalescing import Coalescer


@pytest.mark.parametrize("concurrency", [1, 2])
def test_each_item_takes_effect_once_and_only_invalid_items_fail(concurrency):
    applied_items = []

    def run_batch(items):
        time.sleep(0.001)
        if invalid_items := [item for item in items if item % 13 == 0]:
            raise ValueError(*invalid_items)
        applied_items.extend(items)
        return [(-item, {other % 2 for other in items}) for item in items]

    coalescer = Coalescer(run_batch, concurrency=concurrency, fill_timeout_seconds=0.001)
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(coalescer.run_item, item % 2, item) for item in range(200)]
    for item, future in enumerate(futures):
        if item % 13:
            assert future.result() == (-item, {item % 2})
        else:
            assert future.exception().args == (item,)
    assert sorted(applied_items) == [item for item in range(200) if item % 13]


def test_blocked_key_does_not_delay_another():
    is_started, is_released = threading.Event(), threading.Event()

    def run_batch(items):
        if items == ["blocked"]:
            is_started.set()
            is_released.wait()
        return items

    coalescer = Coalescer(run_batch)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(coalescer.run_item, 0, "blocked")
        is_started.wait()
        assert coalescer.run_item(1, "other") == "other"
        is_released.set()
    assert future.result() == "blocked"


def test_lone_caller_does_not_wait_for_the_fill_timeout():
    coalescer = Coalescer(list, fill_timeout_seconds=3600)
    assert [coalescer.run_item(0, item) for item in range(3)] == [0, 1, 2]
