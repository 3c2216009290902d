"""Reads the API key or the session cookie of a request, and writes that cookie."""

import base64
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

SESSION_COOKIE = "reid_session"
# Marks a browser that uses the sign-in page. A server cannot clear a cached Basic password,
# so one with this cookie is neither challenged for a password nor authenticated by one.
SIGNED_OUT = "signed-out"


@dataclass(frozen=True)
class Credentials:
    """At most one of `key` and `session_token` is not empty."""

    key: str = field(default="", repr=False)
    session_token: str = field(default="", repr=False)


def read_credentials(request: Request) -> Credentials:
    """Return the first of: `X-API-Key`, a bearer token, the session cookie, a Basic password."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    bearer_token = value.strip() if scheme.lower() == "bearer" else ""
    if key := request.headers.get("x-api-key") or bearer_token:
        return Credentials(key=key)
    if token := request.cookies.get(SESSION_COOKIE):
        return Credentials(session_token=token)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            return Credentials(key=password or user)
    return Credentials()


def set_session_cookie(request: Request, response: Response, token: str) -> None:
    """Set a cookie that lasts until the browser closes.

    It has no `Path`, so that it defaults to the service's prefix behind a proxy. `Origin` shows
    the browser's scheme where a proxy terminates TLS.
    """
    is_https = request.headers.get("origin", f"{request.scope['scheme']}:").startswith("https:")
    response.set_cookie(
        SESSION_COOKIE, token, path=None, secure=is_https, httponly=True, samesite="lax"
    )
