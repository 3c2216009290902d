"""A service with its worker, whose job processes a test can suspend at a chosen stage."""

import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from app.database.connection import Database
from app.database.tables import galleries, jobs
from tests.support.jobs import wait_until
from tests.support.processes import find_module_process, read_process_state
from tests.support.service import REID_EXECUTABLE, Service, build_environment


class WorkerProcess:
    """A `reid worker` subprocess."""

    def __init__(self, variables, *arguments):
        self._command, self._variables = [REID_EXECUTABLE, "worker", *arguments], variables

    def start(self):
        self.process = subprocess.Popen(self._command, env=build_environment(self._variables))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)


@dataclass
class JobDeployment:
    service: Service
    database: Database
    celery: WorkerProcess | None

    def find_worker_pid(self):
        if self.celery:
            return self.celery.process.pid
        return wait_until(lambda: find_module_process(self.service.process.pid, "worker.local"))

    def signal_worker(self, signal_number):
        """Send `signal_number` to the worker and restart it. `reid serve` restarts its own."""
        os.kill(self.find_worker_pid(), signal_number)
        if self.celery:
            self.celery.process.wait(60)
            self.celery.start()

    def read_job_row(self, job):
        """Return the row of `job`, with its gallery's `model` and `next_model`."""
        query = sa.select(jobs, galleries.c.model, galleries.c.next_model).join_from(
            jobs, galleries, galleries.c.id == jobs.c.gallery_id
        )
        with self.database.read() as connection:
            return connection.execute(query.where(jobs.c.id == job["id"])).one()

    def get_job_directory(self, job):
        return self.service.data_directory / "jobs" / str(job["id"])

    def _is_unlocked(self, job):
        try:
            if self.celery:
                query = sa.select(jobs.c.id).where(jobs.c.id == job["id"])
                with self.database.write() as connection:
                    connection.execute(query.with_for_update(nowait=True))
            else:
                with (
                    self.database.writer_lock.acquire(0.02),
                    closing(sqlite3.connect(self.database.file, timeout=0.02)) as sqlite_connection,
                ):
                    sqlite_connection.execute("BEGIN IMMEDIATE")
        except sa.exc.OperationalError, sa.exc.TimeoutError, sqlite3.OperationalError:
            return False
        return True

    def step_process_until(self, pid, job, predicate=lambda row: True):
        """Step `pid` until `predicate(row)` holds outside a write, and leave it stopped."""
        while True:
            os.kill(pid, signal.SIGSTOP)
            while read_process_state(pid) not in "TZ":
                time.sleep(0.001)
            if self._is_unlocked(job) and predicate(self.read_job_row(job)):
                return
            assert read_process_state(pid) != "Z", "the job exited before the predicate held"
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.015)

    @contextmanager
    def suspend_job(self, job, predicate):
        """Stop the job's process when `predicate(row)` holds, yield its id, then resume it."""
        pid = wait_until(
            lambda: find_module_process(self.find_worker_pid(), "worker.execute", job["id"])
        )
        try:
            self.step_process_until(pid, job, predicate)
            yield pid
        finally:
            if read_process_state(pid) == "T":
                os.kill(pid, signal.SIGCONT)


def match_stage(stage):
    return lambda row: row.stage == stage
