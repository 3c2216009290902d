"""Sends the ids of queued jobs to Celery workers. A message may be lost or duplicated."""

import logging
import os
import ssl
from datetime import UTC, datetime, timedelta
from functools import cache

import sqlalchemy as sa
lazy from celery import Celery
lazy from kombu.exceptions import OperationalError
lazy from redis import RedisError

from app.database.connection import Database
from app.database.gpu_workers import resolve_queue
from app.database.jobs import append_log_line
from app.database.tables import jobs
from app.settings import Settings

TASK_NAME = "reid.run_job"
_WAITING_STAGE = "waiting for the broker"

log = logging.getLogger(__name__)


@cache
def get_celery_app(broker_url: str) -> Celery:
    """Return the Celery application through which every connection to the broker is made."""
    # These variables would override the configuration, and belong to another application.
    for variable in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[variable]
    app = Celery("reid", broker=broker_url, set_as_current=False)
    if broker_url.startswith("rediss://"):
        # kombu's default is CERT_NONE. `ssl_*` options in the URL replace this dictionary, and
        # redis-py then verifies the certificate and the host name by default.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    app.conf.update(
        task_ignore_result=True,
        task_default_queue="cpu",
        task_publish_retry=False,
        # With these two options, a busy worker prefetches no message that an idle one could run.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_connection_max_retries=None,
        broker_transport_options={
            "global_keyprefix": "reid:",
            "socket_connect_timeout": 2,
            "socket_timeout": 5,
        },
    )
    return app


def _mark_waiting(database: Database, job_ids: list[int], error: Exception) -> None:
    """Record the outage once for each job. The job stays due, so it is announced on recovery."""
    is_unmarked = jobs.c.id.in_(job_ids) & (jobs.c.status == "queued") & jobs.c.stage.is_(None)
    with database.read() as connection:
        if not connection.scalar(sa.select(sa.exists().where(is_unmarked))):
            return
    log.warning("Jobs stay queued until the broker responds: %s", error)
    with database.write() as connection:
        update = jobs.update().where(is_unmarked).values(stage=_WAITING_STAGE, announced_at=None)
        for job_id in connection.scalars(update.returning(jobs.c.id)).all():
            append_log_line(
                connection, job_id, "Waiting, as the broker (Redis) is not accepting messages"
            )


def announce_queued_jobs(database: Database, settings: Settings) -> None:
    """Send a message for each queued job that was not announced recently. Workers call this too."""
    if not settings.broker_url:
        return
    now = datetime.now(UTC)
    resend_before = now - timedelta(seconds=2 * settings.job_lease_seconds)
    is_due = (jobs.c.status == "queued") & sa.or_(
        jobs.c.announced_at.is_(None), jobs.c.announced_at < resend_before
    )
    with database.read() as connection:
        job_ids = list(connection.scalars(sa.select(jobs.c.id).where(is_due)))
    if not job_ids:
        return
    app = get_celery_app(settings.broker_url)
    try:
        with app.connection_for_write() as broker_connection:
            broker_connection.ensure_connection(max_retries=0)
            with database.write() as connection:
                update = jobs.update().where(is_due).values(announced_at=now)
                columns = jobs.c.id, resolve_queue(), jobs.c.stage
                rows = connection.execute(update.returning(*columns)).all()
            for job_id, queue, _ in sorted(map(tuple, rows)):
                app.send_task(TASK_NAME, [job_id], queue=queue, connection=broker_connection)
    except (OperationalError, RedisError) as error:
        _mark_waiting(database, job_ids, error)
    else:
        if waiting_ids := [job_id for job_id, _, stage in rows if stage]:
            is_marked = jobs.c.id.in_(waiting_ids) & (jobs.c.stage == _WAITING_STAGE)
            with database.write() as connection:
                connection.execute(jobs.update().where(is_marked).values(stage=None))
