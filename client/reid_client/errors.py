"""The exception for a failed request."""

from typing import Any


class ServiceError(Exception):
    """An error response, or a transport error if `status` is 0. `problem` is the response body."""

    def __init__(self, detail: str, status: int = 0, problem: dict[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.status, self.problem = status, problem or {}
