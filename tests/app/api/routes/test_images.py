"""Tests the /gallery and /probes routes."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    iterate_pages,
    list_all_items,
    post_files,
    search_by_file,
    upload_images,
)

parametrize_role_paths = pytest.mark.parametrize("path", ["/gallery", "/probes"])


@parametrize_role_paths
def test_an_upload_is_read_back_with_its_fields(api, path):
    start_time = datetime.now(UTC)
    labels = {"identity": "ada", "camera": "gate", "track": "7", "external_id": "frame-1"}
    metadata = {"zone": [1, 2.5, None], "note": {"é": True}}
    response = post_files(
        api,
        path,
        ("ada.jpg", draw_person_jpeg()),
        **labels,
        captured_at="2030-05-17T11:30:00.25+02:00",
        box="2,4,50,100",
        metadata=json.dumps(metadata),
    )
    body = assert_status(response, 201)
    [item] = body["items"]
    record = assert_status(api.get(f"{path}/{item['id']}"))
    assert body["errors"] == []
    assert item == record | {"index": 0, "created": True}
    assert list_all_items(api, path) == [record]
    assert start_time <= datetime.fromisoformat(record.pop("received_at")) <= datetime.now(UTC)
    expected = labels | {
        "id": item["id"],
        "filename": "ada.jpg",
        "captured_at": "2030-05-17T09:30:00.250000Z",
        "box": [2, 4, 50, 100],
        "width": 50,
        "height": 100,
        "metadata": metadata,
    }
    assert {name: record[name] for name in expected} == expected


def test_a_field_is_given_once_or_once_per_file(api):
    upload_images(
        api,
        draw_person_jpeg(0),
        draw_person_jpeg(1),
        draw_person_jpeg(2),
        camera="gate",
        identity=["ada", "", "cy"],
    )
    labels = [(item["camera"], item["identity"]) for item in list_all_items(api)]
    assert labels == [("gate", "ada"), ("gate", None), ("gate", "cy")]


def test_mismatched_field_count_stores_nothing(api):
    response = post_files(
        api,
        "/gallery",
        draw_person_jpeg(0),
        draw_person_jpeg(1),
        draw_person_jpeg(2),
        identity=["ada", "bo"],
    )
    assert "identity is given 2 times for 3 files" in assert_problem(response, 422)
    assert list_all_items(api) == []


@parametrize_role_paths
def test_invalid_file_is_reported_and_the_others_are_stored(api, path):
    files = (
        draw_person_jpeg(0),
        ("cut.jpg", draw_person_jpeg(1)[:900]),
        draw_person_jpeg(2),
        ("notes.txt", b"hello"),
    )
    body = assert_status(post_files(api, path, *files, identity=list("abcd")), 207)
    assert [(item["index"], item["identity"]) for item in body["items"]] == [(0, "a"), (2, "c")]
    assert get_ids(list_all_items(api, path)) == get_ids(body["items"])
    truncated_error, text_error = body["errors"]
    assert (truncated_error["index"], truncated_error["filename"], truncated_error["status"]) == (
        1,
        "cut.jpg",
        422,
    )
    assert "truncated" in truncated_error["detail"]
    assert text_error["detail"].startswith("notes.txt: it is not a JPEG")


def test_request_fails_if_every_file_is_invalid(api):
    response = post_files(api, "/gallery", ("a.jpg", b""), ("b.jpg", b"?"))
    assert assert_problem(response, 422).startswith("a.jpg: the file is empty")
    assert [error["filename"] for error in response.json()["errors"]] == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("captured_at", "2030-05-17T09:30:00"),
        ("captured_at", "yesterday"),
        ("captured_at", "0001-01-01T00:00:00+05:00"),
        ("box", "1,2,3"),
        ("box", "0,0,0.5,0.5"),
        ("box", "0,0,nan,inf"),
        ("box", "500,500,10,10"),
        ("metadata", "[1]"),
        ("metadata", "{"),
        ("metadata", '{"a": NaN}'),
        ("metadata", '{"a": "\\ud800"}'),
        ("identity", "x" * 501),
        ("identity", "a\0b"),
        ("identity", b"\xff"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_invalid_field_rejects_only_its_file(api, field, value):
    body = assert_status(
        post_files(
            api, "/gallery", draw_person_jpeg(0), draw_person_jpeg(1), **{field: [value, ""]}
        ),
        207,
    )
    [error] = body["errors"]
    assert (error["index"], error["status"]) == (0, 422)
    assert field in error["detail"]
    assert [item["filename"] for item in list_all_items(api)] == ["1.jpg"]


def test_multi_chunk_batch_keeps_its_order_and_detects_duplicates(api):
    external_ids = [str(index % 290) for index in range(300)]
    image_ids = upload_images(api, *[draw_person_jpeg()] * 300, external_id=external_ids)
    assert image_ids[290:] == image_ids[:10]
    assert [item["external_id"] for item in list_all_items(api)] == external_ids[:290]


@parametrize_role_paths
def test_duplicate_returns_the_existing_id(api, path):
    original_item, same_request_item = assert_status(
        post_files(api, path, draw_person_jpeg(), draw_person_jpeg(), identity="ada"), 201
    )["items"]
    [later_request_item] = assert_status(
        post_files(api, path, ("renamed.jpg", draw_person_jpeg())), 201
    )["items"]
    assert original_item["id"] == same_request_item["id"] == later_request_item["id"]
    assert [
        original_item["created"],
        same_request_item["created"],
        later_request_item["created"],
    ] == [
        True,
        False,
        False,
    ]
    assert (later_request_item["filename"], later_request_item["identity"]) == (
        "renamed.jpg",
        "ada",
    )
    assert len(list_all_items(api, path)) == 1


def test_deduplication_key_is_bytes_box_camera_and_time(api):
    capture_time = "2030-01-01T12:00:00Z"
    variants = [{}, {"box": "0,0,40,90"}, {"camera": "gate"}, {"captured_at": capture_time}]
    image_ids = [upload_images(api, draw_person_jpeg(), **fields)[0] for fields in variants]
    assert (
        len(
            {
                *image_ids,
                *upload_images(api, draw_person_jpeg(1)),
                *upload_images(api, draw_person_jpeg(), path="/probes"),
            }
        )
        == 6
    )
    assert upload_images(api, draw_person_jpeg(), captured_at="2030-01-01T13:00:00+01:00") == [
        image_ids[3]
    ]
    assert upload_images(api, draw_person_jpeg(), track="9") == [image_ids[0]]


def test_an_external_id_replaces_the_content_key(api):
    first_id, second_id = upload_images(
        api, draw_person_jpeg(), draw_person_jpeg(), external_id=["one", "two"]
    )
    assert first_id != second_id
    assert upload_images(api, draw_person_jpeg(), external_id="one") == [first_id]
    body = assert_status(
        post_files(api, "/gallery", draw_person_jpeg(1), draw_person_jpeg(2), external_id="three"),
        207,
    )
    assert [(error["index"], error["status"]) for error in body["errors"]] == [(1, 409)]


def test_duplicate_with_another_identity_is_a_conflict(api):
    [image_id] = upload_images(api, draw_person_jpeg(), identity="ada")
    assert f"image {image_id}" in assert_problem(
        post_files(api, "/gallery", draw_person_jpeg(), identity="bo"), 409
    )
    body = assert_status(
        post_files(api, "/gallery", draw_person_jpeg(), draw_person_jpeg(1), identity="bo"), 207
    )
    assert [error["status"] for error in body["errors"]] == [409]
    assert [item["identity"] for item in list_all_items(api)] == ["ada", "bo"]


@parametrize_role_paths
def test_pagination_returns_each_item_once(api, path):
    image_ids = upload_images(
        api, *map(draw_person_jpeg, range(6)), path=path, camera=list("ababab")
    )
    assert [get_ids(page) for page in iterate_pages(api, path, limit=3)] == [
        image_ids[:3],
        image_ids[3:],
    ]
    assert get_ids(list_all_items(api, path, limit=2, camera="b")) == image_ids[1::2]


def test_cursor_is_valid_after_its_image_is_deleted(api):
    image_ids = upload_images(api, *map(draw_person_jpeg, range(4)))
    cursor = assert_status(api.get("/gallery", params={"limit": 2}))["next"]
    assert_status(api.delete(f"/gallery/{image_ids[1]}"), 204)
    assert get_ids(list_all_items(api, cursor=cursor)) == image_ids[2:]


@parametrize_role_paths
def test_patch_updates_only_the_given_fields_and_null_clears(api, path):
    [image_id] = upload_images(
        api,
        draw_person_jpeg(),
        path=path,
        identity="ada",
        camera="gate",
        track="1",
        metadata='{"a":1}',
    )
    expected_record = assert_status(api.get(f"{path}/{image_id}"))
    assert assert_status(api.patch(f"{path}/{image_id}", json={})) == expected_record
    changes = {"identity": "bo", "track": None, "captured_at": "2030-01-01T00:00:00Z"}
    for patch_body in (changes, {"metadata": {"b": 2}}, {"metadata": None}):
        expected_record |= patch_body
        assert (
            assert_status(api.patch(f"{path}/{image_id}", json=patch_body))
            == expected_record
            == assert_status(api.get(f"{path}/{image_id}"))
        )


def test_relabelling_is_visible_to_the_next_search(api):
    [image_id] = upload_images(api, draw_person_jpeg(), identity="ada", camera="gate")
    assert get_ids(search_by_file(api, camera="gate")) == [image_id]
    assert_status(api.patch(f"/gallery/{image_id}", json={"identity": "bo", "camera": "lift"}))
    assert search_by_file(api, camera="gate") == []
    assert [(match["id"], match["identity"]) for match in search_by_file(api, camera="lift")] == [
        (image_id, "bo")
    ]


@parametrize_role_paths
def test_erased_image_returns_404_and_its_id_is_not_reused(api, path):
    [image_id] = upload_images(api, draw_person_jpeg(), path=path)
    assert get_ids(search_by_file(api)) == ([image_id] if path == "/gallery" else [])
    assert_status(api.delete(f"{path}/{image_id}"), 204)
    for response in (
        api.get(f"{path}/{image_id}"),
        api.get(f"{path}/{image_id}/image"),
        api.patch(f"{path}/{image_id}", json={"identity": "ada"}),
        api.delete(f"{path}/{image_id}"),
    ):
        assert str(image_id) in assert_problem(response, 404)
    assert search_by_file(api) == []
    assert upload_images(api, draw_person_jpeg(), path=path)[0] > image_id


def test_id_is_scoped_to_its_gallery_and_role(service, api):
    [image_id] = upload_images(api, draw_person_jpeg())
    with service.create_gallery() as other_client:
        for client, path in ((api, "/probes"), (other_client, "/gallery")):
            assert_problem(client.get(f"{path}/{image_id}/image"), 404)
            assert_problem(client.delete(f"{path}/{image_id}"), 404)
            assert list_all_items(client, path) == []
        assert upload_images(other_client, draw_person_jpeg()) != [image_id]
    assert get_ids(list_all_items(api)) == [image_id]


def test_gallery_form_field_is_accepted_and_conflicting_values_are_rejected(service, api):
    image_ids = upload_images(service.client, draw_person_jpeg(), gallery=api.params["gallery"])
    assert get_ids(list_all_items(api)) == image_ids
    assert "more than one" in assert_problem(
        post_files(api, "/gallery", draw_person_jpeg(), gallery="default"), 422
    )
