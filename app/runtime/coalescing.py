"""Coalesces the concurrent calls of several threads into batches, as in a group commit."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _Batch:
    items: list[Any] = field(default_factory=list)
    results: Sequence[Any] | None = None
    finished: threading.Event = field(default_factory=threading.Event)


@dataclass
class _Queue:
    """The state of one key. `item_count` includes the items of the running batches."""

    open_batch: _Batch = field(default_factory=_Batch)
    running_count: int = 0
    item_count: int = 0
    target_size: int = 0


class Coalescer[Item, Result]:
    """Runs up to `concurrency` batches for each key. Items that arrive meanwhile form the next one.

    Args:
        run_batch: returns a result for each item, or raises and has no effect. It runs in the
            thread of the first item. If it raises, each item runs again alone in its own thread,
            so that an error reaches only the caller that causes it.
        fill_timeout_seconds: the longest wait for a batch to reach `1 / concurrency` of the items
            that were in flight when the last batch finished. A lone caller never waits.
    """

    def __init__(
        self,
        run_batch: Callable[[Sequence[Item]], Sequence[Result]],
        *,
        concurrency: int = 1,
        fill_timeout_seconds: float = 0,
    ) -> None:
        self._run_batch = run_batch
        self._concurrency = concurrency
        self._fill_timeout_seconds = fill_timeout_seconds
        self._condition = threading.Condition()
        self._queues: dict[Hashable, _Queue] = defaultdict(_Queue)

    def run_item(self, key: Hashable, item: Item) -> Result:
        """Return the result of `item`, once its whole batch has finished."""
        with self._condition:
            queue = self._queues[key]
            batch = queue.open_batch
            index = len(batch.items)
            batch.items.append(item)
            queue.item_count += 1
            if index == 0:
                self._condition.wait_for(lambda: queue.running_count < self._concurrency)
                self._condition.wait_for(
                    lambda: len(batch.items) >= queue.target_size, self._fill_timeout_seconds
                )
                queue.open_batch = _Batch()
                queue.running_count += 1
            elif len(batch.items) == queue.target_size:
                self._condition.notify_all()
        if index == 0:
            self._lead_batch(key, queue, batch)
        batch.finished.wait()
        result: Result = batch.results[index] if batch.results else self._run_batch([item])[0]
        return result

    def _lead_batch(self, key: Hashable, queue: _Queue, batch: _Batch) -> None:
        try:
            batch.results = self._run_batch(batch.items)
        except Exception:
            if len(batch.items) == 1:
                raise
        finally:
            with self._condition:
                queue.running_count -= 1
                queue.target_size = queue.item_count // self._concurrency
                queue.item_count -= len(batch.items)
                if not queue.item_count:
                    del self._queues[key]
                self._condition.notify_all()
            batch.finished.set()
