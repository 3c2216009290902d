"""Tests API key authentication. Every request goes to the service that the test started."""

import base64
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.api_calls import assert_problem, assert_status, draw_person_jpeg, sqlite_only


def build_basic_auth(text):
    return {"authorization": f"Basic {base64.b64encode(text.encode()).decode()}"}


@pytest.mark.parametrize(
    ("key_scope", "request_target", "status"),
    [
        (None, "/gallery", 401),
        (None, "/train", 401),
        (["read"], "/gallery", 403),
        (["write", "own"], "/gallery?gallery=secret", 403),
        (["write"], "/gallery", 100),
    ],
)
def test_request_is_rejected_before_its_body_is_read(deployment, key_scope, request_target, status):
    """The server sends 100 Continue on the first read of the body, which is never sent."""
    header_lines = [f"POST {request_target} HTTP/1.1", "Host: localhost", "Expect: 100-continue"]
    header_lines += ["Content-Length: 100000", "Content-Type: multipart/form-data; boundary=b"]
    header_lines += [f"X-API-Key: {deployment.create_key(*key_scope)}"] if key_scope else []
    with socket.create_connection(("127.0.0.1", deployment.admin.base_url.port), 60) as connection:
        connection.sendall("\r\n".join([*header_lines, "", ""]).encode())
        assert connection.recv(12, socket.MSG_WAITALL) == f"HTTP/1.1 {status}".encode()


@sqlite_only
class TestSqliteAuthentication:
    def test_key_is_accepted_in_headers_and_not_in_the_url(self, deployment):
        key = deployment.create_key("read")
        for headers in (
            {"authorization": f"bearer  {key}"},
            {"x-api-key": key},
            {"x-api-key": key} | build_basic_auth("the proxy's:own password"),
            build_basic_auth(f"anyone:{key}"),
            build_basic_auth(f"{key}:"),
        ):
            assert_status(deployment.request_with_key(None, "GET", "/gallery", headers))
        for name in ("key", "api_key", "access_token", "x-api-key"):
            assert key not in assert_problem(
                deployment.request_with_key(None, "GET", "/gallery", params={name: key}), 401
            )
        assert key not in deployment.service.log

    @given(
        scheme=st.sampled_from([b"", b"Bearer ", b"Basic ", b"Digest "]),
        value=st.lists(st.integers(0x21, 0xFF).filter(lambda byte: byte != 0x7F), min_size=1),
    )
    def test_any_other_authorization_is_401(self, deployment, scheme, value):
        assert_problem(
            deployment.admin.get("/gallery", headers={b"authorization": scheme + bytes(value)}), 401
        )

    def test_alternative_path_encodings_do_not_bypass_authorization(self, deployment):
        key = deployment.create_key("read", "own")
        assert deployment.request_with_key(None, "HEAD", "/gallery").status_code == 401
        assert deployment.request_with_key(key, "HEAD", "/metrics").status_code in (403, 405)
        for path in ("/health/", "/health/%2E%2E/gallery", "/ready%0A"):
            assert_problem(deployment.request_with_key(None, "GET", path), 401)
        for path in ("/galleries/%6Fwn", "/galleries/own%0A", "/gallery/1%0A?gallery=own"):
            assert_problem(deployment.request_with_key(key, "DELETE", path), 403)
        assert_problem(deployment.request_with_key(key, "GET", "/gallery?gallery=%00"), 422)
        assert_problem(deployment.request_with_key(key, "GET", "/nowhere"), 404)
        assert_problem(deployment.request_with_key(key, "PUT", "/gallery"), 405)

    def test_docs_send_a_basic_challenge_and_accept_the_key_as_password(self, deployment):
        challenges = deployment.request_with_key(None, "GET", "/docs").headers.get_list(
            "www-authenticate"
        )
        assert 'Basic realm="reid"' in challenges
        basic_auth_headers = build_basic_auth(f":{deployment.create_key('read', 'own')}")
        page = deployment.request_with_key(None, "GET", "/docs", basic_auth_headers).text
        for link in [*re.findall(r'(?:src|href)="([^"]+)"', page), "/openapi.json"]:
            assert (
                deployment.request_with_key(None, "GET", link, basic_auth_headers).status_code
                == 200
            )

    @pytest.mark.parametrize(
        ("headers", "status"),
        [
            ({"host": "reid.example"}, 200),
            ({"host": "reid.example", "origin": "https://reid.example"}, 200),
            ({"host": "reid.example:8443", "origin": "https://reid.example:8443"}, 200),
            ({"origin": "https://reid.example", "sec-fetch-site": "same-origin"}, 200),
            ({"host": "reid.example", "origin": "https://site.example"}, 403),
            ({"host": "reid.example", "origin": "https://reid.example:8443"}, 403),
            ({"host": "reid.example", "origin": "null"}, 403),
            ({"host": "reid.example", "sec-fetch-site": "cross-site"}, 403),
            ({"host": "reid.example", "sec-fetch-site": "same-site"}, 403),
        ],
    )
    def test_any_host_is_accepted_and_cross_origin_requests_are_rejected(
        self, deployment, headers, status
    ):
        assert_status(
            deployment.admin.post("/embed", files={"files": draw_person_jpeg()}, headers=headers),
            status,
        )

    def test_health_checks_accept_any_host_with_and_without_keys(self, deployment, service):
        for path in ("/health", "/ready"):
            assert_status(deployment.request_with_key(None, "GET", path, {"host": "gateway:8000"}))
            assert_status(service.client.get(path, headers={"host": "gateway:8000"}))

    def test_ready_reports_the_model_only_when_authentication_is_disabled(
        self, deployment, service
    ):
        assert assert_status(deployment.request_with_key(None, "GET", "/ready")) == {
            "status": "ready"
        }
        assert assert_status(service.client.get("/ready")) == {"status": "ready", "model": "gog"}
