"""Tests each route's authorization with no key, each role, and another gallery's key."""

import re

import pytest
from fastapi import FastAPI

from app.api.middleware.authentication import check_permission
from app.api.route_policy import RoutePolicy
from app.api.route_table import RouteTable
from app.auth.authorization import LOCAL_ADMIN, ForbiddenError
from tests.support.api_calls import assert_problem, assert_status, draw_person_jpeg

ROLES = ["read", "write", "admin"]
PUBLIC_ROUTES = {"GET /health", "GET /ready"}
ROUTES_BY_ROLE = {
    "read": """
        GET /tracks, GET /tracks/{id}, GET /tracks/{id}/images, GET /people, GET /people/{id},
        GET /export/visits, GET /events,
        GET /match, POST /match, POST /embed, GET /gallery, GET /gallery/{id},
        GET /gallery/{id}/image, GET /probes, GET /probes/{id}, GET /probes/{id}/image,
        GET /cameras, GET /cameras/{name}, GET /galleries, GET /galleries/{name}, GET /jobs,
        GET /jobs/{id}, GET /jobs/{id}/logs, GET /models, GET /models/{name}, GET /metrics,
        GET /jobs/{id}/samples, GET /jobs/{id}/samples/{step}, GET /identities,
        GET /identities/{name}, GET /timeline, POST /match/batch, POST /verify, GET /calibration,
        GET /export/labels, POST /export/matches, GET /review, GET /review/answers,
        GET /suggestions, GET /retention, GET /holds, GET /transitions,
        GET /models/{name}/comparison, POST /detect""",
    "write": """
        PATCH /people/{id}, DELETE /people/{id}, POST /people/merge, POST /people/split,
        POST /gallery, PATCH /gallery/{id}, DELETE /gallery/{id}, POST /probes, PATCH /probes/{id},
        DELETE /probes/{id}, POST /cameras/merge, PATCH /cameras/{name}, DELETE /cameras/{name},
        POST /train, POST /evaluate, POST /jobs/{id}/cancel, POST /jobs/{id}/resume,
        POST /identities/merge, POST /identities/split, PATCH /identities/{name},
        DELETE /identities/{name}, POST /vectors, POST /review/answers, DELETE /review/answers/{id},
        POST /suggestions, POST /suggestions/{id}/accept, POST /suggestions/{id}/reject,
        POST /suggestions/{id}/restore, POST /erase, POST /holds, POST /identify,
        POST /people/link, POST /videos""",
    "admin": """
        POST /galleries, POST /galleries/merge, PATCH /galleries/{name}, DELETE /galleries/{name},
        POST /models/rollback, POST /models/{name}/activate, DELETE /models/{name}, POST /models,
        PUT /retention, DELETE /holds, GET /audit""",
}
ROUTE_ROLES = {
    route.strip(): role
    for role, routes_text in ROUTES_BY_ROLE.items()
    for route in routes_text.split(",")
}
UNBOUND_KEY_ROUTES = {
    "GET /metrics",
    "POST /galleries",
    "PATCH /galleries/{name}",
    "DELETE /models/{name}",
}
UNBOUND_KEY_ROUTES |= {"POST /models"}
UPLOAD_ROUTES = {
    "POST /detect",
    "POST /identify",
    "POST /match",
    "POST /embed",
    "POST /gallery",
    "POST /probes",
    "POST /verify",
}
UPLOAD_ROUTES |= {"POST /match/batch"}
REQUEST_BODIES = {
    "PATCH /gallery/{id}": {"identity": "changed"},
    "PATCH /probes/{id}": {"identity": "changed"},
    "PATCH /cameras/{name}": {"name": "changed"},
    "PATCH /galleries/{name}": {"name": "changed"},
    "POST /cameras/merge": {"sources": ["secret-door"], "into": "changed"},
    "PATCH /identities/{name}": {"name": "changed"},
    "POST /identities/merge": {"sources": ["secret-person"], "into": "changed"},
    "POST /identities/split": {"identity": "secret-person", "images": [1], "into": "changed"},
    "PATCH /people/{id}": {"identity": "changed"},
    "POST /people/merge": {"tracks": [2], "into": 1},
    "POST /people/split": {"person": 1, "tracks": [1]},
    "POST /galleries": {"name": "secret"},
    "POST /galleries/merge": {"sources": ["secret"], "into": "own"},
    "POST /train": {"method": "mkssl", "extractors": ["secret-model"]},
    "POST /evaluate": {"model": "secret-model"},
    "POST /vectors": {"model": "gog", "items": [{"vector": [1] * 2048}]},
    "POST /review/answers": {"first": 1, "second": 2, "answer": "different"},
    "POST /suggestions/{id}/accept": {"identity": "changed"},
    "POST /erase": {"ids": [1]},
    "PUT /retention": {"days": 1},
    "POST /holds": {"image": 1},
    "POST /export/matches": {"matches": []},
}


@pytest.fixture
def routes(deployment):
    paths = assert_status(deployment.admin.get("/openapi.json"))["paths"]
    operations = {
        f"{method.upper()} {path}": operation
        for path in paths
        for method, operation in paths[path].items()
    }
    assert operations.keys() == ROUTE_ROLES.keys() | PUBLIC_ROUTES, "state each route's role"
    return operations


def request_missing_resource(deployment, key, route):
    """Call `route` with ids that do not exist, in the empty gallery `default`."""
    method, path = re.sub(r"\{\w+\}", "0", route).split()
    query = {"follow": False} if route == "GET /events" else {}
    return deployment.request_with_key(key, method, path, params=query)


def request_secret_resource(deployment, key, route, **query):
    """Send a request to `route` for the gallery `secret`, valid for an unbound admin key."""
    method, path = route.split()
    secret_resources = deployment.secret
    identifiers_by_prefix = {
        "gallery": secret_resources.image,
        "probes": secret_resources.probe,
        "jobs": secret_resources.job,
    }
    identifiers_by_prefix |= {"tracks": secret_resources.track, "people": secret_resources.person}
    identifiers_by_prefix |= {
        "galleries": "secret",
        "cameras": "secret-door",
        "models": "secret-model",
    }
    identifiers_by_prefix |= {
        "identities": "secret-person",
        "review": secret_resources.answer,
        "suggestions": secret_resources.suggestion,
    }
    path = re.sub(r"\{\w+\}", str(identifiers_by_prefix.get(path.split("/")[1])), path)
    if route in ("GET /match", "POST /verify"):
        query["probe"] = secret_resources.probe
    if route == "GET /events":
        query["follow"] = False
    if route == "GET /timeline":
        query["identity"] = "secret-person"
    body = (
        {"files": {"files": draw_person_jpeg()}}
        if route in UPLOAD_ROUTES
        else {"json": REQUEST_BODIES.get(route)}
    )
    return deployment.request_with_key(key, method, path, params=query, **body)


def test_only_health_checks_respond_without_a_valid_key(deployment, routes):
    pages = ["/", "/docs", "/openapi.json", "/static-offline-docs/favicon.png", "/none"]
    for route in [*routes, *(f"GET {page}" for page in pages)]:
        for key in (None, "reid_" + "0" * 64):
            response = request_missing_resource(deployment, key, route)
            if route in PUBLIC_ROUTES:
                assert_status(response)
            else:
                assert_problem(response, 401)
                assert 'Bearer realm="reid"' in response.headers.get_list("www-authenticate")


@pytest.mark.parametrize("role", ROLES)
def test_each_role_is_authorized_for_exactly_its_routes(deployment, routes, role):
    unbound_key, bound_key = deployment.create_key(role), deployment.create_key(role, "default")
    for route in routes:
        required_role = ROUTE_ROLES.get(route, "read")
        response = request_missing_resource(deployment, unbound_key, route)
        if ROLES.index(role) < ROLES.index(required_role):
            assert f"needs the role {required_role}" in assert_problem(response, 403)
        else:
            assert response.status_code in (200, 202, 404, 409, 422), route
        if route in UNBOUND_KEY_ROUTES or response.status_code == 403:
            assert_problem(request_missing_resource(deployment, bound_key, route), 403)
        elif "/galleries/{name}" not in route:
            assert (
                request_missing_resource(deployment, bound_key, route).status_code
                == response.status_code
            ), route


def test_key_of_another_gallery_has_no_read_or_write_access(deployment, routes):
    key, initial_state = deployment.create_key("admin", "own"), deployment.secret.dump_state()
    for route in routes.keys() - PUBLIC_ROUTES:
        assert_problem(request_secret_resource(deployment, key, route, gallery="secret"), 403)
        assert_problem(
            request_secret_resource(deployment, key, route, gallery=["secret", "own"]), 403
        )
        for query in ({}, {"gallery": "own"}):
            response = request_secret_resource(deployment, key, route, **query)
            if "{" in route or route in ("GET /match", "POST /train", "POST /evaluate"):
                assert response.status_code in (403, 404, 422), route
            elif response.is_success:
                assert "secret" not in response.text, route
    assert deployment.secret.dump_state() == initial_state


def test_bound_key_reads_its_own_gallery(deployment, routes):
    key = deployment.create_key("read", "secret")
    for route in routes.keys() - UNBOUND_KEY_ROUTES:
        if ROUTE_ROLES.get(route) == "read":
            query = {} if "/galleries" in route else {"gallery": "secret"}
            assert request_secret_resource(deployment, key, route, **query).status_code == 200, (
                route
            )


def test_openapi_document_declares_the_role_of_each_route(routes):
    for route, operation in routes.items():
        roles = [ROUTE_ROLES[route]] if route not in PUBLIC_ROUTES else None
        assert operation["security"] == ([{"bearer": roles}, {"header": roles}] if roles else [])


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_route_without_a_policy_is_forbidden_even_if_another_pattern_matches(method):
    app = FastAPI()
    app.get("/gallery/export")(lambda: None)
    app.get("/gallery/{id}")(RoutePolicy(role="read", audit="view")(lambda: None))
    table = RouteTable(app.routes, {})
    check_permission(LOCAL_ADMIN, table.match_request(method, "/gallery/1").route)
    with pytest.raises(ForbiddenError, match="no role"):
        check_permission(LOCAL_ADMIN, table.match_request(method, "/gallery/export").route)
