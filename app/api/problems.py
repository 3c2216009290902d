"""Converts every error to an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.database.connection import OUTAGE_ERRORS
from app.errors import RequestError, UnavailableError, format_validation_errors
from app.runtime.outages import detect_outage
from app.services.ingest.uploads import FilesRejectedError
from models.errors import ModelError
from reid_client.responses import FileError

MEDIA_TYPE = "application/problem+json"
DISCONNECTED_MESSAGE = "the connection closed before the whole body was received"
_NOT_AN_OBJECT_ERRORS = ("missing", "model_attributes_type", "model_type")

log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FileError] | None = None


PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "Rejected. `detail` has the cause, and `errors` each invalid file.",
        "content": {
            MEDIA_TYPE: {
                "schema": {"$ref": "#/components/schemas/Problem"},
                "example": {
                    "type": "about:blank",
                    "title": "Not Found",
                    "status": 404,
                    "detail": "there is no gallery named 'lobby'; POST /galleries creates one",
                },
            }
        },
    }
}


def build_problem_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **extra_fields: object
) -> Response:
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    body = json.dumps(document.model_dump(exclude_none=True) | extra_fields)
    return Response(body, status, headers, MEDIA_TYPE)


def build_error_response(error: RequestError) -> Response:
    if isinstance(error, FilesRejectedError):
        errors = [file_error.model_dump() for file_error in error.errors]
        return build_problem_response(
            error.status, str(error), error.headers, items=[], errors=errors
        )
    return build_problem_response(error.status, str(error), error.headers)


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def handle_request_error(request: Request, error: RequestError) -> Response:
        return build_error_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]
        if first_error["type"] == "json_invalid":
            return build_problem_response(
                422, f"the body is not JSON: {first_error['ctx']['error']}"
            )
        if first_error["loc"] == ("body",) and first_error["type"] in _NOT_AN_OBJECT_ERRORS:
            return build_problem_response(
                422, "send a JSON object, with Content-Type: application/json"
            )
        return build_problem_response(422, format_validation_errors(error.errors()))

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        # FastAPI wraps whatever is raised while it reads a body.
        if isinstance(error.__cause__, RequestError):
            return build_error_response(error.__cause__)
        detail = f"{request.method} {request.url.path}: {error.detail}"
        return build_problem_response(error.status_code, detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_disconnect(request: Request, error: ClientDisconnect) -> Response:
        return build_problem_response(400, DISCONNECTED_MESSAGE)

    async def handle_outage(request: Request, error: Exception) -> Response:
        log.error("%s", error)
        model_error = UnavailableError("the model is unavailable; the service's log has the cause")
        return build_error_response(detect_outage(error) or model_error)

    for error_type in (ModelError, *OUTAGE_ERRORS):
        app.add_exception_handler(error_type, handle_outage)

    @app.exception_handler(Exception)
    async def handle_unexpected_error(request: Request, error: Exception) -> Response:
        if detect_outage(error):  # Exceptions from middleware reach no other handler.
            return await handle_outage(request, error)
        return build_problem_response(500, "the service failed; its log has the cause")
