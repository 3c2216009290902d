"""Rejects, with 422, any input that the matched route would silently ignore.

That is an undeclared query option, a repeated scalar option, a body sent to a route that takes
none, and a repeated field of a JSON object. A body's model rejects its unknown fields.
"""

from collections import Counter

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.middleware.body_limit import get_content_length
from app.api.parsing.json_items import check_unique_fields
from app.api.problems import DISCONNECTED_MESSAGE, build_error_response, build_problem_response
from app.api.route_table import UNMATCHED, RouteSpec, get_route_match
from app.errors import InvalidError, RequestError

# Clients add `gallery` to every call. Authentication checks it against the key on any route.
_DEFAULT_OPTIONS = {"gallery": False}


def _check_query(request: Request, route: RouteSpec) -> None:
    options = route.query_options or _DEFAULT_OPTIONS
    errors = []
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in options:
            errors.append(f"{name}: no such option")
        elif count > 1 and not options[name]:
            errors.append(f"{name}: takes one value, and is given {count} times")
    if errors:
        raise InvalidError("; ".join(errors))


async def check_body_is_empty(request: Request, detail: str) -> None:
    """Raise `InvalidError(detail)` for a body. A chunked one is read, as it may be empty."""
    if get_content_length(request.scope):
        raise InvalidError(detail)
    async for chunk in request.stream():
        if chunk:
            raise InvalidError(detail)


def _wrap_with_field_check(receive: Receive) -> Receive:
    chunks: list[bytes] = []

    async def receive_and_check() -> Message:
        message = await receive()
        if message["type"] == "http.request":
            chunks.append(message.get("body", b""))
            if not message.get("more_body"):
                check_unique_fields(b"".join(chunks))
                chunks.clear()
        return message

    return receive_and_check


class UnreadInputMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (match := get_route_match(scope)) is UNMATCHED:
            return await self._app(scope, receive, send)
        request, route = Request(scope, receive), match.route
        scope["route"] = route  # For the access log, if the router is never reached.
        try:
            if scope["query_string"] and not route.policy.is_page:
                _check_query(request, route)
            if not route.accepts_body and get_content_length(scope) != 0:
                detail = f"{route.call} takes no body; specify any options in the query string"
                await check_body_is_empty(request, detail)
        except ClientDisconnect:
            return await build_problem_response(400, DISCONNECTED_MESSAGE)(scope, receive, send)
        except RequestError as error:
            return await build_error_response(error)(scope, receive, send)
        if route.has_json_model:
            receive = _wrap_with_field_check(receive)
        return await self._app(scope, receive, send)
