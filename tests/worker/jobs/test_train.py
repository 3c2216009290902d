"""Tests of POST /train: request validation, holdout assignment and activation."""

import numpy as np
import pytest
import sqlalchemy as sa

from app.database.tables import identity_marks, images, model_images
from models.learning.auto.settings import AutoSettings
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_image,
    draw_person_jpeg,
    encode_test_image,
    list_all_items,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import (
    FAST_TRAINING,
    fetch_gallery,
    fetch_job_log,
    run_training,
    wait_for_success,
)
from tests.support.stores import fetch_rows
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery


def fetch_training_images(service, model):
    query = sa.select(images).join(model_images, model_images.c.image_id == images.c.id)
    return fetch_rows(service.variables, query.where(model_images.c.model == model))


def fetch_held_out_identities(service, image_id):
    gallery = sa.select(images.c.gallery_id).where(images.c.id == image_id).scalar_subquery()
    assignments = sa.select(identity_marks).where(identity_marks.c.gallery_id == gallery)
    return {
        assignment.identity
        for assignment in fetch_rows(service.variables, assignments)
        if assignment.held_out
    }


@sqlite_only
def test_insufficient_data_is_rejected_on_submission(api):
    def get_error_detail(**body):
        return assert_problem(api.post("/train", json=body), 422)

    assert "and has 0" in assert_problem(api.post("/train"), 422)
    assert "Content-Type" in assert_problem(api.post("/train", data={"method": "mkssl"}), 422)
    populate_gallery(api, range(4), labelled=False)
    assert "2 identities, and found 0" in get_error_detail(method="mkssl")
    upload_images(
        api,
        draw_person_jpeg(1),
        draw_person_jpeg(1, 0, 1),
        draw_person_jpeg(2),
        identity=["ada", "ada", "bo"],
        camera="door",
    )
    assert "no identity has images from two cameras" in get_error_detail(method="mkssl")
    assert "Of the 4 gallery images selected" in get_error_detail(camera=["hall"])
    upload_images(
        api, *(draw_person_jpeg(3, 0, shot) for shot in range(12)), camera="gate", track="1"
    )
    assert "3 remain" in get_error_detail(camera=["gate"])
    assert "at least 32 images, with a track counted as one" in get_error_detail(
        method="self-train"
    )
    assert "seen twice, and has 1" in get_error_detail(method="supervised")
    assert "those named hold 0" in get_error_detail(method="supervised", extractors=["gog"])
    assert list_all_items(api, "/jobs") == []


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"method": "xqda"}, 422, "auto, mkssl"),
        ({"method": ["auto"]}, 422, "auto, mkssl"),
        ({"eta": 1}, 422, "eta: no such option"),
        ({"method": "mkssl", "eta": -1}, 422, "eta:"),
        ({"activate": True}, 422, "if_better"),
        ({"name": "../up"}, 422, "name:"),
        ({"queue": "tpu"}, 422, "queue:"),
        ({"gallery": "default"}, 422, "more than one gallery"),
        ([], 422, "send a JSON object"),
        ({"name": "gog"}, 409, "taken"),
        ({"extractors": ["weights.pth"]}, 404, "no model named"),
    ],
)
@sqlite_only
def test_an_invalid_request_field_is_named_in_the_error(api, body, status, message):
    assert message in assert_problem(api.post("/train", json=body), status)


def test_a_significantly_better_model_is_activated(service, trained_gallery):
    result, comparison = trained_gallery.result, trained_gallery.result["comparison"]
    assert (result["activated"], result["activate_with"]) == (True, None)
    assert (result["compared_with"], comparison["identities"]) == ("gog", 20)
    assert comparison["map"]["gain_interval"][0] > 30
    assert result["training"]["settings"] == AutoSettings().model_dump() | {"seed": 0}
    assert trained_gallery.job["settings"]["max_images"] == 15_000
    with service.connect(trained_gallery.gallery) as api:
        assert fetch_gallery(api)["model"] == trained_gallery.model
        model = assert_status(api.get(f"/models/{trained_gallery.model}"))
    assert (model["active"], model["parent"]) == (True, "gog")
    assert model["cameras"] == ["door", "hall", "yard"]
    assert [spec["kind"] for spec in model["extractors"]] == ["gog", "lomo", "whos"]

    held_out_identities = fetch_held_out_identities(service, min(trained_gallery.samples))
    training_images = fetch_training_images(service, trained_gallery.model)
    assert (len(held_out_identities), len(training_images), model["training"]["images"]) == (
        20,
        90,
        90,
    )
    assert not held_out_identities & {image.identity for image in training_images}


@sqlite_only
def test_without_labels_the_result_yields_the_activation_request(service):
    name = "east wing/2 & 3"
    assert_status(service.client.post("/galleries", json={"name": name}), 201)
    with service.connect(name) as api:
        populate_gallery(api, range(30), labelled=False)
        result = run_training(api, extractors=["gog"])
        assert (result["activated"], result["comparison"]) == (False, None)
        assert "there are 0" in result["reason"]
        assert result["camera_crossings"]["gain_interval"][0] > 30
        assert search_by_file(api, draw_camera_jpeg(3, 0, 1), k=1)[0]["score"] > 0.5
        assert fetch_gallery(api)["model"] == "gog"

        wait_for_success(api, service.client.request(*result["activate_with"].split()))
        assert fetch_gallery(api)["model"] == result["model"]


@sqlite_only
def test_a_model_is_not_activated_with_too_few_held_out_identities(api):
    populate_gallery(api, range(10))  # The 6 held-out images cannot win a comparison either.
    result = run_training(api, **FAST_TRAINING)
    assert result["comparison"]["map"]["after"] > result["comparison"]["map"]["before"]
    assert (result["activated"], fetch_gallery(api)["model"]) == (False, "gog")
    assert "needs 20 held-out identities, and there are 2" in result["reason"]


def test_a_holdout_assignment_is_deleted_with_the_identitys_last_image(service, api):
    populate_gallery(api, range(10))
    run_training(api, **FAST_TRAINING, activate="never")
    gallery = sa.select(images.c.gallery_id).where(images.c.id == list_all_items(api)[-1]["id"])
    assignments = sa.select(identity_marks.c.identity).where(
        identity_marks.c.gallery_id.in_(gallery)
    )
    for image in list_all_items(api, identity="person-0"):
        assert ("person-0",) in fetch_rows(service.variables, assignments)
        assert_status(api.delete(f"/gallery/{image['id']}"), 204)
    assert set(fetch_rows(service.variables, assignments)) == {
        (f"person-{index}",) for index in range(1, 10)
    }


@sqlite_only
def test_holdout_assignments_persist_and_an_equal_model_is_not_activated(service, api):
    image_ids = populate_gallery(api, range(40))
    first_result = run_training(api, **FAST_TRAINING)
    held_out_identities = fetch_held_out_identities(service, min(image_ids))
    second_result = run_training(api, **FAST_TRAINING, seed=1)
    assert (first_result["activated"], second_result["activated"]) == (True, False)
    assert "not statistically significant" in second_result["reason"]
    assert second_result["compared_with"] == fetch_gallery(api)["model"] == first_result["model"]
    assert second_result["training"]["fingerprint"] == first_result["training"]["fingerprint"]

    populate_gallery(api, range(40, 50))
    held_out_identity = min(held_out_identities)
    frames = (draw_camera_jpeg(int(held_out_identity.split("-")[1]), 0, shot) for shot in (1, 2, 3))
    track_image_ids = upload_images(api, *frames, camera="door", track="1")
    assert_status(api.patch(f"/gallery/{track_image_ids[0]}", json={"identity": held_out_identity}))
    third_result = run_training(api, **FAST_TRAINING, seed=2, holdout=0.5, activate="never")
    new_held_out_identities, training_images = (
        fetch_held_out_identities(service, min(image_ids)),
        fetch_training_images(service, third_result["model"]),
    )
    assert (len(held_out_identities), len(new_held_out_identities)) == (20, 25)
    assert (
        held_out_identities
        < new_held_out_identities
        <= held_out_identities | {f"person-{person}" for person in range(40, 50)}
    )
    assert not new_held_out_identities & {image.identity for image in training_images}
    assert not set(track_image_ids) & {image.id for image in training_images}
    assert third_result["training"]["fingerprint"] != first_result["training"]["fingerprint"]


@sqlite_only
@pytest.mark.slow
def test_the_seed_determines_the_sample_within_max_images(service, api):
    populate_gallery(api, range(20))
    results = [
        run_training(api, **FAST_TRAINING, holdout=0, max_images=30, seed=seed)
        for seed in (5, 5, 6)
    ]
    samples = [fetch_training_images(service, result["model"]) for result in results]
    fingerprints = [result["training"]["fingerprint"] for result in results]
    assert [len(sample) for sample in samples] == [30, 30, 30]
    assert len({image.identity for image in samples[0]}) == 10
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert samples[0] == samples[1] != samples[2]

    first_model, duplicate_model = (
        assert_status(api.get(f"/models/{result['model']}")) for result in results[:2]
    )
    assert first_model["head"] == duplicate_model["head"]
    assert_status(api.delete(f"/models/{first_model['name']}"), 204)
    wait_for_success(api, api.post(f"/models/{duplicate_model['name']}/activate"))


@sqlite_only
def test_an_expired_time_budget_reduces_the_image_count(api):
    populate_gallery(api, range(90), labelled=False)
    body = {"extractors": ["whos"], "max_minutes": 1e-6, "activate": "always"}
    job = wait_for_success(api, api.post("/train", json=body))
    assert (job["result"]["selected_images"], job["result"]["training"]["images"]) == (270, 256)
    assert "Half of max_minutes has elapsed; using 256 images" in fetch_job_log(api, job)
    assert len(search_by_file(api, k=1000)) == 270


def draw_frame(person, shot, index):
    """Return a JPEG frame of a track, shifted by up to two pixels according to `index`."""
    return encode_test_image(
        draw_person_image(person, 0, shot).rotate(0, translate=(index % 3, index // 3)), "JPEG"
    )


@pytest.mark.parametrize("camera", [{"camera": "door"}, {}], ids=["one camera", "none named"])
@sqlite_only
@pytest.mark.slow_with(camera={})
def test_auto_trains_on_one_camera_with_near_duplicate_frames(service, api, camera):
    tracks = [(person, shot) for person in range(16) for shot in (0, 1)]
    frames = [(*track, index) for track in tracks for index in range(5)]
    labels = {"track": [f"{person}.{shot}" for person, shot, _ in frames]} | camera
    if camera:
        labels["identity"] = [str(person) for person, *_ in frames]
    upload_images(api, *(draw_frame(*frame) for frame in frames), **labels)
    result = run_training(api, extractors=["gog"], activate="always")
    training_tracks = [image.track for image in fetch_training_images(service, result["model"])]
    assert set(np.unique(training_tracks, return_counts=True)[1]) == {3}
    assert (result["comparison"] is not None) == bool(camera)
    top_tracks = [
        search_by_file(api, draw_person_jpeg(person, 0, 2), k=1)[0]["track"] for person in range(16)
    ]
    assert sum(track.startswith(f"{person}.") for person, track in enumerate(top_tracks)) >= 14
