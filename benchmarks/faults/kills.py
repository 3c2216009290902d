"""Kills the gateway, the worker and jobs' processes with SIGKILL during their work.

The seed determines the kill targets and the workload. The exact timing is not deterministic.
"""

import itertools
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from app.database.connection import Database
from app.database.jobs import UNFINISHED_STATUSES
from app.database.tables import galleries, jobs
from benchmarks.faults import violations
from benchmarks.faults.deployment import DatabaseKind, Deployment, run_deployment_on
from benchmarks.faults.jobs import submit_activation, submit_training, wait_for_jobs
from benchmarks.faults.workload import Workload, open_workload
from benchmarks.support.report import Report
from tests.support.jobs import wait_until
from tests.support.processes import read_process_state
from tests.support.stores import open_database

ProcessRole = Literal["gateway", "worker", "job", "all"]
Phase = Literal["ingest", "erasure", "search", "training", "activation"]


class KillTarget(NamedTuple):
    process_role: ProcessRole
    phase: Phase


_REQUEST_PHASES: tuple[Phase, ...] = ("ingest", "erasure", "search")
_JOB_PHASES: tuple[Phase, ...] = ("training", "activation")
_PROCESS_ROLES: tuple[ProcessRole, ...] = ("gateway", "worker", "job", "all")
KILL_TARGETS = (
    *(KillTarget("gateway", phase) for phase in 2 * _REQUEST_PHASES),
    *(KillTarget("worker", phase) for phase in _REQUEST_PHASES),
    *(KillTarget(process_role, phase) for process_role in _PROCESS_ROLES for phase in _JOB_PHASES),
    KillTarget("all", "ingest"),
    KillTarget("all", "erasure"),
    KillTarget("worker", "ingest"),
)
# The probability that a job may finish before the next kill, so that activations complete.
_COMPLETION_PROBABILITIES = {"training": 0.2, "activation": 0.5}
# The maximum delay from a phase's start to the kill. It is reduced when a phase ends first.
_MAX_DELAYS = {"ingest": 0.05, "erasure": 0.01, "search": 0.01, "training": 1.5, "activation": 0.1}
_TIMEOUT_SECONDS = 180

_UNFINISHED_JOBS_QUERY = (
    sa.select(*jobs.c["id", "kind", "status", "stage", "switching_to"], galleries.c.next_model)
    .join_from(jobs, galleries, galleries.c.id == jobs.c.gallery_id)
    .where(jobs.c.status.in_(UNFINISHED_STATUSES))
)


def _is_in_phase(phase: Phase, job: sa.Row[*tuple[Any, ...]]) -> bool:
    """Return whether `job` is in `phase`. A starting or fully activated job is in neither."""
    if job.status != "running" or job.stage is None:
        return False
    if job.stage == "activating":
        return phase == "activation" and job.switching_to == job.next_model
    return phase == "training" and job.kind == "train"


class _KillInjector:
    def __init__(
        self, deployment: Deployment, database: Database, workload: Workload, seed: int
    ) -> None:
        self._deployment, self._database, self._workload = deployment, database, workload
        self._rng, self._delays = random.Random(seed), dict(_MAX_DELAYS)

    def _list_jobs(self) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        with self._database.read() as connection:
            return connection.execute(_UNFINISHED_JOBS_QUERY).all()

    def _is_phase_active(self, phase: Phase, job_id: int | None) -> bool:
        if phase in _REQUEST_PHASES:
            return self._workload.client.is_in_flight(phase)
        return any(job.id == job_id and _is_in_phase(phase, job) for job in self._list_jobs())

    def _ensure_job(self, phase: Phase) -> int | None:
        """Return a running job that can reach `phase`. Submit one if none is queued or running."""
        kind = "train" if phase == "training" else "activate"
        if matching_jobs := [job for job in self._list_jobs() if job.kind == kind]:
            return next((job.id for job in matching_jobs if job.status == "running"), None)
        if kind == "train":
            submit_training(self._workload, self._rng)
        else:
            submit_activation(self._workload)
        return None

    def _wait_for_phase(self, target: KillTarget) -> tuple[list[int], int | None]:
        """Wait for a random instant of the phase. Return the pids to kill, and any job id."""
        deployment, deadline = self._deployment, time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            # Look up the pids in advance, because the lookup is slow and phases are short.
            job_id, pids = None, {"gateway": deployment.gateway_pid}
            if target.phase in _JOB_PHASES:
                job_id = self._ensure_job(target.phase)
                pids["job"] = (job_id and deployment.find_job_process(job_id)) or 0
            if target.process_role in ("worker", "all"):
                pids["worker"] = deployment.worker_pid or 0
            # The row of a job outlives its killed process.
            while all(pid and read_process_state(pid) != "Z" for pid in pids.values()):
                if self._is_phase_active(target.phase, job_id):
                    time.sleep(self._rng.uniform(0, self._delays[target.phase]))
                    if self._is_phase_active(target.phase, job_id):
                        return [
                            pid
                            for name, pid in pids.items()
                            if target.process_role in (name, "all")
                        ], job_id
                    self._delays[target.phase] *= 0.7
                if time.monotonic() > deadline:
                    break
                time.sleep(0.001 if target.phase in _REQUEST_PHASES else 0.01)
            time.sleep(0.1)
        raise TimeoutError(
            f"timed out waiting for {target.phase} to kill the {target.process_role}"
        )

    def kill_in_phase(self, target: KillTarget) -> bool:
        """Kill `target`. Return whether a call or a job was verifiably interrupted in its phase."""
        target_pids, job_id = self._wait_for_phase(target)
        initial_count, was_interrupted = (
            self._workload.client.interruption_counts[target.phase],
            False,
        )
        with suppress(ProcessLookupError):
            for pid in target_pids:
                os.kill(pid, signal.SIGKILL)
            was_interrupted = self._is_phase_active(target.phase, job_id)
        self._deployment.reap_processes(*target_pids)
        is_gateway_killed = self._deployment.gateway_pid in target_pids
        self._deployment.start()
        if job_id and self._rng.random() < _COMPLETION_PROBABILITIES[target.phase]:
            wait_until(lambda: all(job.id != job_id for job in self._list_jobs()))
        if is_gateway_killed and target.phase in _REQUEST_PHASES:
            return self._workload.client.interruption_counts[target.phase] > initial_count
        return was_interrupted


@dataclass(frozen=True)
class Outcome:
    hit_counts: Counter[KillTarget]
    miss_count: int
    jobs: list[dict[str, Any]]


def run_kills(
    deployment: Deployment, workload: Workload, kill_targets: Sequence[KillTarget], seed: int
) -> Outcome:
    """Kill each target, retrying any kill that misses its phase."""
    hit_counts, miss_count = Counter[KillTarget](), 0
    with (
        open_database(deployment.variables) as database,
        workload.run_in_background(mean_interval=0.25),
    ):
        injector = _KillInjector(deployment, database, workload, seed)
        for target in kill_targets:
            while not injector.kill_in_phase(target):
                miss_count += 1
            hit_counts[target] += 1
    finished_jobs = wait_for_jobs(workload)
    workload.check_all_invariants()
    return Outcome(hit_counts, miss_count, finished_jobs)


def main(database: DatabaseKind, kills: int = 100, seed: int = 0, people: int = 60) -> None:
    """Inject KILLS kills under load, on a gallery of PEOPLE identities with 3 images each."""
    rng, report, start_time = random.Random(seed), Report(), time.monotonic()
    rounds = (rng.sample(KILL_TARGETS, len(KILL_TARGETS)) for _ in itertools.count())
    kill_targets = list(itertools.islice(itertools.chain.from_iterable(rounds), kills))
    with (
        run_deployment_on(database) as deployment,
        open_workload(deployment, identity_count=people, seed=seed) as workload,
    ):
        outcome = run_kills(deployment, workload, kill_targets, seed)

    for target in dict.fromkeys(KILL_TARGETS):
        report.add(
            f"kills of {target.process_role} during {target.phase}", outcome.hit_counts[target]
        )
    report.add("kills that interrupted their phase", outcome.hit_counts.total(), min_value=kills)
    report.add("kills that missed their phase", outcome.miss_count)
    report.add("images acknowledged", len(workload.live_images) + len(workload.erased_ids))
    report.add("images erased", len(workload.erased_ids), min_value=1)
    report.add("searches", workload.client.response_counts["search"])
    report.add("searches whose model was removed before the check", workload.unchecked_search_count)
    report.add("scores checked", workload.checked_score_count, min_value=1)
    report.add("models with checked scores", len(workload.models), min_value=2)
    for (kind, status), count in sorted(
        Counter((job["kind"], job["status"]) for job in outcome.jobs).items()
    ):
        report.add(f"{kind} jobs that {status}", count)
    resumed_count = sum(
        job["status"] == "succeeded" and job["attempts"] > 1 for job in outcome.jobs
    )
    report.add("jobs that succeeded after an interruption", resumed_count, min_value=1)
    workload.violation_log.report_violations(report, *violations.INVARIANTS)
    report.add("minutes", (time.monotonic() - start_time) / 60)
    report.finish()
