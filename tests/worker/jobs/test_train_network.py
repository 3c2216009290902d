"""POST /train with the methods that train a network."""

import io
import os
import signal

import pytest
import safetensors.torch
import timm
from PIL import Image

from models.training.settings import STUDENT_BACKBONE, get_default_backbone
from tests.models.training.synthetic_tasks import write_osnet_file
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    list_all_items,
    search_by_file,
    upload_images,
)
from tests.support.deployment import JobDeployment
from tests.support.jobs import (
    FAST_TRAINING,
    fetch_gallery,
    fetch_job,
    fetch_job_log,
    run_training,
    wait_for_job,
    wait_for_success,
)
from tests.support.processes import needs_proc
from tests.support.service import run_reid_checked, run_service
from tests.support.stores import create_store, open_database
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery
from tests.worker.jobs.test_train import fetch_training_images
from tests.worker.test_export import hub  # noqa: F401

SHORT_SELF_TRAINING = {
    "method": "self-train",
    "min_images": 0,
    "max_epochs": 2,
    "clusterings": 2,
    "activate": "never",
}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """A service on a small random OSNet, whose checkpoints go to shared storage."""
    directory = tmp_path_factory.mktemp("networks")
    with create_store("sqlite", directory / "data") as variables:
        variables |= {"REID_MODEL": "small", "REID_STORAGE_URL": (directory / "bucket").as_uri()}
        variables |= {"REID_PRECISION": "float32"}  # Skips each new network's precision test.
        run_reid_checked(
            "models", "add", write_osnet_file(directory), "--size", "64x32", **variables
        )
        with run_service(**variables) as service, open_database(variables) as database:
            yield JobDeployment(service, database, None)


@pytest.fixture
def api(deployment):
    with deployment.service.create_gallery() as client:
        yield client


def test_a_significantly_better_supervised_network_is_activated(deployment, api):
    populate_gallery(api, range(60))
    populate_gallery(api, range(60), shot=1)
    populate_gallery(api, range(60, 65), labelled=False)
    job = wait_for_success(api, api.post("/train", json={"method": "supervised", "max_epochs": 25}))
    result = job["result"]
    assert (result["activated"], fetch_gallery(api)["model"]) == (True, result["model"])
    assert job["settings"]["max_minutes"] == 30
    model = assert_status(api.get(f"/models/{result['model']}"))
    assert (model["parent"], model["head"], model["training"]["images"]) == ("small", None, 240)
    assert model["extractors"][0]["architecture"] == "osnet-x0.25+neck"
    assert all(image.identity for image in fetch_training_images(deployment.service, model["name"]))
    top_identities = [
        search_by_file(api, draw_camera_jpeg(person, 0, 2), k=1)[0]["identity"]
        for person in range(20)
    ]
    assert sum(name == f"person-{person}" for person, name in enumerate(top_identities)) >= 15


@needs_proc
@pytest.mark.slow
def test_a_killed_job_resumes_and_derived_models_exclude_its_images_from_validation(
    deployment, api
):
    samples_by_id = populate_gallery(api, range(45), labelled=False)
    job = assert_status(api.post("/train", json=SHORT_SELF_TRAINING | {"max_epochs": 8}), 202)
    with deployment.suspend_job(
        job, lambda row: (fetch_job(api, job)["figures"] or {}).get("round") == 2
    ) as pid:
        metrics = fetch_job(api, job)["figures"]
        os.kill(pid, signal.SIGKILL)
    assert metrics.keys() >= {"clusters", "outliers", "proxy_loss", "association_loss"}
    job = wait_for_job(api, job)
    [resume_line] = [
        line for line in fetch_job_log(api, job) if line.startswith("Resuming from step")
    ]
    assert (job["attempts"], int(resume_line.split()[3]) >= metrics["step"] > 1) == (2, True)
    first_model = job["result"]["model"]
    steps = [entry["step"] for entry in job["result"]["training"]["report"]["history"]]
    assert steps == sorted(set(steps))
    assert steps[-1] == job["figures"]["step"] == 34

    for image, (person, camera) in samples_by_id.items():
        if camera == 2:
            assert_status(api.patch(f"/gallery/{image}", json={"identity": f"person-{person}"}))
    populate_gallery(api, range(55), shot=1)
    derived_result = run_training(
        api, **FAST_TRAINING, extractors=[first_model], camera=["door", "hall"], activate="always"
    )
    assert derived_result["comparison"]["identities"] == 2  # A fifth of the 10 new identities.
    assert f"training images of {first_model} are excluded" in derived_result["reason"]
    assert set(samples_by_id) < {
        image.id for image in fetch_training_images(deployment.service, derived_result["model"])
    }

    second_job = wait_for_success(api, api.post("/train", json=SHORT_SELF_TRAINING))
    assert f"Initializing clusters from {derived_result['model']}" in fetch_job_log(api, second_job)
    assert (
        assert_status(api.get(f"/models/{second_job['result']['model']}"))["parent"] == first_model
    )


@needs_proc
@pytest.mark.slow
def test_spa_adapts_from_another_gallery_and_shows_its_translations(deployment, api, tmp_path):
    with deployment.service.create_gallery() as source_client:
        source_ids = populate_gallery(source_client, range(100, 110))
        populate_gallery(source_client, [110], labelled=False)
        body = {
            "method": "spa",
            "min_images": 0,
            "source": source_client.params["gallery"],
            "activate": "always",
        }
    target_ids = populate_gallery(api, range(15), labelled=False) | populate_gallery(
        api, range(15), labelled=False, shot=1
    )
    body |= {"gan_steps": 20, "source_steps": 4, "iterations": 1, "max_epochs": 2}
    job = assert_status(api.post("/train", json=body), 202)
    with deployment.suspend_job(
        job, lambda row: (fetch_job(api, job)["figures"] or {}).get("stage", 0) >= 3
    ) as pid:
        os.kill(pid, signal.SIGKILL)
    job = wait_for_job(api, job)
    assert sum(line.startswith("Resuming from step") for line in fetch_job_log(api, job)) == 1
    model = assert_status(api.get(f"/models/{fetch_gallery(api)['model']}"))
    assert (model["name"], model["dimension"]) == (f"spa-{job['id']}", 1536)
    assert [entry["steps"] for entry in model["training"]["report"]["stages"]] == [20, 4, 2, 6]
    assert {image.id for image in fetch_training_images(deployment.service, model["name"])} == {
        *source_ids,
        *target_ids,
    }
    assert search_by_file(api, draw_camera_jpeg(3, 0), k=1)[0]["score"] > 0.99

    sheets = list_all_items(api, f"/jobs/{job['id']}/samples")
    assert [(entry["step"], entry["images"]) for entry in sheets] == [
        (step, 24) for step in range(4, 21, 4)
    ]
    sheet_png = api.get(sheets[-1]["url"]).content
    run_reid_checked(
        "jobs", "samples", job["id"], file := tmp_path / "a.png", **deployment.service.variables
    )
    assert (file.read_bytes(), Image.open(file).size) == (sheet_png, (1196, 784))
    assert_status(deployment.service.client.delete(f"/galleries/{body['source']}"), 204)
    assert Image.open(io.BytesIO(api.get(sheets[-1]["url"]).content)).size == (1196, 384)
    assert "step 5" in assert_problem(api.get(f"/jobs/{job['id']}/samples/5"), 404)


def test_self_training_on_a_small_set_returns_the_initial_network(api):
    populate_gallery(api, range(15), labelled=False)
    probe = draw_camera_jpeg(3, 0)
    expected = [match["score"] for match in search_by_file(api, probe, k=10)]
    body = {"method": "self-train", "activate": "always"}
    job = wait_for_success(api, api.post("/train", json=body))
    assert fetch_gallery(api)["model"] == job["result"]["model"]
    assert "use the method auto" in job["result"]["training"]["report"]["unchanged"]
    actual = [match["score"] for match in search_by_file(api, probe, k=10)]
    assert actual == pytest.approx(expected, abs=1e-5)


def test_spa_rejects_an_invalid_source_gallery(deployment, api):
    populate_gallery(api, range(11))
    body = {"method": "spa", "holdout": 0}
    assert "source" in assert_problem(api.post("/train", json=body), 422)
    for source, status, message in (
        ("nowhere", 404, "no gallery named 'nowhere'"),
        (api.params["gallery"], 422, "another gallery"),
        ("default", 422, "2 labelled identities in the source"),
    ):
        assert message in assert_problem(api.post("/train", json=body | {"source": source}), status)


def test_duplicate_images_fail_with_a_cluster_collapse_error(api):
    upload_images(
        api, *[draw_person_jpeg(1)] * 40, external_id=[str(number) for number in range(40)]
    )
    job = wait_for_job(
        api, assert_status(api.post("/train", json=SHORT_SELF_TRAINING), 202), "failed"
    )
    assert "collapsed: 40 of 40 images fell into one cluster" in job["error"]
    assert job["id"] not in [
        (model["training"] or {}).get("job") for model in list_all_items(api, "/models")
    ]


@pytest.mark.slow
def test_training_without_a_network_starts_from_a_backbone_and_a_subspace_model(hub):  # noqa: F811
    weights = safetensors.torch.save(
        timm.create_model(get_default_backbone(on_gpu=False)).state_dict()
    )
    hub.files[f"/timm/{get_default_backbone(on_gpu=False)}/resolve/main/model.safetensors"] = (
        weights
    )
    variables = {"REID_MODEL": "gog", "REID_PRECISION": "float32", "REID_JOB_NICENESS": 0}
    with run_service(**variables, **hub.variables) as service:
        api = service.client
        populate_gallery(api, range(20), labelled=False)
        body = SHORT_SELF_TRAINING | {"height": 64, "activate": "always"}
        job = wait_for_success(api, api.post("/train", json=body))
        model = assert_status(api.get(f"/models/{job['result']['model']}"))
        assert (model["active"], model["parent"]) == (True, get_default_backbone(on_gpu=False))
        assert 15 <= model["training"]["report"]["history"][0]["clusters"] <= 25
        assert search_by_file(api, draw_camera_jpeg(3, 0), k=1)[0]["score"] > 0.99


@pytest.mark.slow
def test_distillation_returns_a_student_and_registers_its_teacher(hub, tmp_path):  # noqa: F811
    variables = {"REID_MODEL": "small", "REID_PRECISION": "float32", "REID_JOB_NICENESS": 0}
    variables |= hub.variables
    run_reid_checked("models", "add", write_osnet_file(tmp_path), "--size", "64x32", **variables)
    weights = safetensors.torch.save(timm.create_model(STUDENT_BACKBONE).state_dict())
    hub.files[f"/timm/{STUDENT_BACKBONE}/resolve/main/model.safetensors"] = weights
    with run_service(**variables) as service:
        api = service.client
        populate_gallery(api, range(20))
        body = {"method": "supervised", "max_epochs": 4, "distill": True, "name": "lobby"}
        body |= {"activate": "always", "min_images": 0}
        wait_for_success(api, api.post("/train", json=body))
        student = assert_status(api.get("/models/lobby"))
        teacher = assert_status(api.get("/models/lobby-teacher"))
        assert (student["active"], student["parent"]) == (True, "lobby-teacher")
        assert student["extractors"][0]["architecture"] == f"timm:{STUDENT_BACKBONE}+neck"
        assert (teacher["active"], teacher["parent"]) == (False, "small")
        assert teacher["training"]["fingerprint"] == student["training"]["fingerprint"]
        assert search_by_file(api, draw_camera_jpeg(3, 0), k=1)[0]["score"] > 0.99
