"""Supervises a worker process alongside the gateway when no broker is configured."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from app.observability.log_output import is_logging_configured
from app.runtime.processes import build_module_command, spawn_process
from app.settings import Settings

_POLL_INTERVAL_SECONDS = 0.5

log = logging.getLogger(__name__)


def _supervise_worker(
    command: list[str], variables: dict[str, str], stop_event: threading.Event
) -> None:
    # The initial wait stops the worker's startup from competing with the gateway's.
    while not stop_event.wait(_POLL_INTERVAL_SECONDS):
        with spawn_process(command, variables) as worker:
            while worker.poll() is None and not stop_event.wait(_POLL_INTERVAL_SECONDS):
                pass
        if not stop_event.is_set():
            log.warning("The worker exited with status %s, and is restarting.", worker.returncode)


@contextmanager
def run_local_worker(settings: Settings, *, only_job: int | None = None) -> Iterator[None]:
    """Run a worker, restricted to `only_job` if set. On exit, a running job is requeued."""
    if settings.broker_url or not settings.local_worker:
        yield
        return
    command = build_module_command("worker.local", *([] if only_job is None else [only_job]))
    if not is_logging_configured():  # The command prints plain messages, and shows its jobs itself.
        settings = settings.model_copy(update={"log_format": "plain", "log_level": "warning"})
    stop_event = threading.Event()
    supervisor = threading.Thread(
        target=_supervise_worker, args=(command, settings.to_environment(), stop_event)
    )
    try:
        supervisor.start()  # SIGTERM's exit can be raised within this call.
        yield
    finally:
        stop_event.set()
        if supervisor.is_alive():
            supervisor.join()
