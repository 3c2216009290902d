"""Tests `PeriodicTask` with a simulated clock."""

import threading
from types import SimpleNamespace

import pytest

from app.runtime import periodic
from app.runtime.periodic import PeriodicTask


@pytest.mark.parametrize(
    ("options", "expected_delays"),
    [({}, [1, 1, 1]), ({"run_immediately": True, "backoff_factor": 4}, [0, 9, 60])],
)
def test_delays_depend_on_interval_and_backoff_factor(monkeypatch, options, expected_delays):
    clock = iter([0, 2, 100, 200])
    monkeypatch.setattr(periodic, "time", SimpleNamespace(monotonic=clock.__next__))
    delays = []

    def record_delay(delay):
        delays.append(delay)
        return len(delays) == 3

    PeriodicTask(lambda: None, 1, SimpleNamespace(wait=record_delay), **options).run()
    assert delays == expected_delays


def test_the_thread_ends_when_the_event_is_set():
    stop_event = threading.Event()
    PeriodicTask(stop_event.set, 3600, stop_event, run_immediately=True).start().join()
    assert stop_event.is_set()
