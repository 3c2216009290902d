"""Tests the capacity, fairness and deadlock freedom of `WeightedSemaphore`."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from app.api.middleware.weighted_semaphore import WeightedSemaphore


@given(st.lists(st.tuples(st.integers(1, 10), st.integers(0, 3), st.booleans()), max_size=20))
def test_usage_never_exceeds_the_capacity_and_returns_to_zero(requests):
    semaphore, acquired_indices = WeightedSemaphore(10, max_waiters=20, timeout_seconds=60), []

    async def acquire_and_release(index, amount, yield_count):
        assert await semaphore.acquire(amount)
        try:
            acquired_indices.append(index)
            for _ in range(yield_count):
                assert semaphore.in_use <= 10
                await asyncio.sleep(0)
        finally:
            semaphore.release(amount)

    async def run_scenario():
        tasks = [
            asyncio.create_task(acquire_and_release(index, *request[:2]))
            for index, request in enumerate(requests)
        ]
        for task, (*_, is_cancelled) in zip(tasks, requests, strict=True):
            await asyncio.sleep(0)
            if is_cancelled:
                task.cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    outcomes = asyncio.run(run_scenario())
    assert not any(isinstance(outcome, Exception) for outcome in outcomes)
    assert {index for index, request in enumerate(requests) if not request[2]} <= set(
        acquired_indices
    )
    assert semaphore.in_use == 0


def test_waiters_are_served_in_fifo_order_and_the_queue_is_bounded():
    async def run_scenario():
        semaphore = WeightedSemaphore(10, max_waiters=2, timeout_seconds=60)
        await semaphore.acquire(1)
        large_waiter, small_waiter = (
            asyncio.create_task(semaphore.acquire(amount)) for amount in (10, 1)
        )
        await asyncio.sleep(0)
        assert not await semaphore.acquire(1)
        assert await semaphore.acquire(1, priority=True)
        semaphore.release(2)
        assert await large_waiter
        assert not small_waiter.done()
        semaphore.release(10)
        assert await small_waiter

    asyncio.run(run_scenario())


def test_two_holders_that_acquire_more_do_not_deadlock():
    async def run_scenario():
        semaphore = WeightedSemaphore(10, max_waiters=2, timeout_seconds=3600)
        await semaphore.acquire(5)
        await semaphore.acquire(5)
        first_waiter = asyncio.create_task(semaphore.acquire(5, priority=True))
        await asyncio.sleep(0)
        assert not await semaphore.acquire(5, priority=True)
        semaphore.release(5)
        assert await first_waiter

    asyncio.run(asyncio.wait_for(run_scenario(), 60))
