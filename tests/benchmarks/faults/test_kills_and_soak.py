"""Short runs of the kill and soak scenarios, and tests that each invariant check can fail."""

import random
import subprocess
import sys

import psutil
import pytest
import sqlalchemy as sa

from app.database.galleries import lock_gallery
from app.database.tables import crops, galleries, images, jobs, vectors
from benchmarks.faults import soak, violations
from benchmarks.faults.deployment import run_deployment
from benchmarks.faults.jobs import wait_for_jobs
from benchmarks.faults.kills import KillTarget, run_kills
from benchmarks.faults.workload import open_workload
from tests.support.api_calls import assert_status
from tests.support.processes import needs_proc
from tests.support.stores import open_database

pytestmark = needs_proc


@pytest.fixture(scope="module")
def deployment():
    with run_deployment() as deployment:
        yield deployment


@pytest.fixture(scope="module")
def _workload(deployment):
    with open_workload(deployment, identity_count=15, seed=0) as workload:
        yield workload


@pytest.fixture
def workload(_workload):
    _workload.violation_log.violations.clear()
    return _workload


def test_killed_processes_lose_no_data(deployment, workload):
    kill_targets = [
        KillTarget("gateway", "ingest"),
        KillTarget("job", "training"),
        KillTarget("worker", "activation"),
    ]
    outcome = run_kills(deployment, workload, kill_targets, seed=1)
    assert workload.violation_log.violations == {}
    assert workload.client.interruption_counts["ingest"] > 0
    assert {job["kind"] for job in outcome.jobs if job["attempts"] > 1} == {"train", "activate"}
    assert workload.erased_ids
    assert len(workload.models) > 1


def test_a_mixed_load_has_no_rejections_or_violations(deployment, workload):
    initial_response_counts, rejection_counts = (
        workload.client.response_counts.copy(),
        workload.client.rejection_counts.total(),
    )
    monitors = soak.run_load(deployment, workload, seconds=1.5, seed=1)
    for job in workload.client.list_all_items("/jobs", status=["queued", "running"]):
        deployment.client.post(f"/jobs/{job['id']}/cancel")
    wait_for_jobs(workload)
    assert workload.violation_log.violations == {}
    assert workload.client.rejection_counts.total() == rejection_counts
    assert {"search", "jobs"} <= set(workload.client.response_counts - initial_response_counts)
    assert monitors["gateway"].readings["MB"][-1] > monitors["worker"].readings["MB"][-1] > 0


@pytest.mark.parametrize(("consumer_name", "has_leak"), [("kept.append", True), ("len", False)])
def test_growth_distinguishes_a_leak_from_temporary_allocations(consumer_name, has_leak):
    program = f"kept = []\nwhile input():\n    {consumer_name}(b'x' * 2**20)\n    print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        monitor = soak.ProcessMonitor(psutil.Process(child.pid))
        for _ in range(40):
            child.stdin.write(b"again\n")
            child.stdout.readline()
            monitor.record_reading()
        child.stdin.write(b"\n")
    assert (soak.compute_growth(monitor.readings["MB"]) > soak.MAX_GROWTH["MB"]) == has_leak


class TestViolationDetection:
    """Each test corrupts the database as a fault would, so these run last."""

    @pytest.fixture
    def inject_fault(self, deployment):
        def execute_statement(statement):
            with open_database(deployment.variables) as database, database.write() as connection:
                lock_gallery(connection, "default")
                connection.execute(statement)
                # Reload the index, as a model switch does.
                connection.execute(galleries.update().values(switches=galleries.c.switches + 1))

        return execute_statement

    def test_vectors_of_another_model_are_detected(self, deployment, workload, inject_fault):
        model, corrupted_id = (
            assert_status(deployment.client.get("/galleries/default"))["model"],
            max(workload.live_images),
        )
        condition = (vectors.c.image_id == corrupted_id) & (vectors.c.model == model)
        with open_database(deployment.variables) as database, database.read() as connection:
            original_data = connection.scalar(sa.select(vectors.c.data).where(condition))
        inject_fault(
            vectors.update().where(condition).values(data=original_data[4:] + original_data[:4])
        )
        workload.search_gallery(random.Random(0))
        inject_fault(vectors.update().where(condition).values(data=original_data))
        assert list(workload.violation_log.violations) == [violations.WRONG_MODEL_SCORE]

    def test_acknowledged_but_unapplied_erasure_is_detected(self, workload):
        image_id, image = workload.live_images.popitem()
        workload.erased_ids.add(image_id)
        workload.search_gallery(random.Random(0))
        assert "a search had" in str(
            workload.violation_log.violations[violations.ERASED_IMAGE_RETURNED]
        )
        workload.erased_ids.remove(image_id)
        workload.live_images[image_id] = image

    @pytest.mark.parametrize(
        ("column", "expected_text"),
        [
            (crops.c.image_id, "crop"),
            (vectors.c.image_id, "search lacked"),
            (images.c.id, "record"),
        ],
        ids=["crop", "vector", "record"],
    )
    def test_data_loss_is_detected(self, workload, inject_fault, column, expected_text):
        corrupted_id, image = max(workload.live_images.items())

        def run_checks():
            workload.check_image_intact(corrupted_id, image)
            workload.search_gallery(random.Random(0))

        run_checks()
        assert expected_text not in str(workload.violation_log.violations)
        inject_fault(column.table.delete().where(column == corrupted_id))
        run_checks()
        assert expected_text in str(workload.violation_log.violations[violations.IMAGE_LOST])

    def test_unfinished_and_failed_jobs_are_detected(self, deployment, workload, inject_fault):
        job = assert_status(deployment.client.post("/evaluate", json={"identities": "all"}), 202)
        update_job = jobs.update().where(jobs.c.id == job["id"])
        inject_fault(update_job.values(status="queued", finished_at=None))
        wait_for_jobs(workload, timeout_seconds=0)
        inject_fault(
            update_job.values(status="failed", error="KeyError", finished_at=jobs.c.created_at)
        )
        wait_for_jobs(workload)
        assert list(workload.violation_log.violations) == [
            violations.JOB_UNFINISHED,
            violations.JOB_FAILED,
        ]
