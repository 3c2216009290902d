"""Every invalid request gets a problem document that names the cause."""

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    list_all_items,
    post_files,
)


@pytest.mark.parametrize(
    ("route", "status", "expected_text"),
    [
        ("GET /nowhere", 404, "/nowhere"),
        ("PUT /gallery", 405, "PUT /gallery"),
        ("GET /gallery/seven", 422, "id: "),
        (f"GET /gallery/{2**63}", 422, "id: "),
        ("GET /gallery?camra=gate", 422, "camra: no such option"),
        ("GET /gallery?limit=0", 422, "limit: "),
        ("GET /gallery?limit=1001", 422, "limit: "),
        ("GET /gallery?cursor=x", 422, "cursor: "),
        ("GET /gallery?identity=", 422, "identity: "),
        ("GET /gallery?since=2030-01-01", 422, "since: specify an RFC 3339 time"),
        ("GET /gallery?since=2030-01-01T00:00:00+01:00", 422, "%2B"),
        ("GET /gallery?since=2031-01-01T00:00:00Z&until=2030-01-01T00:00:00Z", 422, "later than"),
        ("GET /match?probe=1&k=0", 422, "k: "),
        ("GET /match?probe=1&per_track=0", 422, "per_track: "),
        ("GET /match?probe=1&rerank=best", 422, "manifold"),
        ("GET /match?probe=1&group_by=camera", 422, "'identity' or 'track'"),
        ("POST /gallery", 422, "multipart/form-data"),
        ("POST /galleries", 422, "JSON"),
    ],
)
def test_invalid_method_path_or_query_is_rejected(service, route, status, expected_text):
    assert expected_text in assert_problem(service.client.request(*route.split()), status)


@pytest.mark.parametrize(
    ("body", "media_type", "expected_text"),
    [
        ('{"name": ', "application/json", "not JSON"),
        ("[]", "application/json", "JSON object"),
        ('{"name": "a"}', "application/x-www-form-urlencoded", "application/json"),
        ('{"name": 7}', "application/json", "name: "),
        ('{"name": "a", "colour": 1}', "application/json", "colour: no such option"),
    ],
)
def test_invalid_json_body_is_rejected(service, body, media_type, expected_text):
    response = service.client.post("/galleries", content=body, headers={"content-type": media_type})
    assert expected_text in assert_problem(response, 422)


def test_invalid_form_is_rejected(api):
    assert "it takes files, " in assert_problem(
        api.post("/gallery", files={"file": draw_person_jpeg()}), 422
    )
    assert "'identity'" in assert_problem(
        post_files(api, "/embed", draw_person_jpeg(), identity="ada"), 422
    )
    assert "no `files`" in assert_problem(
        api.post("/gallery", files={"camera": (None, "gate")}), 422
    )


def test_truncated_body_stores_nothing(api):
    request = api.build_request(
        "POST", "/gallery", files=[("files", draw_person_jpeg(0)), ("files", draw_person_jpeg(1))]
    )
    headers = {"content-type": request.headers["content-type"]}
    response = api.post("/gallery", content=request.read()[:-200], headers=headers)
    assert "malformed" in assert_problem(response, 422)
    assert list_all_items(api) == []


@pytest.mark.parametrize("path", ["/gallery/", "/galleries/", "/cameras/"])
def test_trailing_slash_redirects_to_the_list(service, path):
    assert "items" in assert_status(service.client.get(path, follow_redirects=True))
