"""Assembles the ASGI application from its routes and middleware."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from app.api.event_stream import EventStreams
from app.api.middleware.access_log import AccessLogMiddleware
from app.api.middleware.audit_log import AuditLogMiddleware
from app.api.middleware.authentication import AuthenticationMiddleware
from app.api.middleware.body_limit import BodyLimitMiddleware
from app.api.middleware.concurrency_limit import ConcurrencyLimitMiddleware
from app.api.middleware.disk_reserve import DiskReserveMiddleware
from app.api.middleware.security_headers import SecurityHeadersMiddleware
from app.api.middleware.unread_input import UnreadInputMiddleware
from app.api.problems import PROBLEM_RESPONSES, Problem, register_error_handlers
from app.api.route_policy import PAGE_POLICY
from app.api.route_table import RouteMatchMiddleware, RouteTable
from app.api.routes import (
    audit,
    batch,
    cameras,
    console,
    decisions,
    embed,
    erasure,
    events,
    exports,
    galleries,
    health,
    identify,
    identities,
    images,
    jobs,
    match,
    models,
    people,
    retention,
    review,
    suggestions,
    transitions,
    vectors,
    videos,
)
from app.audit.writer import AuditWriter
from app.services.context import Context

_DESCRIPTION = """
Answers "where else has this person been seen?" for cropped images of people.

1. `POST /gallery` with crops and their labels.
2. `POST /probes` with the person you are looking for.
3. `GET /match?probe=ID` ranks the gallery. `POST /match` does both steps and stores nothing.
4. `POST /train` fits a model to your cameras, and `GET /jobs/ID` reports its progress.

Once `reid keys create` has created a key, every route except `/health` and `/ready` requires one.
"""
_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}
# The routes that FastAPI itself defines.
_LIBRARY_POLICIES = {
    "GET /docs": replace(PAGE_POLICY, allows_cross_site_links=True),
    "GET /docs/oauth2-redirect": PAGE_POLICY,
    "GET /openapi.json": PAGE_POLICY,
    "GET /static-offline-docs/{path}": PAGE_POLICY,
}


def _extend_openapi(app: FastAPI, table: RouteTable) -> None:
    """Add the problem schema and each operation's role, which OpenAPI 3.1 lists as a scope."""
    generate_base_document = app.openapi

    def generate_document() -> dict[str, Any]:
        document = generate_base_document()
        schema = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        del schema["$defs"]
        document["components"]["schemas"]["Problem"] = schema
        document["components"]["securitySchemes"] = _SECURITY_SCHEMES
        roles = {route.call: route.policy.role for route in table.list_routes()}
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                role = roles[f"{method.upper()} {path}"]
                operation["security"] = [
                    {name: [role]} for name in _SECURITY_SCHEMES if role != "public"
                ]
        return document

    app.openapi = generate_document  # type: ignore[method-assign]


def _add_middleware(app: FastAPI, context: Context, table: RouteTable) -> None:
    """Add the middleware, from the innermost to the outermost."""
    app.add_middleware(DiskReserveMiddleware, settings=context.settings)
    app.add_middleware(UnreadInputMiddleware)
    app.add_middleware(AuthenticationMiddleware, database=context.database)
    app.add_middleware(BodyLimitMiddleware, settings=context.settings)
    build_inner_stack = app.build_middleware_stack

    def build_stack() -> ASGIApp:
        """Add the middleware that must see 500 responses, which bypass `add_middleware`."""
        stack: ASGIApp = ConcurrencyLimitMiddleware(build_inner_stack(), context.settings)
        stack = AuditLogMiddleware(stack, app.state.audit_writer)
        stack = AccessLogMiddleware(stack)
        stack = SecurityHeadersMiddleware(stack)
        return RouteMatchMiddleware(stack, table)

    app.build_middleware_stack = build_stack  # type: ignore[method-assign]


@asynccontextmanager
async def _run_audit_writer(app: FastAPI) -> AsyncIterator[None]:
    with app.state.audit_writer.run_in_background():
        yield


def create_app(context: Context) -> FastAPI:
    """Return the whole application. Its lifespan runs the audit writer and the sweeper."""
    app = FastAPIOffline(
        title="reid",
        version=version("reid-service"),
        description=_DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses=PROBLEM_RESPONSES,
        lifespan=_run_audit_writer,
    )
    app.state.context = context
    app.state.audit_writer = AuditWriter(context.database, context.settings)
    app.state.event_streams = EventStreams(context, app.state.audit_writer)
    for router in (
        match.router,
        batch.router,
        decisions.router,
        embed.router,
        images.gallery_router,
        images.probe_router,
        vectors.router,
        videos.router,
        galleries.router,
        identities.router,
        people.router,
        events.router,
        cameras.router,
        transitions.router,
        review.router,
        suggestions.router,
        identify.router,
        exports.router,
        jobs.router,
        models.router,
        erasure.router,
        retention.router,
        audit.router,
        health.router,
        console.router,
    ):
        app.include_router(router)

    table = RouteTable(app.routes, _LIBRARY_POLICIES)
    register_error_handlers(app)
    _extend_openapi(app, table)
    _add_middleware(app, context, table)
    return app
