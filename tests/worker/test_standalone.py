"""Tests `reid worker` on Celery: queues, duplicate messages and broker outages."""

import signal

import pytest
import redis

from app.database.gpu_workers import register_gpu_worker
from app.queue.broker import TASK_NAME, get_celery_app
from benchmarks.faults.servers import REDIS, Redis
from tests.models.training.synthetic_tasks import write_osnet_file
from tests.support.api_calls import (
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    sqlite_only,
    upload_images,
)
from tests.support.deployment import WorkerProcess
from tests.support.jobs import fetch_job, fetch_job_log, wait_for_job, wait_for_success, wait_until
from tests.support.service import run_reid, run_service
from tests.support.stores import open_database
from tests.support.synthetic_cameras import populate_gallery

postgresql_only = pytest.mark.parametrize("database", ["postgresql"])


def submit_evaluation(client, **body):
    upload_images(client, draw_person_jpeg(0, 0), draw_person_jpeg(0, 1), identity="ada")
    return assert_status(client.post("/evaluate", json=body), 202)


@pytest.mark.parametrize("uses_broker", [False, True])
@postgresql_only
def test_worker_consumes_only_its_queues(store, broker, uses_broker):
    store |= {"REID_BROKER_URL": broker} if uses_broker else {"REID_LOCAL_WORKER": "false"}
    with run_service(**store) as service:
        api = service.client
        cancelled_job, gpu_job, cpu_job = (
            submit_evaluation(api),
            submit_evaluation(api, queue="gpu"),
            submit_evaluation(api),
        )
        assert (
            assert_status(api.post(f"/jobs/{cancelled_job['id']}/cancel"))["status"] == "cancelled"
        )
        with WorkerProcess(store, "--queues", "cpu") as worker:
            wait_for_job(api, cpu_job)
            assert get_ids(list_all_items(api, "/jobs", status="queued")) == [gpu_job["id"]]
        assert worker.process.returncode == 0
        with WorkerProcess(store, "--queues", "gpu"):
            wait_for_job(api, gpu_job)
        assert [job["attempts"] for job in list_all_items(api, "/jobs", limit=2)] == [1, 1, 0]


@pytest.mark.parametrize("uses_broker", [False, True])
@postgresql_only
def test_network_training_waits_for_a_gpu_worker_only_while_one_is_registered(
    store, broker, uses_broker, tmp_path
):
    store |= {"REID_BROKER_URL": broker} if uses_broker else {"REID_LOCAL_WORKER": "false"}
    store |= {
        "REID_DEVICE": "cpu",
        "REID_JOB_LEASE_SECONDS": "3",
        "REID_MODEL": write_osnet_file(tmp_path),
    }
    with run_service(**store) as service, open_database(store) as database:
        api = service.client
        populate_gallery(api, range(4))
        with database.write() as connection:
            register_gpu_worker(connection, "gpu-host", 600)
        auto_queue_job = assert_status(
            api.post("/train", json={"method": "supervised", "holdout": 0}), 202
        )
        gpu_job, cpu_job = submit_evaluation(api, queue="gpu"), submit_evaluation(api)
        assert [job["queue"] for job in (auto_queue_job, gpu_job, cpu_job)] == [
            "auto",
            "gpu",
            "cpu",
        ]
        with WorkerProcess(store):
            wait_for_job(api, cpu_job)
            assert get_ids(list_all_items(api, "/jobs", status="queued")) == [
                gpu_job["id"],
                auto_queue_job["id"],
            ]
            with database.write() as connection:
                register_gpu_worker(connection, "gpu-host", -1)
            wait_until(lambda: fetch_job(api, auto_queue_job)["attempts"])
            assert fetch_job(api, gpu_job)["status"] == "queued"


@postgresql_only
def test_duplicate_and_unknown_messages_do_not_rerun_jobs(store, broker):
    store["REID_BROKER_URL"] = broker

    def deliver_messages(*job_ids):
        for job_id in job_ids:
            get_celery_app(broker).send_task(TASK_NAME, [job_id], queue="cpu")

    with WorkerProcess(store), WorkerProcess(store), run_service(**store) as service:
        api = service.client
        job = submit_evaluation(api)
        deliver_messages(job["id"], 10**6, job["id"], job["id"])
        finished_job = wait_for_job(api, job)
        deliver_messages(job["id"], job["id"])
        wait_for_success(api, api.post("/evaluate"))
        assert (fetch_job(api, job), finished_job["attempts"], fetch_job_log(api, job)) == (
            finished_job,
            1,
            ["Succeeded"],
        )


@pytest.mark.skipif(not REDIS, reason="redis-server is not installed")
@sqlite_only
def test_jobs_complete_after_the_broker_hangs_and_loses_messages(store):
    with Redis() as server:
        store |= {"REID_BROKER_URL": server.url, "REID_JOB_LEASE_SECONDS": 2}
        with run_service(**store) as service:
            api = service.client
            lost_job = submit_evaluation(api)
            with redis.Redis("127.0.0.1", server.port) as client:
                assert client.llen("reid:cpu") == 1
            server.process.send_signal(signal.SIGSTOP)
            unacknowledged_job = submit_evaluation(api)
            server.stop()
            unsent_job = submit_evaluation(api)
            assert service.log.count("until the broker responds") == 2
            assert fetch_job(api, unsent_job)["stage"] == "waiting for the broker"
            with WorkerProcess(store):
                server.start()
                jobs = [
                    wait_for_job(api, job) for job in (lost_job, unacknowledged_job, unsent_job)
                ]
                assert [job["attempts"] for job in jobs] == [1, 1, 1]
            assert sum("as the broker" in line for line in fetch_job_log(api, unsent_job)) == 1


@pytest.mark.parametrize(
    ("arguments", "variables", "expected_text"),
    [
        (["--queues", "tpu"], {}, "cpu and gpu"),
        ([], {"REID_BROKER_URL": "memory://"}, "REID_BROKER_URL: specify a Redis URL"),
        ([], {"REID_STORAGE_URL": "models"}, "REID_STORAGE_URL must be a URL"),
    ],
)
@sqlite_only
def test_error_names_the_invalid_option_or_setting(store, arguments, variables, expected_text):
    result = run_reid("worker", *arguments, **store, **variables)
    assert result.returncode == 1
    assert expected_text in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert "Traceback" not in result.stderr
