"""Counts the attempts that failed during a fit, excluding restarts and outages."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from app.database.checkpoints import JobCheckpoint
from app.database.connection import OUTAGE_ERRORS
from app.database.tables import jobs
from app.registry.storage import StorageError
from models.errors import TrainingError
from worker.attempt import Attempt

_MAX_FAILURES = 4
_INFRASTRUCTURE_ERRORS = (*OUTAGE_ERRORS, sa.exc.DBAPIError, OSError, StorageError)


class FitFailureCount(JobCheckpoint):
    """The failure count of a job's fits.

    Attributes:
        losses: `jobs.losses` when the current fit started. A graceful shutdown does not change it.
    """

    checkpoint_name = "Fits"

    failed: int = 0
    losses: int | None = None


def _save_failure_count(attempt: Attempt, checkpoint: FitFailureCount) -> None:
    with attempt.context.database.write() as connection:
        attempt.delete_checkpoint(connection, FitFailureCount)
        attempt.save_checkpoint(connection, checkpoint)


@contextmanager
def limit_fit_failures(attempt: Attempt) -> Iterator[None]:
    """Count a failure of the block. Raise TrainingError after `_MAX_FAILURES` of them."""
    with attempt.context.database.read() as connection:
        losses = connection.scalar(sa.select(jobs.c.losses).filter_by(id=attempt.job_id))
    previous_count = attempt.load_checkpoint(FitFailureCount) or FitFailureCount()
    failure_count = previous_count.failed + (previous_count.losses not in (None, losses))
    try:
        if failure_count >= _MAX_FAILURES:
            raise TrainingError(f"{_MAX_FAILURES} fits have failed")
        _save_failure_count(attempt, FitFailureCount(failed=failure_count, losses=losses))
        yield
    except Exception as error:
        _save_failure_count(
            attempt,
            FitFailureCount(failed=failure_count + (not isinstance(error, _INFRASTRUCTURE_ERRORS))),
        )
        raise
