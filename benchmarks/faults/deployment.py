"""A gateway and its worker, which can be restarted after a kill."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks.faults.servers import Postgresql, Redis
from tests.support.jobs import wait_until
from tests.support.processes import find_module_process
from tests.support.service import (
    REID_EXECUTABLE,
    build_environment,
    create_local_client,
    find_free_port,
)


class DatabaseKind(StrEnum):
    """SQLite uses the local worker. PostgreSQL uses Redis and `reid worker`."""

    sqlite = "sqlite"
    postgresql = "postgresql"


class Deployment:
    """A gateway and its worker. With REID_LOCAL_WORKER off, no worker runs."""

    def __init__(self, log: Path, variables: dict[str, object]) -> None:
        self.log, self._port = log, find_free_port()
        # The lease is short, so that a lost job is requeued quickly.
        defaults = {"REID_MODEL": "gog", "REID_JOB_NICENESS": 0, "REID_JOB_LEASE_SECONDS": 2}
        self.variables = defaults | variables | {"REID_PORT": self._port}
        self.client: httpx.Client = create_local_client(f"http://127.0.0.1:{self._port}")
        has_separate_worker = "REID_BROKER_URL" in variables and variables.get(
            "REID_LOCAL_WORKER", True
        )
        self._commands = ["serve", "worker"] if has_separate_worker else ["serve"]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        """Start any process that is not running, and wait until the gateway is ready."""
        with self.log.open("a") as output:
            for command in self._commands:
                if command not in self._processes or self._processes[command].poll() is not None:
                    self._processes[command] = subprocess.Popen(
                        [REID_EXECUTABLE, command],
                        env=build_environment(self.variables),
                        stdout=output,
                        stderr=output,
                    )
        wait_until(self._is_ready)

    def _is_ready(self) -> bool:
        if self._processes["serve"].poll() is not None:
            raise RuntimeError(f"the gateway did not start:\n{self.log.read_text()[-3000:]}")
        try:
            return self.client.get("/ready").is_success
        except httpx.TransportError:
            return False

    def reap_processes(self, *pids: int) -> None:
        """Wait for each child process in `pids` to exit. Ignore other pids."""
        for process in self._processes.values():
            if process.pid in pids:
                process.wait()

    @property
    def running_pids(self) -> list[int | None]:
        """The pids of the live processes, for detecting a later exit."""
        return [
            *(process.pid for process in self._processes.values() if process.poll() is None),
            self.worker_pid,
        ]

    @property
    def gateway_pid(self) -> int:
        return self._processes["serve"].pid

    @property
    def worker_pid(self) -> int | None:
        if "worker" in self._processes:
            return self._processes["worker"].pid
        pid: int | None = find_module_process(self.gateway_pid, "worker.local")
        return pid

    def find_job_process(self, job_id: int) -> int | None:
        worker_pid = self.worker_pid
        return worker_pid and find_module_process(worker_pid, "worker.execute", job_id)

    def close(self) -> None:
        self.client.close()
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            process.wait()


@contextmanager
def run_deployment(**variables: object) -> Iterator[Deployment]:
    with TemporaryDirectory() as directory:
        defaults = {"REID_DATA_DIR": Path(directory, "data"), "REID_DETECTOR": "silhouettes"}
        variables = defaults | variables
        with closing(Deployment(Path(directory, "log"), variables)) as deployment:
            deployment.start()
            yield deployment


@contextmanager
def run_cluster(**variables: object) -> Iterator[tuple[Deployment, Postgresql, Redis]]:
    with (
        Postgresql() as database,
        Redis() as broker,
        run_deployment(
            REID_DATABASE_URL=database.url, REID_BROKER_URL=broker.url, **variables
        ) as deployment,
    ):
        yield deployment, database, broker


@contextmanager
def run_deployment_on(kind: DatabaseKind, **variables: object) -> Iterator[Deployment]:
    with ExitStack() as stack:
        if kind == DatabaseKind.sqlite:
            yield stack.enter_context(run_deployment(**variables))
        else:
            yield stack.enter_context(run_cluster(**variables))[0]
