"""Entry point of `reid worker`: `python -P -m worker.standalone CONCURRENCY [QUEUE...]`."""

import logging
import sys
import threading

lazy from celery.signals import setup_logging, worker_shutting_down

from app.observability.log_format import bind_log_fields
from app.observability.log_output import configure_logging
from app.queue.broker import TASK_NAME, get_celery_app
from app.runtime.data_directory_lock import lock_data_directory_shared
from app.settings import Settings
from worker import local
from worker.gpu_probe import probe_gpu
from worker.runner import JobRunner, suppress_outages


def _run_celery_worker(runner: JobRunner, url: str, queues: list[str], concurrency: int) -> None:
    app = get_celery_app(url)

    @app.task(name=TASK_NAME)
    def run_job(job_id: int) -> None:
        # If an outage prevents claiming or releasing the job, it is published again.
        with bind_log_fields(job_id=job_id), suppress_outages():
            runner.run_job(job_id)

    setup_logging.connect(lambda **_: None, weak=False)  # Disables Celery's logging setup.
    worker_shutting_down.connect(lambda **_: runner.stop_event.set(), weak=False)
    threading.Thread(target=runner.run_maintenance_loop, daemon=True).start()
    # `worker_main` would take BROKER_URL and other options from the environment.
    try:
        app.Worker(
            pool_cls="threads",  # They only supervise job processes, so CUDA is never forked.
            concurrency=concurrency,
            queues=queues,
            loglevel="WARNING",
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        runner.stop_event.set()


def main() -> None:
    settings, (concurrency, *queues) = Settings(), sys.argv[1:]
    configure_logging(settings)
    has_gpu = ("gpu" in queues or not queues) and probe_gpu(settings)
    queues = queues or (["cpu", "gpu"] if has_gpu else ["cpu"])
    logging.getLogger("worker").info("Consuming jobs from the queues %s.", ", ".join(queues))
    with lock_data_directory_shared(settings):
        runner = JobRunner(settings, has_gpu=has_gpu)
        runner.start_assisting()
        if settings.broker_url:
            _run_celery_worker(runner, settings.broker_url, queues, int(concurrency))
        else:
            local.poll_jobs(runner, queues)


if __name__ == "__main__":
    main()
