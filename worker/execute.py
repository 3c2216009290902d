"""Entry point of a job attempt's process: `python -P -m worker.execute JOB ATTEMPT`."""

import logging
import os
import shutil
import sys
from contextlib import suppress
from pkgutil import resolve_name

import sqlalchemy as sa

from app.database.connection import OUTAGE_ERRORS
from app.database.jobs import Lease, LeasedDatabase, LeaseLostError, finish_job
from app.errors import RequestError
from app.observability.log_output import configure_logging
from app.runtime.outages import detect_full_disk
from app.runtime.processes import exit_with_parent
from app.services.context import Context, open_context
from app.settings import Settings
from models.errors import DatasetError, ModelError, TrainingError
from worker.attempt import Attempt

# Keyed by `jobs.kind`. Only the job's own module is imported, since some load PyTorch.
JOB_FUNCTIONS = {
    "activate": "worker.jobs.activate:run_activation_job",
    "evaluate": "worker.jobs.evaluate:run_evaluation_job",
    "link": "worker.jobs.link:run_link_job",
    "suggest": "worker.jobs.suggest:run_suggestion_job",
    "train": "worker.jobs.train:run_training_job",
    "video": "worker.jobs.video:run_video_job",
}

log = logging.getLogger(__name__)


def _handle_job_error(error: Exception, attempt: Attempt) -> str:
    if disk_error := detect_full_disk(error):
        shutil.rmtree(attempt.directory, ignore_errors=True)  # Free disk space for the job's row.
        return str(disk_error)
    if isinstance(error, (*OUTAGE_ERRORS, sa.exc.InternalError)):
        raise error  # An outage does not fail the job: the runner requeues it.
    if isinstance(error, RequestError | ModelError | TrainingError | DatasetError | OSError):
        return str(error)
    log.exception("Job %s failed.", attempt.job_id)
    return f"{type(error).__name__}; the worker's log has the cause"


def _execute_job(context: Context, job_id: int) -> None:
    attempt = Attempt(context, job_id)
    try:
        result = resolve_name(JOB_FUNCTIONS[attempt.kind])(attempt)
    except Exception as error:
        message = _handle_job_error(error, attempt)
        with context.database.write() as connection:
            finish_job(connection, job_id, "failed", error=message)
    else:
        with context.database.write() as connection:
            values = {"result": result.model_dump(mode="json"), "progress": 1.0}
            finish_job(connection, job_id, "succeeded", **values)


def main() -> None:
    exit_with_parent()
    settings, lease = Settings(), Lease(*map(int, sys.argv[1:]))
    configure_logging(settings, job_id=lease.job_id)
    try:
        with (
            suppress(LeaseLostError),
            open_context(settings, LeasedDatabase(settings, lease)) as context,
        ):
            _execute_job(context, lease.job_id)
    except OUTAGE_ERRORS as error:
        log.warning("The job is interrupted: %s", getattr(error, "orig", error))
        sys.exit(os.EX_TEMPFAIL)


if __name__ == "__main__":
    main()
