"""Tests job progress, cancellation and interruption, on the local and Celery workers."""

import os
import signal
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

from app.database.tables import job_checkpoints, jobs, model_images, vectors
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    embed_files,
    get_match_response,
    list_all_items,
    upload_images,
)
from tests.support.deployment import WorkerProcess, match_stage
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
from tests.support.processes import needs_proc, read_process_state
from tests.support.stores import build_settings, fetch_rows
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery
from worker.runner import JobRunner

pytestmark = needs_proc


@pytest.fixture
def api(deployment):
    with deployment.service.create_gallery() as client:
        yield client


@pytest.fixture(scope="module")
def large_gallery(deployment):
    """A gallery of three batches, with the `result` of an uninterrupted training job."""
    with deployment.service.create_gallery() as client:
        populate_gallery(client, range(100))
        client.result = run_training(client, **FAST_TRAINING, activate="never")
        yield client


def submit_training(client, **body):
    return assert_status(client.post("/train", json=FAST_TRAINING | body), 202)


def list_job_models(client, job):
    models = list_all_items(client, "/models")
    return [
        model for model in models if model["training"] and model["training"]["job"] == job["id"]
    ]


def assert_matches_baseline(large_gallery, job):
    [model] = list_job_models(large_gallery, job)
    baseline = assert_status(large_gallery.get(f"/models/{large_gallery.result['model']}"))
    assert model["training"]["fingerprint"] == baseline["training"]["fingerprint"]
    actual_map = job["result"]["comparison"]["map"]["after"]
    assert actual_map == pytest.approx(large_gallery.result["comparison"]["map"]["after"], abs=0.1)


def count_vectors(deployment, model):
    query = sa.select(sa.func.count()).where(vectors.c.model == model)
    return fetch_rows(deployment.service.variables, query)[0][0]


@pytest.mark.parametrize("deployment", ["local"], indirect=True)
def test_a_job_reports_progress_and_cleans_up_its_files(deployment, api):
    populate_gallery(api, range(45))
    response = api.post("/train", json={"extractors": ["gog"]})
    snapshots = [job := assert_status(response, 202)]
    assert (job["status"], response.headers["location"]) == ("queued", f"/jobs/{job['id']}")
    with deployment.suspend_job(
        job, lambda row: row.stage == "fitting" and row.seconds_left is not None
    ):
        snapshots.append(fetch_job(api, job))
    wait_until(lambda: snapshots.append(fetch_job(api, job)) or snapshots[-1]["finished_at"])

    progress, job = [snapshot["progress"] for snapshot in snapshots], wait_for_job(api, job)
    assert progress == sorted(progress)
    assert 0 == progress[0] < progress[1] < progress[-1] == 1
    assert (snapshots[1]["status"], snapshots[1]["seconds_left"] > 0) == ("running", True)
    assert (job["attempts"], job["stage"], job["seconds_left"]) == (1, None, None)
    assert fetch_gallery(api)["model"] == job["result"]["model"] == f"auto-{job['id']}"
    lines = fetch_job_log(api, job)
    assert lines[0] == "Training on 75 of 135 images, with 20 identities held out"
    assert lines[-2:] == [f"Activated the model auto-{job['id']}", "Succeeded"]
    for action in ("cancel", "resume"):
        assert "succeeded" in assert_problem(api.post(f"/jobs/{job['id']}/{action}"), 409)
    wait_until(lambda: not deployment.get_job_directory(job).exists())
    checkpoint_query = sa.select(job_checkpoints).where(job_checkpoints.c.job_id == job["id"])
    assert not fetch_rows(deployment.service.variables, checkpoint_query)


def test_a_running_job_is_cancelled_and_resumed(deployment, large_gallery):
    job = submit_training(large_gallery, activate="never")
    with deployment.suspend_job(job, match_stage("extracting")) as pid:
        assert assert_status(large_gallery.post(f"/jobs/{job['id']}/cancel"))["cancel_requested"]
        wait_for_job(large_gallery, job, "cancelled")
        assert read_process_state(pid) == "Z"
    assert not list_job_models(large_gallery, job)
    wait_until(lambda: not deployment.get_job_directory(job).exists())

    job = wait_for_success(large_gallery, large_gallery.post(f"/jobs/{job['id']}/resume"))
    assert sum(line.startswith("Training on") for line in fetch_job_log(large_gallery, job)) == 1
    assert_matches_baseline(large_gallery, job)


def test_a_job_whose_process_is_killed_resumes_from_its_checkpoint(deployment, large_gallery):
    job = submit_training(large_gallery, activate="never")
    with deployment.suspend_job(job, match_stage("extracting")) as pid:
        time.sleep(2)  # Exceeds the checkpoint interval.
        deployment.step_process_until(
            pid, job, lambda _: (deployment.get_job_directory(job) / "done").exists()
        )
        extracted_count = int((deployment.get_job_directory(job) / "done").read_text())
        os.kill(pid, signal.SIGKILL)
    job = wait_for_job(large_gallery, job)
    lines = fetch_job_log(large_gallery, job)
    assert "was killed" in lines[1]
    assert (lines[2], extracted_count >= 128) == (
        f"Resuming, with {extracted_count} of 240 images extracted",
        True,
    )
    assert_matches_baseline(large_gallery, job)


@pytest.mark.parametrize(
    ("signal_number", "stage", "cause"),
    [
        (signal.SIGKILL, "fitting", "stopped sending heartbeats"),
        (signal.SIGTERM, "comparing", "was stopped"),
    ],
)
@pytest.mark.slow_with(deployment="local", signal_number=signal.SIGKILL)
def test_a_job_is_requeued_when_its_worker_exits(
    deployment, large_gallery, signal_number, stage, cause
):
    job = submit_training(large_gallery, activate="never")
    with deployment.suspend_job(job, match_stage(stage)) as pid:
        deployment.signal_worker(signal_number)
    wait_until(lambda: read_process_state(pid) == "Z")
    job = wait_for_job(large_gallery, job)
    assert job["attempts"] == 2
    assert f"Queued again, as its worker {cause}" in fetch_job_log(large_gallery, job)
    assert_matches_baseline(large_gallery, job)


def test_a_job_fails_after_four_killed_attempts(deployment, large_gallery):
    job = submit_training(large_gallery)
    for attempt in range(1, 5):
        wait_until(lambda attempt=attempt: fetch_job(large_gallery, job)["attempts"] == attempt)
        with deployment.suspend_job(job, lambda _: True) as pid:
            os.kill(pid, signal.SIGKILL)
    assert "memory" in wait_for_job(large_gallery, job, "failed")["error"]


def test_a_stalled_attempt_that_lost_its_lease_writes_nothing(deployment, large_gallery):
    job, stalled_pid = (
        submit_training(large_gallery, activate="never"),
        deployment.find_worker_pid(),
    )
    with deployment.suspend_job(job, match_stage("extracting")) as pid:
        deployment.step_process_until(stalled_pid, job)
        try:
            with WorkerProcess(deployment.service.variables):
                finished_job = wait_for_job(large_gallery, job)
            lines = fetch_job_log(large_gallery, job)
            os.kill(pid, signal.SIGCONT)
            wait_until(lambda: read_process_state(pid) == "Z")
        finally:
            os.kill(stalled_pid, signal.SIGCONT)
    wait_until(lambda: not Path(f"/proc/{pid}").exists())
    assert (
        fetch_job(large_gallery, job),
        fetch_job_log(large_gallery, job),
        finished_job["attempts"],
    ) == (
        finished_job,
        lines,
        2,
    )
    assert_matches_baseline(large_gallery, finished_job)


def test_images_erased_during_a_job_are_excluded(deployment, api):
    image_ids = list(populate_gallery(api, range(12)))
    job = submit_training(api, activate="always", holdout=0)
    with deployment.suspend_job(job, match_stage("extracting")):
        for image_id in image_ids[::5]:
            assert_status(api.delete(f"/gallery/{image_id}"), 204)
    model, remaining_ids = (
        wait_for_job(api, job)["result"]["model"],
        set(image_ids) - set(image_ids[::5]),
    )
    query = sa.select(model_images.c.image_id).where(model_images.c.model == model)
    assert {
        row.image_id for row in fetch_rows(deployment.service.variables, query)
    } == remaining_ids
    response = get_match_response(api, image=image_ids[1], k=100)
    assert (response["model"], response["searched"]) == (model, len(remaining_ids) - 1)
    assert response["matches"][0]["id"] == image_ids[2]


def test_erasing_the_images_fails_a_job_and_erasing_the_gallery_ends_it(deployment, api):
    populate_gallery(api, range(12), cameras=["door", "hall"])
    job = submit_training(api)
    with deployment.suspend_job(job, match_stage("extracting")):
        for camera in ("door", "hall"):
            assert_status(api.delete(f"/cameras/{camera}"), 204)
    error = wait_for_job(api, job, "failed")["error"]
    assert error == "training stopped: all of its images have been erased"

    populate_gallery(api, range(12))
    job = submit_training(api)
    with deployment.suspend_job(job, match_stage("fitting")) as pid:
        assert_status(api.delete(f"/galleries/{job['gallery']}"), 204)
    wait_until(
        lambda: read_process_state(pid) == "Z" and not deployment.get_job_directory(job).exists()
    )
    assert_problem(deployment.service.client.get(f"/jobs/{job['id']}"), 404)
    assert not list_job_models(deployment.service.client, job)
    assert not fetch_rows(
        deployment.service.variables, sa.select(jobs).where(jobs.c.id == job["id"])
    )


@pytest.mark.parametrize("deployment", ["local"], indirect=True)
def test_a_switch_during_a_job_is_not_reverted_by_that_job(deployment, api):
    populate_gallery(api, range(40))
    job = submit_training(api)
    with deployment.suspend_job(job, match_stage("comparing")):
        wait_for_success(api, api.post("/models/whos/activate"))
    result = wait_for_job(api, job)["result"]
    assert (result["activated"], fetch_gallery(api)["model"]) == (False, "whos")
    assert "another job switched" in result["reason"]


def test_an_activation_that_is_cancelled_resumed_and_killed_never_mixes_models(
    deployment, large_gallery
):
    model, probe = large_gallery.result["model"], draw_camera_jpeg(7, 1, 1)
    with (
        deployment.service.create_gallery() as api,
        deployment.service.create_gallery(model=model) as trained_client,
    ):
        samples_by_id = populate_gallery(
            api, range(150)
        )  # Four batches, so the job can stop between two.
        [probe_id] = upload_images(api, probe, path="/probes", camera="hall")
        initial_response = get_match_response(api, probe=probe_id)
        job = assert_status(api.post(f"/models/{model}/activate"), 202)
        with deployment.suspend_job(job, lambda _: count_vectors(deployment, model)):
            assert deployment.read_job_row(job).next_model == model
            assert get_match_response(api, probe=probe_id) == initial_response
            assert "about to" in assert_problem(api.delete(f"/models/{model}"), 409)
            assert_status(api.post(f"/jobs/{job['id']}/cancel"))
            wait_for_job(api, job, "cancelled")
        assert (deployment.read_job_row(job).model, deployment.read_job_row(job).next_model) == (
            "gog",
            None,
        )
        assert get_match_response(api, probe=probe_id) == initial_response

        samples_by_id |= populate_gallery(api, [200])
        assert_status(api.post(f"/jobs/{job['id']}/resume"), 202)
        with deployment.suspend_job(job, lambda row: row.next_model) as pid:
            samples_by_id |= populate_gallery(api, [201])
            assert_status(api.delete(f"/gallery/{samples_by_id.popitem()[0]}"), 204)
            os.kill(pid, signal.SIGKILL)
        responses = []
        while not fetch_job(api, job)["finished_at"]:
            samples_by_id |= populate_gallery(api, [300 + len(responses)], cameras=["door"])
            responses.append((len(samples_by_id), get_match_response(api, probe=probe_id, k=1000)))
            time.sleep(0.3)
        assert wait_for_job(api, job)["result"] == {"model": model, "previous_model": "gog"}
        responses.append((len(samples_by_id), get_match_response(api, probe=probe_id, k=1000)))

        files, scores = [draw_camera_jpeg(*sample) for sample in samples_by_id.values()], {}
        for name, client in (("gog", large_gallery), (model, trained_client)):
            probe_vector, *gallery_vectors = np.array(embed_files(client, probe, *files))
            scores[name] = dict(zip(samples_by_id, gallery_vectors @ probe_vector, strict=True))
    assert (responses[0][1]["model"], responses[-1][1]["model"]) == ("gog", model)
    for image_count, response in responses:
        actual = {item["id"]: item["score"] for item in response["matches"]}
        assert len(actual) == image_count
        assert actual == pytest.approx(
            {image_id: scores[response["model"]][image_id] for image_id in actual}, abs=5e-3
        )


@pytest.mark.parametrize("deployment", ["celery"], indirect=True)
def test_two_concurrent_identical_activations_both_succeed(deployment, api):
    populate_gallery(api, range(50))
    first_job = assert_status(api.post("/models/lomo/activate"), 202)
    with deployment.suspend_job(first_job, lambda row: row.next_model):
        wait_for_success(api, api.post("/models/lomo/activate"))
    assert wait_for_job(api, first_job)["result"] == {"model": "lomo", "previous_model": "gog"}


def test_maintenance_deletes_only_job_directories(tmp_path):
    for name in ("7", "applications"):
        (tmp_path / "jobs" / name).mkdir(parents=True)
    runner = JobRunner(build_settings({"REID_DATA_DIR": tmp_path}))
    with closing(runner.database):
        runner.run_maintenance()
    assert [directory.name for directory in (tmp_path / "jobs").iterdir()] == ["applications"]
