"""Every route rejects the query options, bodies and fields that it would not read."""

import json
import re

import pytest

from reid_client import Client
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    get_match_response,
    list_all_items,
    post_files,
    sqlite_only,
    upload_images,
)

JSON_HEADERS = {"content-type": "application/json"}


@pytest.fixture
def operations(service):
    """The method, a concrete path and the OpenAPI description of each operation."""
    paths = assert_status(service.client.get("/openapi.json"))["paths"]
    return [
        (method, re.sub(r"\{\w+\}", "0", path), operation)
        for path, path_operations in paths.items()
        for method, operation in path_operations.items()
    ]


def get_media_types(operation):
    return operation.get("requestBody", {}).get("content", {})


@sqlite_only
def test_every_operation_rejects_unknown_and_repeated_options(service, operations):
    repeated_count = 0
    for method, path, operation in operations:
        response = service.client.request(method, path, params={"mistyped": "true"})
        assert assert_problem(response, 422) == "mistyped: no such option", (method, path)
        for option in operation.get("parameters", []):
            if option["in"] == "query" and option["schema"].get("type") != "array":
                response = service.client.request(method, path, params={option["name"]: [1, 2]})
                assert assert_problem(response, 422).startswith(
                    f"{option['name']}: takes one value"
                )
                repeated_count += 1
    assert repeated_count > len(operations)


@sqlite_only
def test_every_operation_rejects_a_body_that_it_does_not_declare(service, operations):
    api = service.client
    for method, path, operation in operations:
        if not get_media_types(operation):
            for content in (b'{"gallery": "other"}', iter([b"{}"])):
                response = api.request(method, path, content=content, headers=JSON_HEADERS)
                assert "takes no body" in assert_problem(response, 422), (method, path)
    assert "multipart" in assert_problem(api.post("/verify", content=b"{}"), 422)


@sqlite_only
def test_every_operation_rejects_unknown_and_repeated_fields(api, operations):
    for method, path, operation in operations:
        if "application/json" in get_media_types(operation):
            response = api.request(method, path, json={"mistyped": 1})
            assert "mistyped: no such option" in assert_problem(response, 422), (method, path)
            content = '{"model": "a", "model": "b"}'
            response = api.request(method, path, content=content, headers=JSON_HEADERS)
            assert "model: takes one value" in assert_problem(response, 422), (method, path)
        if "multipart/form-data" in get_media_types(operation):
            assert "mistyped" in assert_problem(
                post_files(api, path, draw_person_jpeg(), mistyped="1"), 422
            ), path


@sqlite_only
def test_single_valued_form_fields_are_not_repeated(api):
    assert "model: takes one" in assert_problem(
        post_files(api, "/vectors", b"", model=["a", "b"]), 422
    )
    assert "files: takes one" in assert_problem(
        post_files(api, "/vectors", b"", b"", model="gog"), 422
    )
    assert "one file" in assert_problem(
        post_files(api, "/console/preview", draw_person_jpeg(), draw_person_jpeg()), 422
    )


def test_rejected_request_changes_nothing(client):
    assert_status(client.post("/galleries", json={"name": "other"}), 201)
    default_ids = upload_images(client, draw_person_jpeg(1), identity="ann")
    other_ids = upload_images(client, draw_person_jpeg(2), identity="ann", gallery="other")
    merge_body = {"sources": ["other"], "into": "default"}
    erasure_json = '{"identity": ["ann"], "dry_run": true, "dry_run": false}'
    for response in (
        client.delete("/galleries/other?dry_run=true"),
        client.post("/galleries/merge?dry_run=true", json=merge_body),
        client.request("DELETE", "/identities/ann", json={"gallery": "other"}),
        client.delete("/identities/ann?gallery=other&gallery=default"),
        client.post("/erase", content=erasure_json, headers=JSON_HEADERS),
    ):
        assert_problem(response, 422)
    assert get_ids(list_all_items(client)) == default_ids
    assert get_ids(list_all_items(client, gallery="other")) == other_ids


@sqlite_only
def test_empty_chunked_body_and_static_page_query_are_accepted(api):
    [image_id] = upload_images(api, draw_person_jpeg())
    assert_status(api.request("DELETE", f"/gallery/{image_id}", content=iter([])), 204)
    for page in ("/", "/docs", "/openapi.json", "/console/main.js"):
        assert api.get(page, params={"version": 2}).status_code == 200


@sqlite_only
def test_gallery_parameter_is_accepted_on_every_route(api, service):
    name = api.params["gallery"]
    assert post_files(api, "/console/preview", draw_person_jpeg()).status_code == 200
    with Client(str(service.client.base_url)) as client:
        assert client.request("GET", f"/galleries/{name}").json()["name"] == name
        assert client.request("GET", "/health").status_code == 200


@sqlite_only
def test_export_accepts_a_match_response_and_rejects_unknown_fields(api):
    image_id, _ = upload_images(api, draw_person_jpeg(1), draw_person_jpeg(2))
    result = get_match_response(api, image=image_id)
    assert api.post("/export/matches", json=result).status_code == 200
    result["matches"][0]["note"] = "lost"
    response = api.post("/export/matches", content=json.dumps(result), headers=JSON_HEADERS)
    assert "note: no such option" in assert_problem(response, 422)
