"""Tests the /cameras routes."""

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    search_by_file,
    upload_images,
)


@pytest.fixture
def image_ids(api):
    upload_images(api, draw_person_jpeg(9), path="/probes", camera="gate")
    return upload_images(
        api,
        *map(draw_person_jpeg, range(4)),
        camera=["gate", "gate", "lift", ""],
        identity=["ada", "bo", "ada", "cy"],
        track=["1", "", "1", ""],
        captured_at=["2030-01-02T00:00:00Z", "2030-01-01T00:00:00Z", "", ""],
    )


def get_camera_counts(api):
    return {
        item["name"]: (item["images"], item["probes"]) for item in list_all_items(api, "/cameras")
    }


def test_camera_summary_counts_its_images_and_identities(api, image_ids):
    assert get_camera_counts(api) == {"gate": (2, 1), "lift": (1, 0)}
    camera_summary = assert_status(api.get("/cameras/gate"))
    assert (camera_summary["identities"], camera_summary["known_to_model"]) == (2, False)
    assert camera_summary["last_captured_at"] == "2030-01-02T00:00:00Z"


def test_pagination_returns_every_camera_in_any_collation(api):
    names = ["a", "B", "b", "_b", "a b", "é", "10", "9", "門", " ", "\u200b"]
    upload_images(api, *[draw_person_jpeg()] * len(names), camera=names)
    assert sorted(item["name"] for item in list_all_items(api, "/cameras", limit=2)) == sorted(
        names
    )


def test_rename_applies_to_images_probes_and_searches(api, image_ids):
    assert len(search_by_file(api, camera="gate")) == 2
    assert assert_status(api.patch("/cameras/gate", json={"name": "door"}))["name"] == "door"
    assert get_camera_counts(api) == {"door": (2, 1), "lift": (1, 0)}
    assert search_by_file(api, camera="gate") == []
    assert {match["id"]: match["track"] for match in search_by_file(api, camera="door")} == {
        image_ids[0]: "1",
        image_ids[1]: None,
    }


def test_merge_keeps_same_named_tracks_distinct(api, image_ids):
    merged_camera = assert_status(
        api.post("/cameras/merge", json={"sources": ["gate"], "into": "lift"})
    )
    assert (merged_camera["images"], merged_camera["probes"]) == (3, 1)
    assert get_camera_counts(api) == {"lift": (3, 1)}
    assert [item["track"] for item in list_all_items(api, camera="lift")] == ["gate/1", None, "1"]
    assert len(search_by_file(api, camera="lift", group_by="track")) == 3


def test_erasure_is_limited_to_the_camera_and_gallery(service, api, image_ids):
    assert len(search_by_file(api)) == 4
    with service.create_gallery() as other_client:
        upload_images(other_client, draw_person_jpeg(), camera="gate")
        assert_status(api.delete("/cameras/gate"), 204)
        assert get_camera_counts(other_client) == {"gate": (1, 0)}
    assert get_ids(list_all_items(api)) == sorted(get_ids(search_by_file(api))) == image_ids[2:]
    assert list_all_items(api, "/probes") == []


def test_rejected_request_changes_nothing(api, image_ids):
    initial_items = list_all_items(api)
    assert "merge" in assert_problem(api.patch("/cameras/gate", json={"name": "lift"}), 409)
    assert_problem(api.post("/cameras/merge", json={"sources": ["gate"], "into": "gate"}), 422)
    for response in (
        api.get("/cameras/roof"),
        api.delete("/cameras/roof"),
        api.patch("/cameras/roof", json={"name": "attic"}),
        api.post("/cameras/merge", json={"sources": ["gate", "roof"], "into": "lift"}),
    ):
        assert "no camera named 'roof'" in assert_problem(response, 404)
    assert list_all_items(api) == initial_items
