"""State transitions of a job's row: claim, lease renewal, requeue and completion."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Protocol

import sqlalchemy as sa

from app.database.connection import Database
from app.database.gpu_workers import has_gpu_worker, resolve_queue
from app.database.tables import embedding_ranges, galleries, job_checkpoints, job_lines, jobs
from app.settings import Settings

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Kind = Literal["train", "evaluate", "activate", "suggest", "link", "video"]
Queue = Literal["cpu", "gpu"]
QueueChoice = Literal["auto", "cpu", "gpu"]

UNFINISHED_STATUSES: tuple[Status, ...] = ("queued", "running")
_MAX_INTERRUPTIONS = 3


class LeaseLostError(BaseException):
    """The job was cancelled or claimed by another worker. Job code must not catch this."""


class ProcessLease(Protocol):
    """A child process's permission to write for a job, which its worker renews."""

    @property
    def active_job_query(self) -> sa.Select[int]:
        """A query that returns the job's id while the lease is valid."""

    def renew(self, connection: sa.Connection, seconds: float) -> None: ...


@dataclass(frozen=True)
class Lease:
    job_id: int
    attempt: int

    @property
    def ownership_condition(self) -> sa.ColumnElement[bool]:
        is_this_attempt = (jobs.c.id == self.job_id) & (jobs.c.attempts == self.attempt)
        return is_this_attempt & (jobs.c.status == "running")

    @property
    def active_job_query(self) -> sa.Select[int]:
        return sa.select(jobs.c.id).where(self.ownership_condition, ~jobs.c.cancel_requested)

    def renew(self, connection: sa.Connection, seconds: float) -> None:
        update = jobs.update().where(self.ownership_condition)
        connection.execute(update.values(lease_until=compute_expiry(seconds)))


class LeasedDatabase(Database):
    """A database whose write transactions check the lease, and lock it until they commit."""

    def __init__(self, settings: Settings, lease: ProcessLease) -> None:
        super().__init__(settings)
        self._lease_query = lease.active_job_query.with_for_update()
        # A host that crashed during a write would otherwise keep its locks for hours.
        timeout_ms = round(4000 * settings.job_lease_seconds)
        self._timeout_statement = f"SET LOCAL idle_in_transaction_session_timeout = {timeout_ms}"

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with super().write() as connection:
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql(self._timeout_statement)
            if connection.scalar(self._lease_query) is None:
                raise LeaseLostError
            yield connection


def append_log_line(
    connection: sa.Connection, job_id: int, message: str, metrics: Mapping[str, float] | None = None
) -> None:
    line = {"job_id": job_id, "at": datetime.now(UTC), "message": message.replace("\0", "")}
    connection.execute(job_lines.insert(), line | {"figures": metrics})


def update_job(connection: sa.Connection, job_id: int, **values: object) -> None:
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(**values))


def requeue_job(connection: sa.Connection, job_id: int, reason: str) -> None:
    """Requeue a cancelled or failed job, and log `reason`."""
    cleared_values = dict.fromkeys(("error", "finished_at", "announced_at", "switching_to"))
    update_job(
        connection, job_id, **cleared_values, status="queued", cancel_requested=False, losses=0
    )
    append_log_line(connection, job_id, f"Queued again, {reason}")


def compute_expiry(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)


_SELECT_ANY_QUEUED = sa.select(sa.exists().where(jobs.c.status == "queued"))


def find_oldest_queued(
    connection: sa.Connection, kinds: Collection[Kind], queues: Collection[str], is_fallback: bool
) -> int | None:
    """Return the oldest queued job's id. `is_fallback` adds the `gpu` queue if it has no worker."""
    if not connection.scalar(_SELECT_ANY_QUEUED):  # An idle worker polls, so this is prebuilt.
        return None
    in_queue = resolve_queue().in_(queues) | (~has_gpu_worker() if is_fallback else sa.false())
    is_eligible = jobs.c.kind.in_(kinds) & in_queue & (jobs.c.status == "queued")
    job_id: int | None = connection.scalar(sa.select(sa.func.min(jobs.c.id)).where(is_eligible))
    return job_id


def claim_job(connection: sa.Connection, job_id: int, seconds: float) -> Lease | None:
    """Lease the job for `seconds`. Return None unless it is queued, as for a duplicate message."""
    attempt = connection.scalar(
        jobs.update()
        .where(jobs.c.id == job_id, jobs.c.status == "queued")
        .values(
            status="running",
            stage=None,
            attempts=jobs.c.attempts + 1,
            lease_until=compute_expiry(seconds),
            started_at=sa.func.coalesce(
                jobs.c.started_at, sa.literal(datetime.now(UTC), jobs.c.started_at.type)
            ),
        )
        .returning(jobs.c.attempts)
    )
    return None if attempt is None else Lease(job_id, attempt)


def finish_job(connection: sa.Connection, job_id: int, status: Status, **values: object) -> None:
    """Set the job's final `status`, and cancel any model switch that it left unfinished."""
    final_values = {"status": status, "finished_at": datetime.now(UTC), "seconds_left": None}
    job = connection.execute(
        jobs.update()
        .where(jobs.c.id == job_id)
        .values(**final_values, stage=None, **values)
        .returning(jobs.c.gallery_id, jobs.c.switching_to, jobs.c.error)
    ).one()
    has_same_switch = sa.exists().where(
        jobs.c.gallery_id == job.gallery_id,
        jobs.c.switching_to == job.switching_to,
        jobs.c.status == "running",
    )
    if job.switching_to:
        connection.execute(embedding_ranges.delete().filter_by(job_id=job_id))
        is_abandoned = (galleries.c.id == job.gallery_id) & (
            galleries.c.next_model == job.switching_to
        )
        connection.execute(
            galleries.update().where(is_abandoned, ~has_same_switch).values(next_model=None)
        )
    if status == "succeeded":  # It cannot be resumed, and its plan contains identity names.
        connection.execute(job_checkpoints.delete().where(job_checkpoints.c.job_id == job_id))
    append_log_line(
        connection, job_id, f"{status.title()}: {job.error}" if job.error else status.title()
    )


def release_jobs(
    connection: sa.Connection, condition: sa.ColumnElement[bool], failure_cause: str | None
) -> None:
    """Requeue, cancel or fail running jobs. `failure_cause` is None after a graceful stop."""
    query = sa.select(jobs.c.id, jobs.c.cancel_requested, jobs.c.losses).where(condition)
    for job_id, is_cancelled, interruption_count in connection.execute(
        query.with_for_update()
    ).all():
        interruption_count += failure_cause is not None
        if is_cancelled:
            finish_job(connection, job_id, "cancelled")
        elif interruption_count > _MAX_INTERRUPTIONS:
            error = (
                f"abandoned after {interruption_count} interruptions; last cause: {failure_cause}"
            )
            finish_job(connection, job_id, "failed", error=error)
        else:
            cleared_values = dict.fromkeys(("announced_at", "stage", "seconds_left"))
            update_job(
                connection, job_id, **cleared_values, status="queued", losses=interruption_count
            )
            append_log_line(
                connection, job_id, f"Queued again, as {failure_cause or 'its worker was stopped'}"
            )


def is_lease_expired() -> sa.ColumnElement[bool]:
    return (jobs.c.status == "running") & (jobs.c.lease_until < datetime.now(UTC))
