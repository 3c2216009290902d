"""Assigns each request an id, and records it in the access log and the metrics."""

import asyncio
import logging
import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problems import build_error_response
from app.api.route_table import get_route_policy
from app.errors import UnavailableError
from app.observability import metrics
from app.observability.log_format import bind_log_fields
from app.observability.log_output import ACCESS_LOGGER_NAME

_VALID_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:=+/-]{1,128}")
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")

log = logging.getLogger(__name__)
access_log = logging.getLogger(ACCESS_LOGGER_NAME)


def _record_request(scope: Scope, status: int, seconds: float) -> None:
    """Record the route's template only, since paths and queries contain people's names."""
    route = getattr(scope.get("route"), "path_format", "none")
    method = scope["method"] if scope["method"] in _METHODS else "other"
    metrics.REQUESTS.labels(route, method, status).observe(seconds)
    is_health_check = get_route_policy(scope).pool in (None, "checks")
    level = logging.DEBUG if is_health_check and status == 200 else logging.INFO
    fields = {"method": method, "route": route, "status": status, "ms": round(1000 * seconds, 2)}
    access_log.log(level, "request", extra={"fields": fields})


class AccessLogMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status = time.perf_counter(), 0
        request_id = Headers(scope=scope).get("x-request-id", "")
        if not _VALID_REQUEST_ID.fullmatch(request_id):
            request_id = secrets.token_hex(16)
        scope["request_id"] = request_id

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        with bind_log_fields(request_id=request_id):
            try:
                await self._app(scope, receive, send_with_id)
            except asyncio.CancelledError:  # The shutdown timeout has expired.
                if not status:
                    error = UnavailableError("the service is stopping; retry the request")
                    await build_error_response(error)(scope, receive, send_with_id)
            except Exception:
                # Starlette has sent the response, and re-raises the error to have it logged.
                if status != UnavailableError.status:
                    log.exception("The request failed.")
            finally:
                _record_request(scope, status or 500, time.perf_counter() - start_time)
        return None
