"""Tests the decisions of /match and /verify on synthetic images."""

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_match_response,
    post_files,
    sqlite_only,
    upload_images,
)

CAMERAS = ["door", "hall"]


def populate_gallery(api, identities, *, labelled=True, cameras=True):
    samples = [(person, camera) for person in identities for camera in range(2)]
    fields = {"camera": [CAMERAS[camera] for _, camera in samples]} if cameras else {}
    if labelled:
        fields["identity"] = [f"person-{person}" for person, _ in samples]
    return upload_images(api, *(draw_person_jpeg(*sample) for sample in samples), **fields)


def search_files(api, *files, camera="door", **query):
    return assert_status(post_files(api, "/match", *files, params=query, camera=camera))


def test_basis_changes_from_uncalibrated_to_estimate_to_labels_as_the_gallery_grows(api):
    assert search_files(api, draw_person_jpeg())["decision"] == "uncalibrated"
    populate_gallery(api, range(3))
    small_gallery_result = search_files(api, draw_person_jpeg(0, 0, 1))
    assert (
        small_gallery_result["decision"],
        small_gallery_result["identity"],
        small_gallery_result["basis"],
    ) == ("uncalibrated", None, None)
    assert "40 gallery images" in small_gallery_result["reason"]
    assert {result["accepted"] for result in small_gallery_result["matches"]} == {None}

    populate_gallery(api, range(3, 30), labelled=False)
    estimate_result = search_files(api, draw_person_jpeg(0, 0))
    assert (estimate_result["decision"], estimate_result["basis"]) == ("match", "estimate")
    assert estimate_result["probability"] is None

    populate_gallery(api, range(30, 60))
    assert search_files(api, draw_person_jpeg(0, 0))["basis"] == "labels"
    summary = assert_status(api.get("/calibration"))
    assert (summary["identities"], summary["cameras"]) == (33, CAMERAS)


@pytest.fixture(scope="module")
def calibrated_gallery(_shared_services):
    with _shared_services("sqlite").create_gallery() as api:
        yield api, populate_gallery(api, range(60))


def test_impostor_is_not_assigned_the_nearest_identity(calibrated_gallery):
    api, _ = calibrated_gallery
    impostor_results = [
        search_files(api, draw_person_jpeg(person, 0, 1), false_match_rate=0.02)
        for person in range(100, 130)
    ]
    unknown_results = [result for result in impostor_results if result["decision"] == "unknown"]
    assert len(unknown_results) >= 28
    assert all(
        result["identity"] is None and result["matches"][0]["identity"]
        for result in unknown_results
    )
    assert not any(
        candidate["accepted"] for result in unknown_results for candidate in result["matches"]
    )

    genuine_results = [
        search_files(api, draw_person_jpeg(person, 0, 1), false_match_rate=0.1)
        for person in range(20)
    ]
    assert (
        sum(result["identity"] == f"person-{index}" for index, result in enumerate(genuine_results))
        >= 15
    )
    assert sum(result["probability"] for result in genuine_results) > sum(
        result["probability"] for result in impostor_results
    )


def test_threshold_depends_on_false_match_rate_and_searched_count(calibrated_gallery):
    api, image_ids = calibrated_gallery
    baseline_result = get_match_response(api, image=image_ids[0])
    assert baseline_result["false_match_rate"] == 0.01
    assert (
        get_match_response(api, image=image_ids[0], false_match_rate=0.2)["threshold"]
        < baseline_result["threshold"]
    )
    assert (
        get_match_response(api, image=image_ids[0], identity="person-5")["threshold"]
        < baseline_result["threshold"]
    )
    assert (
        get_match_response(api, image=image_ids[0], rerank="manifold")["threshold"]
        == baseline_result["threshold"]
    )
    assert (
        get_match_response(api, image=[image_ids[0], image_ids[1]])["threshold"]
        > baseline_result["threshold"]
    )
    assert get_match_response(api, image=image_ids[0], identity="nobody")["decision"] == "unknown"
    for rate in (0, 1, "nan"):
        assert "false_match_rate" in assert_problem(
            api.get("/match", params={"false_match_rate": rate}), 422
        )


def test_unknown_camera_is_uncalibrated(calibrated_gallery):
    api, _ = calibrated_gallery
    [probe_id] = upload_images(api, draw_person_jpeg(), path="/probes", camera="roof")
    for result, expected_reason in (
        (get_match_response(api, probe=probe_id), "'roof'"),
        (search_files(api, draw_person_jpeg(), camera=""), "specify"),
    ):
        assert (result["decision"], result["identity"]) == ("uncalibrated", None)
        assert expected_reason in result["reason"]


def test_verify_accepts_files_and_stored_images(calibrated_gallery):
    api, image_ids = calibrated_gallery
    genuine_result = assert_status(
        post_files(
            api, "/verify", draw_person_jpeg(70, 0), draw_person_jpeg(70, 0, 1), camera="door"
        )
    )
    impostor_result = assert_status(
        post_files(api, "/verify", draw_person_jpeg(70, 0), draw_person_jpeg(71, 1), camera=CAMERAS)
    )
    assert (genuine_result["decision"], impostor_result["decision"]) == ("match", "unknown")
    assert genuine_result["probability"] > 0.5 > impostor_result["probability"]

    stored_ids_result = assert_status(api.post("/verify", params={"image": image_ids[:2]}))
    file_and_id_result = assert_status(
        post_files(
            api, "/verify", draw_person_jpeg(0, 1), params={"image": image_ids[0]}, camera="hall"
        )
    )
    assert file_and_id_result["score"] == pytest.approx(stored_ids_result["score"], abs=1e-3)
    assert "not 1" in assert_problem(post_files(api, "/verify", draw_person_jpeg()), 422)
    assert "not 0" in assert_problem(api.post("/verify"), 422)
    assert "1.jpg" in assert_problem(
        post_files(api, "/verify", draw_person_jpeg(), b"no image"), 422
    )
    assert_problem(api.post("/verify", params={"image": [image_ids[0], 0]}), 404)


@sqlite_only
def test_a_gallery_with_no_camera_names_is_one_camera(api):
    populate_gallery(api, range(25), cameras=False)
    result = search_files(api, draw_person_jpeg(), camera="")
    assert (result["decision"], result["basis"], result["identity"]) == (
        "match",
        "labels",
        "person-0",
    )


@sqlite_only
def test_trained_model_is_calibrated_on_held_out_identities(service, trained_gallery):
    summary = assert_status(
        service.client.get("/calibration", params={"gallery": trained_gallery.gallery})
    )
    assert (summary["model"], summary["basis"], summary["identities"]) == (
        trained_gallery.model,
        "labels",
        20,
    )
