"""Runs a mixed load on a gallery of constant size, and checks for resource leaks.

A process's growth is the median of its readings in the last quarter of the run, minus the median in
the second quarter. The first quarter, in which caches fill, is excluded.
"""

import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import psutil

from app.settings import MEGABYTE
from benchmarks.faults import violations
from benchmarks.faults.deployment import DatabaseKind, Deployment, run_deployment_on
from benchmarks.faults.jobs import (
    list_unfinished_jobs,
    submit_activation,
    submit_training,
    wait_for_jobs,
)
from benchmarks.faults.workload import Workload, open_workload
from benchmarks.support.report import Report
from tests.support.jobs import wait_until

MAX_GROWTH = {"MB": 10, "open files": 10, "threads": 10}
_READING_COUNT = 400
# A head takes 110 KB per image, and the gateway caches up to three. Large heads would add noise to
# the measurement, while leaked small ones still accumulate.
_TRAINING_IMAGES = 30


def compute_growth(readings: Sequence[float]) -> float:
    quarter_length = len(readings) // 4
    second_quarter, last_quarter = (
        readings[quarter_length : 2 * quarter_length],
        readings[-quarter_length:],
    )
    return statistics.median(last_quarter) - statistics.median(second_quarter)


@dataclass
class ProcessMonitor:
    process: psutil.Process
    readings: dict[str, list[float]] = field(default_factory=dict)

    def record_reading(self) -> None:
        """Record resource usage. Raises if the process exited: a restart would hide a leak."""
        usage = self.process.memory_info().rss / MEGABYTE, self.process.num_fds()
        for name, value in zip(MAX_GROWTH, (*usage, self.process.num_threads()), strict=True):
            self.readings.setdefault(name, []).append(value)


def _submit_next_job(workload: Workload, rng: random.Random, job_index: int) -> None:
    """Submit training, evaluation and activation in rotation, and delete inactive models."""
    if job_index % 3 == 0:
        for model in workload.client.list_all_items("/models"):
            if model["training"] and not model["active"]:
                workload.client("jobs", f"DELETE /models/{model['name']}")
        submit_training(workload, rng, max_images=_TRAINING_IMAGES)
    elif job_index % 3 == 1:
        workload.client.request_json("jobs", "POST /evaluate", json={"identities": "all"})
    else:
        submit_activation(workload)


def run_load(
    deployment: Deployment, workload: Workload, seconds: float, seed: int
) -> dict[str, ProcessMonitor]:
    pids = {"gateway": deployment.gateway_pid, "worker": wait_until(lambda: deployment.worker_pid)}
    monitors = {name: ProcessMonitor(psutil.Process(pid)) for name, pid in pids.items()}
    rng, job_count, deadline = random.Random(seed), 0, time.monotonic() + seconds
    with workload.run_in_background(mean_interval=0.02):
        while time.monotonic() < deadline:
            if not list_unfinished_jobs(workload):
                _submit_next_job(workload, rng, job_count)
                job_count += 1
            for monitor in monitors.values():
                monitor.record_reading()
            time.sleep(max(0.1, seconds / _READING_COUNT))
    return monitors


def main(
    database: DatabaseKind = DatabaseKind.sqlite,
    minutes: float = 10,
    seed: int = 0,
    people: int = 100,
) -> None:
    """Run ingest, search, relabelling, erasure, lists and jobs on about 3 x PEOPLE images."""
    report = Report()
    with (
        run_deployment_on(database) as deployment,
        open_workload(deployment, identity_count=people, seed=seed) as workload,
    ):
        monitors = run_load(deployment, workload, 60 * minutes, seed)
        call_counts = workload.client.response_counts.copy()
        jobs = wait_for_jobs(workload)
        workload.check_all_invariants()

    for activity, count in sorted(call_counts.items()):
        report.add(f"calls: {activity}", count, min_value=1)
    report.add(
        "jobs that succeeded", sum(job["status"] == "succeeded" for job in jobs), min_value=1
    )
    report.add("images uploaded and erased", len(workload.erased_ids))
    report.add(
        "calls rejected with Retry-After", workload.client.rejection_counts.total(), max_value=0
    )
    for name, monitor in monitors.items():
        memory_readings = monitor.readings["MB"]
        deciles = (
            memory_readings[
                len(memory_readings) * index // 10 : len(memory_readings) * (index + 1) // 10
            ]
            for index in range(10)
        )
        print(f"{name}, MB in each tenth:", *(round(statistics.median(part)) for part in deciles))
        for unit, limit in MAX_GROWTH.items():
            report.add(
                f"{name}: growth, {unit}", compute_growth(monitor.readings[unit]), max_value=limit
            )
    # The two medians are half of the run's duration apart.
    min_leak_bytes = MAX_GROWTH["MB"] * MEGABYTE / (call_counts.total() / 2)
    report.add("smallest detectable leak, bytes per call", min_leak_bytes)
    workload.violation_log.report_violations(report, *violations.INVARIANTS)
    report.finish()
