"""Cross-origin requests are rejected. Every request goes to the service's loopback socket."""

import pytest

from tests.support.api_calls import assert_problem, assert_status, draw_person_jpeg, list_all_items


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:9000", "[::1]:9000"])
def test_loopback_hosts_and_same_origin_requests_are_accepted(api, host):
    headers = {"host": host, "origin": f"http://{host}", "sec-fetch-site": "same-origin"}
    assert_status(api.post("/gallery", files={"files": draw_person_jpeg()}, headers=headers), 201)


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("host", "site.example"),
        ("host", "localhost.site.example"),
        ("host", "127.0.0.1.site.example:8000"),
        ("host", "localhost:80@site.example"),
        ("host", "0.0.0.0"),
        ("host", ""),
        ("origin", "https://site.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ],
)
def test_foreign_host_or_origin_cannot_read_or_write(api, header, value):
    for response in (
        api.get("/gallery", headers={header: value}),
        api.options("/gallery", headers={header: value}),
        api.post("/gallery", files={"files": draw_person_jpeg()}, headers={header: value}),
    ):
        assert_problem(response, 403)
        assert "access-control-allow-origin" not in response.headers
    assert list_all_items(api) == []


def test_cross_site_navigation_to_the_docs_is_accepted(service):
    assert service.client.get("/docs", headers={"sec-fetch-site": "cross-site"}).status_code == 200


def test_responses_are_not_cached_sniffed_or_framed(api):
    for response in (api.get("/gallery"), api.get("/nowhere")):
        assert response.headers["cache-control"] == "no-store"
        assert response.headers["x-content-type-options"] == "nosniff"
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
