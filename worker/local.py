"""A brokerless worker that polls the database for queued jobs.

`reid serve` runs it as `python -P -m worker.local`. A job id argument restricts it to that job.
"""

import signal
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial

import sqlalchemy as sa

from app.database.jobs import Kind, find_oldest_queued
from app.database.tables import jobs
from app.observability.log_format import bind_log_fields
from app.observability.log_output import configure_logging
from app.runtime.processes import exit_with_parent
from app.settings import Settings
from worker.gpu_probe import probe_gpu
from worker.runner import POLL_SECONDS, JobRunner, suppress_outages

# Each group has one worker slot, so that a rollback never waits for training or evaluation.
_KIND_GROUPS: tuple[tuple[Kind, ...], ...] = (
    ("train",),
    ("evaluate", "suggest", "link"),
    ("activate",),
    ("video",),
)

_JobFinder = Callable[[sa.Connection], int | None]


def _run_slot(runner: JobRunner, find_job: _JobFinder) -> None:
    while not runner.stop_event.is_set():
        with suppress_outages():
            with runner.database.read() as connection:
                job_id = find_job(connection)
            if job_id is None:
                runner.stop_event.wait(POLL_SECONDS)
            else:
                with bind_log_fields(job_id=job_id):
                    runner.run_job(job_id)


def _run_slots(runner: JobRunner, finders: Sequence[_JobFinder]) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: sys.exit())
    try:
        for find_job in finders:
            threading.Thread(target=_run_slot, args=(runner, find_job)).start()
        runner.run_maintenance_loop()
    finally:
        runner.stop_event.set()


def poll_jobs(runner: JobRunner, queues: Collection[str], *, is_fallback: bool = False) -> None:
    """Run the jobs in `queues` until SIGTERM or SIGINT.

    Args:
        is_fallback: also run the `gpu` queue's jobs while no worker with a GPU is registered.
    """
    find_job = partial(find_oldest_queued, queues=queues, is_fallback=is_fallback)
    _run_slots(runner, [partial(find_job, kinds=kinds) for kinds in _KIND_GROUPS])


def main() -> None:
    exit_with_parent()
    configure_logging(settings := Settings())
    if sys.argv[1:]:
        query = sa.select(jobs.c.id).where(jobs.c.id == int(sys.argv[1]), jobs.c.status == "queued")
        _run_slots(JobRunner(settings), [lambda connection: connection.scalar(query)])
    else:
        has_gpu = probe_gpu(settings)
        queues = ["cpu", "gpu"] if has_gpu else ["cpu"]
        poll_jobs(JobRunner(settings, has_gpu=has_gpu), queues, is_fallback=True)


if __name__ == "__main__":
    main()
