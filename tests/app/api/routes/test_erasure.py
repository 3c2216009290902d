"""Tests POST /erase."""

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    search_by_file,
    sqlite_only,
    upload_images,
)


def post_erasure(client, **body):
    return assert_status(client.post("/erase", json=body))


def test_a_selection_is_counted_and_then_erased(api):
    first_image_id, second_image_id, third_image_id = upload_images(
        api, draw_person_jpeg(0), draw_person_jpeg(1), draw_person_jpeg(2), camera=["a", "a", "b"]
    )
    upload_images(api, draw_person_jpeg(3), path="/probes", camera="a")
    dry_run_result = post_erasure(api, camera=["a"], dry_run=True)
    assert (dry_run_result["count"], dry_run_result["images"], dry_run_result["probes"]) == (
        3,
        2,
        1,
    )
    assert len(list_all_items(api)) == 3
    assert post_erasure(api, camera=["a"], role="probe")["count"] == 1
    assert post_erasure(api, camera=["a"], ids=[first_image_id, third_image_id])["count"] == 1
    assert sorted(get_ids(search_by_file(api))) == [second_image_id, third_image_id]
    assert post_erasure(api, ids=[first_image_id])["count"] == 0


def test_ids_of_another_gallery_are_not_erased(api, service):
    with service.create_gallery() as other_client:
        other_ids = upload_images(other_client, draw_person_jpeg())
        assert post_erasure(api, ids=other_ids)["count"] == 0
        assert get_ids(list_all_items(other_client)) == other_ids


@sqlite_only
@pytest.mark.parametrize(
    "body",
    [
        {},
        {"role": "probe"},
        {"since": None},
        {"ids": [], "camera": ["a"]},
        {"cameras": ["a"]},
        {"ids": list(range(10_001))},
    ],
)
def test_ambiguous_or_oversized_selector_is_rejected(api, body):
    upload_images(api, draw_person_jpeg(), camera="a")
    assert_problem(api.post("/erase", json=body), 422)
    assert len(list_all_items(api)) == 1


@sqlite_only
def test_a_boolean_is_not_an_id(client):
    assert upload_images(client, draw_person_jpeg()) == [1]
    assert "boolean" in assert_problem(client.post("/erase", json={"ids": [False, True]}), 422)
    assert "boolean" in assert_problem(client.post("/holds", json={"image": True}), 422)
    assert get_ids(list_all_items(client)) == [1]
