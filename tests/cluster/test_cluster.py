"""Two gateways and two Celery workers that share PostgreSQL, Redis and S3, but no directory."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import sqlalchemy as sa

from app.database.connection import MIGRATION_LOCK_ID
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    embed_files,
    get_ids,
    post_files,
    search_by_file,
    upload_images,
)
from tests.support.deployment import JobDeployment, WorkerProcess, match_stage
from tests.support.jobs import (
    FAST_TRAINING,
    fetch_gallery,
    fetch_job,
    fetch_job_log,
    run_training,
    wait_for_job,
    wait_for_success,
    wait_until,
)
from tests.support.processes import find_module_process, needs_proc
from tests.support.service import run_reid_checked, run_service
from tests.support.stores import create_store, fetch_rows, open_database
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery
from tests.support.tiny_network import PREPROCESSING_OPTIONS, save_network
from tests.support.videos import encode_video, post_video

pytestmark = [needs_proc, pytest.mark.needs_postgresql, pytest.mark.needs_redis]

_LOCK_WAITER_COUNT = sa.text(
    "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database "
    "WHERE locktype = 'advisory' AND NOT granted AND d.datname = current_database()"
)


@contextmanager
def run_s3_server():
    """Run a mock S3 server. Yield its environment variables, and a function that lists keys."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    variables = {
        "REID_STORAGE_URL": "s3://reid/site",
        "AWS_ENDPOINT_URL": endpoint,
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            client = boto3.session.Session().client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="reid")

        def list_keys(prefix):
            response = client.list_objects_v2(Bucket="reid", Prefix=f"site/{prefix}/")
            return [entry["Key"] for entry in response.get("Contents", [])]

        yield variables, list_keys
    finally:
        server.stop()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    broker = os.environ["REID_TEST_BROKER_URL"]
    root = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        s3_variables, list_keys = stack.enter_context(run_s3_server())
        shared_variables = (
            stack.enter_context(create_store("postgresql", root / "tests")) | s3_variables
        )
        # No model is configured or downloadable, so each gateway selects a fallback.
        shared_variables |= {"REID_MODEL": "", "HF_HUB_OFFLINE": "1", "HF_HOME": root / "hub"}
        shared_variables |= {"REID_BROKER_URL": broker}
        database = stack.enter_context(open_database(shared_variables))

        def build_variables(name):
            return shared_variables | {"REID_DATA_DIR": root / name}

        with ThreadPoolExecutor() as pool:
            # The lock is held until all four processes have found the database empty.
            with database.write() as connection:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
                workers = [
                    stack.enter_context(
                        WorkerProcess(build_variables(f"worker-{index}"), "--concurrency", "1")
                    )
                    for index in range(2)
                ]
                futures = [
                    pool.submit(
                        stack.enter_context, run_service(**build_variables(f"gateway-{index}"))
                    )
                    for index in range(2)
                ]
                wait_until(lambda: connection.scalar(_LOCK_WAITER_COUNT) == 4)
            gateways = [future.result() for future in futures]
        yield SimpleNamespace(
            gateways=gateways,
            workers=workers,
            database=database,
            list_keys=list_keys,
            root=root,
            build_variables=build_variables,
        )


@pytest.fixture
def clients(cluster):
    """A client of each gateway, for one new gallery."""
    gateway_a, gateway_b = cluster.gateways
    with (
        gateway_a.create_gallery() as client_a,
        gateway_b.connect(client_a.params["gallery"]) as client_b,
    ):
        yield client_a, client_b


def find_job_deployment(cluster, job):
    def find_busy_worker():
        busy_workers = (
            worker
            for worker in cluster.workers
            if find_module_process(worker.process.pid, "worker.execute", job["id"])
        )
        return next(busy_workers, None)

    return JobDeployment(cluster.gateways[0], cluster.database, wait_until(find_busy_worker))


def assert_gateways_serve_model(clients, model, samples_by_id):
    probe = draw_camera_jpeg(3, 1)
    responses = [
        assert_status(post_files(client, "/match", probe, camera="hall")) for client in clients
    ]
    for response in responses:
        assert (response["model"], response["searched"]) == (model, len(samples_by_id))
        assert samples_by_id[response["matches"][0]["id"]][0] == 3
        assert response["matches"][0]["score"] == pytest.approx(1, abs=0.01)
    first_vector, second_vector = (np.array(embed_files(client, probe)) for client in clients)
    assert first_vector == pytest.approx(second_vector, abs=1e-5)


def test_replicas_that_start_together_migrate_once_and_agree_on_the_first_model(cluster):
    assert (
        len(fetch_rows(cluster.build_variables("tests"), sa.text("SELECT * FROM alembic_version")))
        == 1
    )
    for gateway in cluster.gateways:
        assert "Traceback" not in gateway.log
        assert fetch_gallery(gateway.client)["model"] == "gog"
    assert [worker.process.poll() for worker in cluster.workers] == [None, None]


def test_writes_and_deletes_are_immediately_visible_through_the_other_gateway(clients):
    def write_images(writer_index):
        client_a, client_b = clients if writer_index % 2 else clients[::-1]
        remaining_ids = []
        for person in range(6 * writer_index, 6 * writer_index + 6):
            [image_id] = upload_images(client_a, draw_person_jpeg(person))
            assert search_by_file(client_b, draw_person_jpeg(person), k=1)[0]["id"] == image_id
            if person % 2:
                assert_status(client_a.delete(f"/gallery/{image_id}"), 204)
                assert image_id not in get_ids(
                    search_by_file(client_b, draw_person_jpeg(person), k=100)
                )
            else:
                remaining_ids.append(image_id)
        return remaining_ids

    with ThreadPoolExecutor(4) as pool:
        remaining_ids = sorted(
            image_id for batch in pool.map(write_images, range(4)) for image_id in batch
        )
    assert [sorted(get_ids(search_by_file(client, k=100))) for client in clients] == [
        remaining_ids,
        remaining_ids,
    ]


def test_model_switches_are_immediately_visible_on_both_gateways(cluster, clients):
    client_a, client_b = clients
    samples_by_id = populate_gallery(client_a, range(8))
    save_network(file := cluster.root / "cells.onnx")

    def add_model_from_machine(machine):
        run_reid_checked(
            "models", "add", file, *PREPROCESSING_OPTIONS, **cluster.build_variables(machine)
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(add_model_from_machine, ["laptop-0", "laptop-1"]))
    file.unlink()
    assert len(cluster.list_keys("networks")) == 3  # The graph, its spec and the manifest.
    wait_for_success(client_a, client_a.post("/models/cells/activate"))
    assert_gateways_serve_model(clients, "cells", samples_by_id)

    model = run_training(
        client_b, **FAST_TRAINING, extractors=["cells"], holdout=0, activate="always"
    )["model"]
    assert_gateways_serve_model(clients, model, samples_by_id)

    head_key = f"site/heads/{assert_status(client_b.get(f'/models/{model}'))['head']['sha256']}"
    assert head_key in cluster.list_keys("heads")
    client_a, client_b = (gateway.client for gateway in cluster.gateways)
    assert_status(client_a.delete(f"/galleries/{clients[0].params['gallery']}"), 204)
    wait_until(
        lambda: head_key not in cluster.list_keys("heads")
    )  # The file contained the erased images' descriptors.
    assert_problem(client_b.get(f"/models/{model}"), 404)
    assert len(cluster.list_keys("networks")) == 3


def test_two_jobs_run_concurrently_and_exactly_once(cluster, clients):
    client_a, client_b = clients
    populate_gallery(client_a, range(6))
    first_job = assert_status(client_a.post("/evaluate"), 202)
    with find_job_deployment(cluster, first_job).suspend_job(first_job, lambda _: True):
        second_job = wait_for_success(client_b, client_b.post("/evaluate"))
        assert fetch_job(client_b, first_job)["status"] == "running"
    for job in (wait_for_job(client_b, first_job), second_job):
        assert (job["attempts"], fetch_job_log(client_a, job)) == (1, ["Succeeded"])


def test_a_worker_tracks_a_video_and_no_copy_is_kept(cluster, clients, tmp_path):
    client_a, client_b = clients
    path = encode_video(tmp_path / "door.mp4")
    result = wait_for_success(client_b, post_video(client_a, path))["result"]
    assert result["track_count"] == 2
    assert not cluster.list_keys("videos")
    assert wait_for_job(client_b, {"id": result["link_job"]})["result"]["person_count"] == 2
    wait_until(lambda: not list(cluster.root.glob("worker-*/jobs/**/video")))
    assert not list(cluster.root.glob("*/videos/*"))


def test_a_job_resumes_on_the_other_worker_and_its_checkpoints_are_deleted(cluster, clients):
    client_a, client_b = clients
    samples_by_id = populate_gallery(client_a, range(8))
    job = assert_status(
        client_a.post("/train", json=FAST_TRAINING | {"holdout": 0, "activate": "always"}), 202
    )
    deployment = find_job_deployment(cluster, job)
    with deployment.suspend_job(job, match_stage("fitting")):
        assert cluster.list_keys("checkpoints")
        deployment.celery.process.terminate()
        deployment.celery.process.wait(60)
    job = wait_for_job(client_b, job)
    assert "Resuming, with 24 of 24 images extracted" in fetch_job_log(client_b, job)
    assert_gateways_serve_model(clients, job["result"]["model"], samples_by_id)
    wait_until(lambda: not cluster.list_keys("checkpoints"))
    deployment.celery.start()
