"""Matches a request to its route before the router runs, so that middleware can use its policy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_origin

from fastapi import params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import RouteContext, iter_route_contexts
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.route_policy import RoutePolicy, get_policy

_SCOPE_KEY = "reid.route"
# For a request that the router will respond to with 404, 405 or a redirect.
_UNMATCHED_POLICY = RoutePolicy(role="read", audit="view", audit_denials_only=True)


@dataclass(frozen=True)
class RouteSpec:
    """The policy and the accepted inputs of a route.

    Attributes:
        call: The method and the path template, such as `GET /gallery/{id}`.
        is_declared: False if the route has no policy, and must be rejected.
        query_options: Maps each option's name to whether it may repeat.
        accepts_body: The route's OpenAPI operation has a request body.
        has_json_model: FastAPI parses the body into a model.
    """

    call: str
    policy: RoutePolicy
    is_declared: bool
    query_options: Mapping[str, bool]
    accepts_body: bool
    has_json_model: bool

    @property
    def path_format(self) -> str:
        return self.call.partition(" ")[2]


@dataclass(frozen=True)
class RouteMatch:
    route: RouteSpec
    path_values: tuple[str, ...] = ()


UNMATCHED = RouteMatch(RouteSpec("no route", _UNMATCHED_POLICY, True, {}, False, False))


def _describe_route(route: RouteContext, method: str, policy: RoutePolicy | None) -> RouteSpec:
    dependant = getattr(route, "dependant", None)
    query_options = {
        field.alias: get_origin(field.field_info.annotation) is list
        for field in (get_flat_params(dependant) if dependant else ())
        # The fields of a query model are plain pydantic fields.
        if not isinstance(field.field_info, params.Path | params.Header | params.Cookie)
    }
    has_json_model = getattr(route, "body_field", None) is not None
    openapi_extra = getattr(route, "openapi_extra", None) or {}
    return RouteSpec(
        call=f"{method} {route.path_format}",
        policy=policy or _UNMATCHED_POLICY,
        is_declared=policy is not None,
        query_options=query_options,
        accepts_body=has_json_model or "requestBody" in openapi_extra,
        has_json_model=has_json_model,
    )


class RouteTable:
    """Matches requests to routes, with the router's own patterns and order.

    `library_policies` holds, by call, the policies of routes that a library defines.
    """

    def __init__(
        self, routes: Sequence[BaseRoute], library_policies: Mapping[str, RoutePolicy]
    ) -> None:
        self._routes: dict[str, list[tuple[re.Pattern[str], RouteSpec]]] = {}
        for route in iter_route_contexts(routes):
            for method in set(route.methods or ["GET"]) - {"HEAD"}:
                policy = get_policy(route.endpoint) or library_policies.get(
                    f"{method} {route.path_format}"
                )
                spec = _describe_route(route, method, policy)
                self._routes.setdefault(method, []).append((route.path_regex, spec))

    def list_routes(self) -> list[RouteSpec]:
        return [spec for routes in self._routes.values() for _, spec in routes]

    def match_request(self, method: str, path: str) -> RouteMatch:
        for pattern, spec in self._routes.get("GET" if method == "HEAD" else method, ()):
            if match := pattern.match(path):
                return RouteMatch(spec, match.groups())
        return UNMATCHED


def get_route_match(scope: Scope) -> RouteMatch:
    match: RouteMatch = scope[_SCOPE_KEY]
    return match


def get_route_policy(scope: Scope) -> RoutePolicy:
    return get_route_match(scope).route.policy


class RouteMatchMiddleware:
    """The outermost middleware. Stores each request's `RouteMatch` in its scope."""

    def __init__(self, app: ASGIApp, table: RouteTable) -> None:
        self._app = app
        self._table = table

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope[_SCOPE_KEY] = self._table.match_request(scope["method"], scope["path"])
        await self._app(scope, receive, send)
