"""Submits training and activation jobs, and checks their final status."""

import random
import time
from typing import Any

from benchmarks.faults.violations import JOB_FAILED, JOB_UNFINISHED
from benchmarks.faults.workload import Workload

# These descriptors have the same dimension, so mixing them would raise no error.
_DESCRIPTORS = ("gog", "lomo", "whos")
_TRAINING_REQUESTS = ({"method": "auto"}, {"method": "mkssl", "rounds": 1})
# Expected errors: a job reached its attempt limit, or two activations ran concurrently.
_EXPECTED_CAUSES = ("given up after", "concurrent activation", "was switched to")


def submit_training(workload: Workload, rng: random.Random, **options: object) -> dict[str, Any]:
    body = {
        **rng.choice(_TRAINING_REQUESTS),
        "extractors": ["gog"],
        "activate": "always",
        **options,
    }
    job: dict[str, Any] = workload.client.request_json("jobs", "POST /train", json=body)
    return job


def submit_activation(workload: Workload) -> dict[str, Any]:
    """Submit the activation of a model that has no stored vectors, preferring the slowest."""
    gallery = workload.client.request_json("jobs", "GET /galleries/default")
    model = next(
        name for name in _DESCRIPTORS if name not in (gallery["model"], gallery["previous_model"])
    )
    job: dict[str, Any] = workload.client.request_json("jobs", f"POST /models/{model}/activate")
    return job


def list_unfinished_jobs(workload: Workload) -> list[dict[str, Any]]:
    return workload.client.list_all_items("/jobs", status=["queued", "running"])


def wait_for_jobs(
    workload: Workload, timeout_seconds: float = 180, extra_expected_cause: str = "\0"
) -> list[dict[str, Any]]:
    """Wait for every job to finish, record violations, and return all jobs."""
    deadline = time.monotonic() + timeout_seconds
    while list_unfinished_jobs(workload) and time.monotonic() < deadline:
        time.sleep(0.1)
    jobs = workload.client.list_all_items("/jobs")
    for job in jobs:
        description = (
            f"job {job['id']}, {job['kind']}, is {job['status']}: {job['error'] or job['stage']}"
        )
        workload.violation_log.check_invariant(job["finished_at"], JOB_UNFINISHED, description)
        if job["status"] == "failed":
            is_expected = any(
                cause in job["error"] for cause in (*_EXPECTED_CAUSES, extra_expected_cause)
            )
            workload.violation_log.check_invariant(is_expected, JOB_FAILED, description)
    return jobs
