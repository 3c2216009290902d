"""A first-in, first-out semaphore whose callers acquire any number of units."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import NamedTuple


class _Waiter(NamedTuple):
    amount: int
    has_priority: bool
    granted: asyncio.Event


class WeightedSemaphore:
    """A FIFO semaphore for the event loop only. A small request never bypasses a larger waiter."""

    def __init__(self, capacity: int, *, max_waiters: int, timeout_seconds: float) -> None:
        self.capacity = capacity
        self.in_use = 0
        self._max_waiters = max_waiters
        self._timeout_seconds = timeout_seconds
        self._waiters: deque[_Waiter] = deque()

    async def acquire(self, amount: int, *, priority: bool = False) -> bool:
        """Acquire `amount` units. Return False on timeout, or if the queue is full.

        A caller that already holds units passes `priority`, and goes to the front of the queue.
        Only one such caller may wait at a time, since two could deadlock.
        """
        if (priority or not self._waiters) and self.in_use + amount <= self.capacity:
            self.in_use += amount
            return True
        has_priority_waiter = bool(self._waiters) and self._waiters[0].has_priority
        if has_priority_waiter if priority else len(self._waiters) >= self._max_waiters:
            return False
        waiter = _Waiter(amount, priority, grant_event := asyncio.Event())
        self._waiters.insert(0 if priority else len(self._waiters), waiter)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timeout_seconds):
                    await grant_event.wait()
        except asyncio.CancelledError:
            if grant_event.is_set():
                self.release(amount)
            raise
        finally:
            if not grant_event.is_set():
                self._waiters.remove(waiter)
                self._wake_waiters()
        return grant_event.is_set()

    def release(self, amount: int) -> None:
        self.in_use -= amount
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        while self._waiters and self.in_use + self._waiters[0].amount <= self.capacity:
            amount, _, grant_event = self._waiters.popleft()
            self.in_use += amount
            grant_event.set()
