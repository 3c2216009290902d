"""Tests that the application's background tasks end with it."""

import threading
import time

from app.services import maintenance
from tests.support.application import open_application


def test_shutdown_waits_for_a_sweeper_task_in_progress(store, monkeypatch):
    started_event, finished_event = threading.Event(), threading.Event()

    def run_slow_task(context):
        started_event.set()
        time.sleep(0.5)
        finished_event.set()

    monkeypatch.setattr(maintenance, "finish_abandoned_operations", run_slow_task)
    with open_application(store):
        assert started_event.wait(60)
    assert finished_event.is_set()
