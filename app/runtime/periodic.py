"""Runs a task repeatedly until an event is set."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

_MAX_BACKOFF_SECONDS = 60
_SHUTDOWN_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class PeriodicTask:
    """Calls `function` until `stop_event` is set. An exception from it ends the loop.

    After each call it waits `interval_seconds`, plus `backoff_factor` times the duration of the
    call. Backoff extends the wait to at most a minute.
    """

    function: Callable[[], object]
    interval_seconds: float
    stop_event: threading.Event
    run_immediately: bool = False
    backoff_factor: float = 0

    def run(self) -> None:
        delay = 0 if self.run_immediately else self.interval_seconds
        while not self.stop_event.wait(delay):
            started_at = time.monotonic()
            self.function()
            backoff = self.backoff_factor * (time.monotonic() - started_at)
            max_delay = max(self.interval_seconds, _MAX_BACKOFF_SECONDS)
            delay = min(self.interval_seconds + backoff, max_delay)

    def start(self) -> threading.Thread:
        """Run the loop in a new daemon thread, and return the thread."""
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        return thread


@contextmanager
def run_periodic_tasks(tasks: Sequence[PeriodicTask]) -> Iterator[None]:
    """Run each task in its own thread. On exit, stop them and wait for the calls in progress.

    A call that outlived its `Database` would leave a connection open.
    """
    threads = [task.start() for task in tasks]
    try:
        yield
    finally:
        for task in tasks:
            task.stop_event.set()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
