"""Rejects a body that exceeds its route's limit, by Content-Length or as it streams in."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.parsing.json_items import MULTIPART, get_json_limit, get_media_type
from app.api.problems import build_error_response
from app.api.route_table import get_route_policy
from app.errors import TooLargeError
from app.settings import MEGABYTE, Settings


def get_content_length(scope: Scope) -> int | None:
    """Return the declared size of the body, or None if it is chunked."""
    headers = Headers(scope=scope)
    return None if "transfer-encoding" in headers else int(headers.get("content-length", 0))


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._max_bytes = {
            "files": settings.max_request_bytes,
            "video": settings.max_video_bytes + MEGABYTE,  # With the form's other fields.
            "vectors": min(settings.max_request_bytes, settings.max_vector_request_bytes),
            "json": min(settings.max_request_bytes, get_json_limit(settings)),
        }

    def _get_max_bytes(self, scope: Scope) -> int:
        body_limit = get_route_policy(scope).body_limit
        if body_limit == "files_or_vectors":
            body_limit = "files" if get_media_type(Headers(scope=scope)) == MULTIPART else "vectors"
        return self._max_bytes[body_limit]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        max_bytes = self._get_max_bytes(scope)
        detail = f"the request is over the limit of {max_bytes} bytes"
        if (get_content_length(scope) or 0) > max_bytes:
            return await build_error_response(TooLargeError(detail))(scope, receive, send)
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > max_bytes:
                raise TooLargeError(detail)
            return message

        return await self._app(scope, receive_within_limit, send)
