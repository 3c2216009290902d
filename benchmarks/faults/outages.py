"""Stops Redis and PostgreSQL, and fills the disk, while a gateway and a worker are running."""

import itertools
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
from PIL import Image

from benchmarks.faults import violations
from benchmarks.faults.deployment import Deployment, run_cluster, run_deployment
from benchmarks.faults.jobs import submit_activation, submit_training, wait_for_jobs
from benchmarks.faults.retrying_client import is_retryable_problem
from benchmarks.faults.servers import Postgresql, Redis, SmallDisk, mount_small_disk
from benchmarks.faults.workload import Workload, open_workload
from benchmarks.support.report import Report
from tests.support.api_calls import draw_person_jpeg, encode_test_image, post_files
from tests.support.jobs import wait_until

UNCLEAR_ERROR = "responses that did not name the cause"
UNEXPECTED_REJECTION = "requests rejected unnecessarily"
RECOVERY_FAILURE = "failures without automatic recovery"

_DISK_MEGABYTES = 128


def _generate_noise_image(seed: int) -> bytes:
    """Return a random crop that takes 200 KB to store."""
    pixels = np.random.default_rng(seed).integers(0, 256, (384, 176, 3), dtype=np.uint8)
    return bytes(encode_test_image(Image.fromarray(pixels), compress_level=0))


class OutageTrial:
    """Injects outages of at least `seconds`. `recovery_seconds_by_outage` has the results."""

    def __init__(self, deployment: Deployment, workload: Workload, seconds: float) -> None:
        self._deployment, self.workload, self._seconds = deployment, workload, seconds
        self._client, self._rng = deployment.client, random.Random(0)
        self._check_invariant = workload.violation_log.check_invariant
        wait_until(lambda: deployment.worker_pid)
        self._initial_pids = deployment.running_pids
        self._seeds = itertools.count()
        self.recovery_seconds_by_outage: dict[str, float] = {}

    def _expect_rejection(self, response: httpx.Response, *expected_texts: str) -> None:
        description = f"{response.request.method} {response.url.path}: {response.text}"
        self._check_invariant(
            is_retryable_problem(response, *expected_texts), UNCLEAR_ERROR, description
        )

    def _expect_success(self, response: httpx.Response) -> None:
        description = f"{response.request.method} {response.url.path}: {response.text}"
        self._check_invariant(response.is_success, UNEXPECTED_REJECTION, description)

    def _fetch_job(self, job: dict[str, Any]) -> dict[str, Any]:
        current_job: dict[str, Any] = self.workload.client.request_json(
            "jobs", f"GET /jobs/{job['id']}"
        )
        return current_job

    def _check_reads(self) -> None:
        for path in ("/ready", "/metrics", "/gallery", "/identities", "/jobs"):
            self._expect_success(self._client.get(path))
        self._expect_success(post_files(self._client, "/match", draw_person_jpeg()))
        self.workload.search_gallery(self._rng)

    def _check_recovery(self, outage: str, job: dict[str, Any]) -> None:
        """Check that `job` succeeds, acknowledged data is intact, and no process restarted."""
        start_time = time.monotonic()
        wait_for_jobs(self.workload, extra_expected_cause="disk is full")
        self.recovery_seconds_by_outage[outage] = time.monotonic() - start_time
        job = self._fetch_job(job)
        self._check_invariant(job["status"] == "succeeded", RECOVERY_FAILURE, f"{outage}: {job}")
        self.workload.upload_images(1)
        self.workload.check_all_invariants()
        is_unchanged = self._deployment.running_pids == self._initial_pids
        self._check_invariant(is_unchanged, RECOVERY_FAILURE, f"{outage}: a process has exited")

    def stop_redis(self, redis: Redis) -> None:
        with self.workload.run_in_background(mean_interval=0.2):
            redis.stop()
            job = submit_activation(self.workload)
            time.sleep(self._seconds)
            queued_job = self._fetch_job(job)
            self._check_invariant(
                "broker" in str(queued_job["stage"]), UNCLEAR_ERROR, str(queued_job)
            )
            self._check_reads()
            self._expect_success(post_files(self._client, "/probes", draw_person_jpeg()))
            redis.start()
        self._check_recovery("Redis stopped", job)

    def stop_postgresql(self, postgresql: Postgresql) -> None:
        """Stop PostgreSQL while a job runs, and check the responses and the recovery."""
        with self.workload.run_in_background(mean_interval=0.2):
            job = submit_activation(self.workload)
            wait_until(lambda: self._fetch_job(job)["status"] != "queued")
            postgresql.stop()
            for path in ("/ready", "/gallery", "/jobs"):
                self._expect_rejection(self._client.get(path), "database")
            for path in ("/gallery", "/match"):
                self._expect_rejection(
                    post_files(self._client, path, draw_person_jpeg()), "database"
                )
            self._expect_rejection(self._client.delete("/gallery/0"), "database")
            self._expect_rejection(self._client.post("/train"), "database")
            self._expect_success(self._client.get("/health"))
            time.sleep(self._seconds)
            postgresql.start()
        self._check_recovery("PostgreSQL stopped", job)

    def _list_noise_ids(self) -> list[int]:
        return [
            item["id"] for item in self.workload.client.list_all_items("/probes", identity="noise")
        ]

    def _upload_until_disk_full(self) -> list[int]:
        """Upload large probes until the disk is full. The rejected upload must store nothing."""
        stored_ids = self._list_noise_ids()
        for _ in range(_DISK_MEGABYTES * 10):
            response = post_files(
                self._client, "/probes", _generate_noise_image(next(self._seeds)), identity="noise"
            )
            if not response.is_success:
                break
            stored_ids += [item["id"] for item in response.json()["items"]]
        self._expect_rejection(response, "disk is full")
        listed_ids = self._list_noise_ids()
        self._check_invariant(
            listed_ids == stored_ids,
            violations.WRONG_RESPONSE,
            f"{listed_ids} are listed, not {stored_ids}",
        )
        return stored_ids

    def fill_database(self, disk: SmallDisk, *, must_allow_erasure: bool) -> None:
        """Fill the database's disk with uploads, and refill any freed space with another file."""
        job = submit_activation(self.workload)
        disk.fill_disk(free_bytes=8 << 20)
        stored_ids = self._upload_until_disk_full()
        self._check_reads()
        for path in (*(f"/probes/{probe_id}" for probe_id in stored_ids[:3]), "/identities/noise"):
            disk.fill_disk()
            response = self._client.delete(path)
            if must_allow_erasure or response.is_success:
                self._expect_success(response)
            else:
                self._expect_rejection(response, "disk is full")
        disk.fill_disk()
        self._upload_until_disk_full()
        with self.workload.run_in_background(mean_interval=0.2):
            time.sleep(self._seconds)
            disk.free_space()
        self._client.post(f"/jobs/{job['id']}/resume")  # In case its failure was recorded.
        self._check_recovery("the database's disk full", job)

    def fill_data_directory(self, disk: SmallDisk) -> None:
        """Fill the data directory's disk, so that job files and large bodies cannot be written."""
        disk.fill_disk()
        self._expect_rejection(
            post_files(self._client, "/match", draw_person_jpeg().ljust(20 << 20, b"\0")),
            "disk is full",
        )
        self._check_reads()
        self.workload.upload_images(1)
        job = submit_training(self.workload, self._rng)
        error = wait_until(
            lambda: (current_job := self._fetch_job(job))["finished_at"] and current_job
        )["error"]
        self._check_invariant(
            "disk is full" in str(error), UNCLEAR_ERROR, f"the training's error is {error}"
        )
        disk.free_space()
        self._expect_success(self._client.post(f"/jobs/{job['id']}/resume"))
        self._check_recovery("the data directory's disk full", job)


@contextmanager
def _open_trial(deployment: Deployment, seconds: float) -> Iterator[OutageTrial]:
    with open_workload(deployment, identity_count=12, seed=0) as workload:
        yield OutageTrial(deployment, workload, seconds)


def run_stopped_servers(seconds: float) -> OutageTrial:
    with (
        run_cluster() as (deployment, postgresql, redis),
        _open_trial(deployment, seconds) as trial,
    ):
        trial.stop_redis(redis)
        trial.stop_postgresql(postgresql)
    return trial


def run_full_data_directory(seconds: float) -> OutageTrial:
    with mount_small_disk(_DISK_MEGABYTES) as disk, TemporaryDirectory() as database_directory:
        url = f"sqlite:///{database_directory}/reid.db"
        with (
            run_deployment(
                REID_DATA_DIR=disk.directory / "data", REID_DATABASE_URL=url
            ) as deployment,
            _open_trial(deployment, seconds) as trial,
        ):
            trial.fill_data_directory(disk)
    return trial


def run_full_sqlite(seconds: float) -> OutageTrial:
    with (
        mount_small_disk(_DISK_MEGABYTES) as disk,
        run_deployment(REID_DATA_DIR=disk.directory / "data") as deployment,
        _open_trial(deployment, seconds) as trial,
    ):
        trial.fill_database(disk, must_allow_erasure=True)
    return trial


def run_full_postgresql(seconds: float) -> OutageTrial:
    """Fill PostgreSQL's tablespace. A full write-ahead log disk would stop the server."""
    with mount_small_disk(_DISK_MEGABYTES) as disk, Postgresql() as server, Redis() as broker:
        url = server.create_database_in(disk.directory / "tables")
        with (
            run_deployment(REID_DATABASE_URL=url, REID_BROKER_URL=broker.url) as deployment,
            _open_trial(deployment, seconds) as trial,
        ):
            trial.fill_database(disk, must_allow_erasure=False)
    return trial


def main(seconds: float = 20) -> None:
    """Each outage lasts SECONDS. Requires permission to mount a tmpfs."""
    report = Report()
    for run_scenario in (
        run_stopped_servers,
        run_full_sqlite,
        run_full_postgresql,
        run_full_data_directory,
    ):
        print(run_scenario.__name__.replace("_", " "))
        trial = run_scenario(seconds)
        for cause, count in trial.workload.client.rejection_counts.items():
            report.add(f"rejected: {cause.partition(';')[0]}", count)
        for outage, recovery_seconds in trial.recovery_seconds_by_outage.items():
            report.add(
                f"{outage}: seconds from its end to a finished job", recovery_seconds, max_value=60
            )
        trial.workload.violation_log.report_violations(
            report, UNCLEAR_ERROR, UNEXPECTED_REJECTION, RECOVERY_FAILURE, *violations.INVARIANTS
        )
    report.finish()
