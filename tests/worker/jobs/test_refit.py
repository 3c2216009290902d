"""Tests the effect of an erasure on models, job files and job records."""

import os
import signal

import numpy as np
import pytest
import sqlalchemy as sa

from app.database.tables import model_images, pack_vector
from app.errors import ConflictError
from app.services.context import open_context
from app.services.models.model_transfer import export_model, import_model
from models.learning.head_file import load_head
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    embed_files,
    get_match_response,
    list_all_items,
    upload_images,
)
from tests.support.byte_search import find_bytes
from tests.support.deployment import match_stage
from tests.support.jobs import (
    FAST_TRAINING,
    fetch_gallery,
    fetch_job,
    run_training,
    wait_for_job,
    wait_until,
)
from tests.support.stores import build_settings, fetch_rows
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery

local_only = pytest.mark.parametrize("deployment", ["local"], indirect=True)


@pytest.fixture
def api(deployment):
    with deployment.service.create_gallery() as client:
        yield client


def fetch_training_ids(deployment, model):
    query = sa.select(model_images.c.image_id).where(model_images.c.model == model)
    return {row.image_id for row in fetch_rows(deployment.service.variables, query)}


def wait_for_refit_job(api, model):
    def find_refits():
        return [
            job for job in list_all_items(api, "/jobs") if job["settings"].get("refits") == model
        ]

    return wait_until(find_refits)[0]


def read_landmark_bytes(deployment, api, model):
    digest = assert_status(api.get(f"/models/{model}"))["head"]["sha256"]
    head = load_head(deployment.service.data_directory / "models" / f"head-{digest}.safetensors")
    return [row[:64].tobytes() for row in head.landmarks[0]]


def test_a_kernel_model_is_refitted_and_deleted_while_its_galleries_serve(
    deployment, api, tmp_path
):
    image_ids = populate_gallery(api, range(8))
    old_model = run_training(api, **FAST_TRAINING, activate="always", holdout=0)["model"]
    landmark_bytes, remaining_ids = (
        read_landmark_bytes(deployment, api, old_model),
        set(list(image_ids)[3:]),
    )
    assert find_bytes(deployment.service.data_directory, landmark_bytes)
    with (
        deployment.service.create_gallery(model=old_model) as other_client,
        open_context(build_settings(deployment.service.variables)) as context,
    ):
        [other_image_id] = upload_images(other_client, draw_camera_jpeg(20, 0))
        export_model(context, name=old_model, path=tmp_path / "model")
        assert_status(api.delete("/identities/person-0"), 204)
        record = assert_status(api.get(f"/models/{old_model}"))
        assert (record["erased_images"], record["withdrawn"]) == (3, True)
        with pytest.raises(ConflictError, match="withdrawn"):
            export_model(context, name=old_model, path=tmp_path / "again")
        with pytest.raises(ConflictError, match="erased here"):
            import_model(context, path=tmp_path / "model", name="revived")
        assert "withdrawn" in assert_problem(
            deployment.service.client.post(f"/models/{old_model}/activate"), 409
        )
        assert_problem(
            deployment.service.client.post("/galleries", json={"name": "x", "model": old_model}),
            409,
        )
        job = wait_for_refit_job(api, old_model)
        assert_problem(api.post(f"/jobs/{job['id']}/cancel"), 409)
        while not fetch_job(api, job)["finished_at"]:
            assert (
                get_match_response(api, image=max(remaining_ids))["searched"]
                == len(remaining_ids) - 1
            )
            get_match_response(other_client, image=other_image_id)
        new_model = wait_for_job(api, job)["result"]["model"]
        assert (fetch_gallery(api)["model"], fetch_gallery(api)["previous_model"]) == (
            new_model,
            "gog",
        )
        assert fetch_gallery(other_client)["model"] == new_model
    assert_problem(api.get(f"/models/{old_model}"), 404)
    assert fetch_training_ids(deployment, new_model) == remaining_ids
    assert assert_status(api.get(f"/models/{new_model}"))["erased_images"] == 0
    assert not find_bytes(deployment.service.data_directory, landmark_bytes)


@local_only
def test_an_erasure_during_a_fit_and_a_refit_with_too_few_images(deployment, api):
    image_ids = list(populate_gallery(api, range(6)))
    job = assert_status(
        api.post("/train", json=FAST_TRAINING | {"activate": "always", "holdout": 0}), 202
    )
    with deployment.suspend_job(job, match_stage("fitting")):
        assert_status(api.delete("/identities/person-0"), 204)
    old_model = wait_for_job(api, job)["result"]["model"]
    landmark_bytes = read_landmark_bytes(deployment, api, old_model)
    if not assert_status(api.get(f"/models/{old_model}"))["withdrawn"]:
        assert fetch_training_ids(deployment, old_model) == set(image_ids[3:])
    assert_status(api.post("/erase", json={"ids": image_ids[:-2]}))
    wait_until(lambda: fetch_gallery(api)["model"] == "gog")
    result = wait_for_job(api, list_all_items(api, "/jobs")[0])["result"]
    assert (result["model"], result["refitted"]) == ("gog", False)
    assert fetch_gallery(api)["previous_model"] is None
    assert_problem(api.get(f"/models/{old_model}"), 404)
    assert not find_bytes(deployment.service.data_directory, landmark_bytes)


@local_only
def test_cancelled_and_killed_jobs_leave_no_bytes_of_an_erased_identity(deployment, api):
    original_name, new_name, data_directory = (
        "Zebedee Quill",
        "Zebedee Renamed",
        deployment.service.data_directory,
    )
    populate_gallery(api, range(12))
    labels = {
        "external_id": ["zq-ext-0", "zq-ext-1"],
        "camera": ["door", "hall"],
        "track": "zq-track",
    }
    files = [(f"zq-file-{camera}.jpg", draw_camera_jpeg(77, camera)) for camera in range(2)]
    erased_ids = upload_images(
        api, *files, identity=original_name, metadata='{"note": "zq-note"}', **labels
    )
    crops = [api.get(f"/gallery/{image_id}/image").content[-80:] for image_id in erased_ids]
    vector = np.array(embed_files(api, files[0])[0])
    patterns = [*crops, pack_vector(vector)[:64], b"Zebedee", b"zq-ext", b"zq-file", b"zq-track"]
    patterns.append(b"zq-note")
    body = FAST_TRAINING | {
        "identity": [original_name, *(f"person-{index}" for index in range(12))],
        "holdout": 0,
    }

    cancelled_job = assert_status(api.post("/train", json=body), 202)
    with deployment.suspend_job(cancelled_job, match_stage("extracting")):
        assert_status(api.post(f"/jobs/{cancelled_job['id']}/cancel"))
    wait_for_job(api, cancelled_job, "cancelled")
    job = assert_status(api.post("/train", json=body | {"activate": "never"}), 202)
    with deployment.suspend_job(job, match_stage("fitting")) as pid:
        descriptors = np.load(deployment.get_job_directory(job) / "0.npy")
        patterns += [row[:64].tobytes() for row in descriptors]
        assert find_bytes(data_directory, patterns).keys() == set(patterns)
        assert_status(api.patch(f"/identities/{original_name}", json={"name": new_name}))
        assert_status(api.delete(f"/identities/{new_name}"), 204)
        wait_until(lambda: not assert_status(api.get("/retention"))["cleanup_pending"])
        assert not find_bytes(data_directory, patterns)
        os.kill(pid, signal.SIGKILL)
    finished_job = wait_for_job(api, job)
    assert finished_job["settings"]["identity"][:2] == ["(erased)", "person-0"]
    assert len(fetch_training_ids(deployment, finished_job["result"]["model"])) == 36
    assert not find_bytes(data_directory, patterns[: -len(descriptors)])

    # Deleting the gallery leaves no images to refit the model on.
    landmark_bytes = read_landmark_bytes(deployment, api, finished_job["result"]["model"])
    assert_status(deployment.service.client.delete(f"/galleries/{job['gallery']}"), 204)
    assert_problem(deployment.service.client.get(f"/models/{finished_job['result']['model']}"), 404)
    assert not find_bytes(data_directory, landmark_bytes)
