"""The registrations of workers that have a GPU, and the routing of jobs that prefer one."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from app.database.tables import gpu_workers, jobs

# The stored queue of a job that goes to `gpu` while a GPU worker is registered, or else to `cpu`.
AUTOMATIC_QUEUE = "auto"


def register_gpu_worker(connection: sa.Connection, worker_id: str, seconds: float) -> None:
    """Register `worker_id` for the next `seconds`, and delete expired registrations."""
    now = datetime.now(UTC)
    is_stale = (gpu_workers.c.id == worker_id) | (gpu_workers.c.expires_at < now)
    connection.execute(gpu_workers.delete().where(is_stale))
    row = {"id": worker_id, "expires_at": now + timedelta(seconds=seconds)}
    connection.execute(gpu_workers.insert(), row)


def has_gpu_worker() -> sa.ColumnElement[bool]:
    return sa.exists().where(gpu_workers.c.expires_at > datetime.now(UTC))


def resolve_queue() -> sa.ColumnElement[str]:
    """Return an expression for the queue, `cpu` or `gpu`, that a job's row belongs to now."""
    return sa.case(
        (jobs.c.queue != AUTOMATIC_QUEUE, jobs.c.queue), (has_gpu_worker(), "gpu"), else_="cpu"
    )
