"""Tests the console's sign-in sessions. Every request goes to a service that the test started."""

import base64
import uuid
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from app.auth.api_keys import KeyRequest, create_key, revoke_key
from app.database.console import console_sessions
from tests.support.api_calls import assert_problem, assert_status, sqlite_only
from tests.support.service import build_auth_headers, create_local_client, run_service
from tests.support.stores import open_database

HTML_HEADERS = {"accept": "text/html,*/*"}


@pytest.fixture
def database_handle(deployment):
    variables = deployment.service.variables
    with open_database(
        {name: value for name, value in variables.items() if name != "REID_LOCAL_WORKER"}
    ) as database:
        yield database


@pytest.fixture
def browser_client(deployment):
    """A client that has a cookie jar and sends `Origin`, as a browser does."""
    url = str(deployment.admin.base_url).rstrip("/")
    with create_local_client(url, headers={"origin": url}) as client:
        yield client


def sign_in(client, key, **headers):
    response = client.post("/session", headers=build_auth_headers(key) | headers)
    assert_status(response, 201)
    return response


def test_session_has_the_permissions_of_its_key_until_sign_out(deployment, browser_client):
    key = deployment.create_key("read", "own")
    response = sign_in(browser_client, key)
    token = response.cookies["reid_session"]
    assert response.headers["set-cookie"] == f"reid_session={token}; HttpOnly; SameSite=lax"
    assert_status(browser_client.get("/gallery?gallery=own"))
    assert_problem(browser_client.get("/gallery?gallery=secret"), 403)
    assert_problem(browser_client.post("/suggestions?gallery=own"), 403)
    assert "cannot renew itself" in assert_problem(browser_client.post("/session"), 422)
    assert_problem(deployment.request_with_key(token, "GET", "/galleries"), 401)

    assert_status(browser_client.delete("/session"), 204)
    replay_response = browser_client.get("/galleries", headers={"cookie": f"reid_session={token}"})
    assert "session has ended" in assert_problem(replay_response, 401)
    # A browser would prompt for a password on a Basic challenge, and resend a cached one.
    assert replay_response.headers.get_list("www-authenticate") == ['Bearer realm="reid"']
    basic_auth_headers = {"authorization": f"Basic {base64.b64encode(f':{key}'.encode()).decode()}"}
    assert_problem(browser_client.get("/galleries", headers=basic_auth_headers), 401)
    assert_status(browser_client.get("/galleries", headers=build_auth_headers(key)))
    query = {"key": response.json()["key_name"], "action": "service", "outcome": "ok"}
    entries = assert_status(deployment.admin.get("/audit", params=query))["items"]
    assert [entry["call"] for entry in entries] == ["DELETE /session", "POST /session"]


def test_session_ends_on_expiry_and_on_revocation(browser_client, database_handle):
    request = KeyRequest(name=uuid.uuid4().hex, role="read")
    key = create_key(database_handle, request).key
    sign_in(browser_client, key)
    with database_handle.write() as connection:
        connection.execute(console_sessions.update().values(expires_at=datetime.now(UTC)))
    assert_problem(browser_client.get("/galleries"), 401)
    sign_in(browser_client, key)
    assert_status(browser_client.get("/galleries"))
    with database_handle.read() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(console_sessions)) == 1
    revoke_key(database_handle, name=request.name)
    create_key(database_handle, request)
    assert_problem(browser_client.get("/galleries"), 401)


@pytest.mark.parametrize("database", ["postgresql"])
def test_gateways_share_sessions(deployment, browser_client):
    sign_in(browser_client, deployment.create_key("read"))
    cookie_headers = {"cookie": f"reid_session={browser_client.cookies['reid_session']}"}
    with run_service(**deployment.service.variables) as second_gateway:
        assert_status(second_gateway.client.get("/galleries", headers=cookie_headers))
        assert_status(browser_client.delete("/session"), 204)
        assert_problem(second_gateway.client.get("/galleries", headers=cookie_headers), 401)


@sqlite_only
def test_cookie_authorizes_no_cross_site_request(deployment, browser_client):
    sign_in(browser_client, deployment.create_key("admin"))
    name = uuid.uuid4().hex
    own_origin = browser_client.headers.pop("origin")
    for headers in (
        {},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site"},
    ):
        assert_problem(browser_client.post("/galleries", json={"name": name}, headers=headers), 403)
    headers = {"origin": own_origin}
    assert_status(browser_client.post("/galleries", json={"name": name}, headers=headers), 201)
    assert_status(browser_client.delete(f"/galleries/{name}", headers=headers), 204)
    origin = own_origin.replace("http:", "https:")
    response = sign_in(browser_client, deployment.create_key("read"), origin=origin)
    assert "; Secure" in response.headers["set-cookie"]


@sqlite_only
@pytest.mark.parametrize("path", ["/", "/docs"])
def test_browser_without_a_session_gets_the_sign_in_page(browser_client, path):
    response = browser_client.get(path, headers=HTML_HEADERS)
    assert (response.status_code, "needs_sign_in" in response.text) == (401, True)
    assert response.headers.get_list("www-authenticate") == ['Bearer realm="reid"']
    assert browser_client.get("/console/main.js").status_code == 200
    assert_problem(browser_client.get("/gallery", headers=HTML_HEADERS), 401)
