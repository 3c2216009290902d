"""Request errors, each with the HTTP status of its response."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar


class RequestError(Exception):
    status = 400
    headers: ClassVar[Mapping[str, str]] = {}


class NotFoundError(RequestError):
    status = 404


class RequestTimeoutError(RequestError):
    status = 408
    headers: ClassVar[Mapping[str, str]] = {"Connection": "close"}


class ConflictError(RequestError):
    status = 409


class StaleStateError(RequestError):
    """The stored state is not the one that the request expects."""

    status = 412


class TooLargeError(RequestError):
    status = 413


class InvalidError(RequestError):
    status = 422


class UnavailableError(RequestError):
    """A temporary server-side failure. The request can be retried."""

    status = 503
    headers: ClassVar[Mapping[str, str]] = {"Retry-After": "5"}


class DiskFullError(UnavailableError):
    status = 507

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; free some space or erase images, and try again")


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Format pydantic's validation `errors` as one line."""
    lines = []
    for error in errors:
        names = [
            part
            for part in error["loc"]
            if isinstance(part, str) and part not in ("body", "query", "path")
        ]
        cause = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            cause = "no such option"
        lines.append(f"{names[0]}: {cause}" if names else cause)
    return "; ".join(dict.fromkeys(lines))
