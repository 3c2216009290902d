"""Authenticates and authorizes a request from its headers, before its body is read."""

import asyncio
import re

import sqlalchemy as sa
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.console_page import render_sign_in_page
from app.api.credentials import (
    SESSION_COOKIE,
    SIGNED_OUT,
    Credentials,
    read_credentials,
    set_session_cookie,
)
from app.api.middleware.audit_log import log_request_start
from app.api.problems import build_error_response, build_problem_response
from app.api.route_table import RouteSpec, get_route_match, get_route_policy
from app.audit.entry import record_key
from app.auth.api_keys import authenticate_key, get_key_name, has_any_key
from app.auth.authorization import LOCAL_ADMIN, ForbiddenError, Principal, use_principal
from app.auth.sessions import authenticate_session
from app.database.connection import Database
from app.database.galleries import find_gallery
from app.schemas.values import is_loopback

_HOST = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")
_AUTHORIZE_KEY = "reid.authorize"


def _check_loopback(request: Request) -> None:
    host = request.headers.get("host", "")
    host_match = _HOST.fullmatch(host)
    if not host_match or not is_loopback(host_match["v6"] or host_match["name"]):
        raise ForbiddenError(
            f"the Host {host!r} is not this machine's; use localhost or 127.0.0.1, "
            "or make a key with `reid keys create`"
        )
    # A gateway bound to a non-loopback address must stay closed if its keys are deleted.
    if not is_loopback(request.scope["server"][0]):
        raise ForbiddenError("without keys only loopback is served; `reid keys create` makes one")


def _check_origin(request: Request, *, is_proxied: bool) -> None:
    """Reject cross-site requests, to which a browser also attaches its cookie or password.

    With `is_proxied`, the scheme and perhaps the Host may differ from those that the browser used.
    """
    origin = request.headers.get("origin")
    fetch_site = request.headers.get("sec-fetch-site")
    if origin is not None and not (is_proxied and fetch_site == "same-origin"):
        host = request.headers.get("host", "").lower()
        schemes = ("http", "https") if is_proxied else (request.scope["scheme"],)
        if origin.lower() not in (f"{scheme}://{host}" for scheme in schemes):
            raise ForbiddenError(f"pages from the Origin {origin!r} may not call this service")
    # Browsers send no Origin for <img> or <script>. A link to the docs is harmless.
    allows_links = get_route_policy(request.scope).allows_cross_site_links
    if fetch_site in ("cross-site", "same-site") and not allows_links:
        raise ForbiddenError("other sites' pages may not call this service")


def _check_cookie_request(request: Request) -> None:
    """Require the evidence that `_check_origin` checks, where a cookie authorizes a change."""
    has_origin = "origin" in request.headers or "sec-fetch-site" in request.headers
    if request.method not in ("GET", "HEAD") and not has_origin:
        raise ForbiddenError(f"a {request.method} with a session cookie needs an Origin header")


def _build_challenge(request: Request, credentials: Credentials) -> Response:
    """Return the 401 response: the sign-in page if a browser opens a page, or else a problem."""
    has_cookie = SESSION_COOKIE in request.cookies
    accepts_html = "text/html" in request.headers.get("accept", "")
    response: Response
    if accepts_html and get_route_policy(request.scope).allows_cross_site_links:
        response = render_sign_in_page()
        if not has_cookie:
            set_session_cookie(request, response, SIGNED_OUT)
        has_cookie = True
    elif credentials.session_token:
        response = build_problem_response(401, "the session has ended; sign in again")
    else:
        cause = "the key is unknown or revoked" if credentials.key else "this call needs an API key"
        detail = f"{cause}; send one as `Authorization: Bearer KEY` or `X-API-Key: KEY`"
        response = build_problem_response(401, detail)
    # Browsers read one challenge per header. Basic makes them prompt for the key.
    for scheme in ("Bearer",) if has_cookie else ("Bearer", "Basic"):
        response.headers.append("WWW-Authenticate", f'{scheme} realm="reid"')
    return response


def check_permission(principal: Principal, route: RouteSpec) -> None:
    """Raise `ForbiddenError` unless `principal` satisfies the route's policy."""
    if not route.is_declared:
        raise ForbiddenError(f"no role may call {route.call}, which has no RoutePolicy")
    if route.policy.role != "public":
        principal.require_role(route.policy.role, route.call)
    if route.policy.unbound_key:
        principal.require_unscoped(route.call)


async def is_still_authorized(request: Request) -> bool:
    """Authorize `request` again, for a response that can outlast its key or its session."""
    try:
        return isinstance(await request.scope[_AUTHORIZE_KEY](request), Principal)
    except ForbiddenError:
        return False


class AuthenticationMiddleware:
    """Authenticates each request. Keys are not cached, so changes apply at once on all replicas."""

    def __init__(self, app: ASGIApp, database: Database) -> None:
        self._app = app
        self._database = database
        self._has_keys = False  # Never reset: revoking every key must not open the service.
        self._connection: sa.Connection | None = None

    def _find_principal(
        self, connection: sa.Connection, request: Request, credentials: Credentials
    ) -> Principal | None:
        if not self._has_keys:
            if not has_any_key(connection):
                record_key(LOCAL_ADMIN.name)
                return LOCAL_ADMIN
            self._has_keys = True
        if credentials.session_token:
            principal = authenticate_session(connection, credentials.session_token)
        else:
            principal = authenticate_key(connection, credentials.key)
        record_key(principal.name if principal else get_key_name(connection, credentials.key))
        if principal and principal.is_gallery_scoped:
            # The services would reject these too, but only after the body is read.
            with use_principal(principal):
                for name in set(request.query_params.getlist("gallery")):
                    if "\0" not in name:
                        find_gallery(connection, name)
        return principal

    def _find_principal_in_new_connection(
        self, request: Request, credentials: Credentials
    ) -> Principal | None:
        with self._database.read() as connection:
            return self._find_principal(connection, request, credentials)

    async def _authenticate_credentials(
        self, request: Request, credentials: Credentials
    ) -> Principal | None:
        if not self._database.file:
            # Not on the routes' thread pool, where a 401 would wait behind slow uploads.
            return await asyncio.to_thread(
                self._find_principal_in_new_connection, request, credentials
            )
        # A SQLite read never blocks on a writer, and is faster than dispatching to a thread.
        self._connection = self._connection or self._database.read()
        try:
            return self._find_principal(self._connection, request, credentials)
        except sa.exc.DBAPIError:
            self._close_connection()
            raise

    def _close_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    async def _authorize_request(self, request: Request) -> Principal | Response:
        route = get_route_match(request.scope).route
        if route.policy.role == "public":
            _check_origin(request, is_proxied=True)
            return LOCAL_ADMIN
        credentials, principal = read_credentials(request), None
        if credentials.key or credentials.session_token or not self._has_keys:
            principal = await self._authenticate_credentials(request, credentials)
        is_keyless = principal is LOCAL_ADMIN
        if is_keyless:
            _check_loopback(request)
        _check_origin(request, is_proxied=not is_keyless)
        if principal is None:
            return _build_challenge(request, credentials)
        if credentials.session_token and not is_keyless:
            _check_cookie_request(request)
        check_permission(principal, route)
        return principal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            try:
                return await self._app(scope, receive, send)
            finally:
                self._close_connection()
        request = Request(scope)
        try:
            result = await self._authorize_request(request)
        except ForbiddenError as error:
            result = build_error_response(error)
        if isinstance(result, Response):
            return await result(scope, receive, send)
        await log_request_start(scope)
        scope[_AUTHORIZE_KEY] = self._authorize_request
        with use_principal(result):
            return await self._app(scope, receive, send)
