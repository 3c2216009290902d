"""Requests, retries, errors and paging, on which every feature's methods are built."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from reid_client.addresses import DEFAULT_GALLERY, is_loopback
from reid_client.encoding import build_query
from reid_client.errors import ServiceError
from reid_client.operations import operation
from reid_client.responses import Page

Model = TypeVar("Model", bound=BaseModel)
_MAX_ATTEMPTS = 6
_RETRY_DELAY_SECONDS = 5


class BaseClient(ABC):
    _http: httpx.Client | httpx.AsyncClient
    _http_class: type[httpx.Client | httpx.AsyncClient]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        key: str | None = None,
        gallery: str = DEFAULT_GALLERY,
        timeout: float = 900,
    ) -> None:
        """`timeout` is the maximum wait for a response, in seconds."""
        self.gallery = gallery
        self._http = self._http_class(
            base_url=url,
            headers={b"authorization": f"Bearer {key}".encode()} if key else None,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            trust_env=not is_loopback(httpx.URL(url).host),  # Loopback traffic bypasses proxies.
        )

    @abstractmethod
    async def _send(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        """Send `request`. With `stream`, leave the body of a successful response unread."""

    @abstractmethod
    def _read_lines(self, response: httpx.Response) -> AsyncIterator[str]:
        """Yield the lines of a streamed `response`."""

    @abstractmethod
    async def _close_response(self, response: httpx.Response) -> None: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    def _describe_transport_error(self, error: httpx.TransportError) -> ServiceError:
        cause = str(error) or type(error).__name__
        return ServiceError(
            f"no response from {self._http.base_url} ({cause}); is `reid serve` running?"
        )

    async def _request(
        self,
        /,
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        *,
        stream: bool = False,
        **body: Any,
    ) -> httpx.Response:
        """Send a request with httpx's `json`, `data` or `files`. None query values are omitted."""
        params = build_query({"gallery": self.gallery} | (query or {}))
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            request = self._http.build_request(method, path, params=params, **body)
            try:
                response = await self._send(request, stream=stream)
            except httpx.TransportError as error:
                raise self._describe_transport_error(error) from error
            if response.status_code != 503 or not attempts_left:
                break
            await self._sleep(_RETRY_DELAY_SECONDS)
        if response.is_success:
            return response
        is_problem = response.headers.get("content-type") == "application/problem+json"
        problem = response.json() if is_problem else {}
        detail = problem.get("detail", f"{response.status_code} {response.reason_phrase}")
        raise ServiceError(detail, response.status_code, problem)

    request = operation(_request)

    async def _request_model(
        self,
        response_type: type[Model],
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        **body: Any,
    ) -> Model:
        response = await self._request(method, path, query, **body)
        return response_type.model_validate_json(response.content)

    async def _post_batch(
        self, response_type: type[Model], path: str, query: dict[str, Any], **body: Any
    ) -> Model:
        """POST a batch. Rejected items are returned in `errors`, even if all are rejected."""
        try:
            return await self._request_model(response_type, "POST", path, query, **body)
        except ServiceError as error:
            if "errors" not in error.problem:
                raise
            return response_type.model_validate(error.problem)

    async def _iterate_page_items(
        self, page_type: type[Page[Model]], path: str, query: dict[str, Any]
    ) -> AsyncIterator[Model]:
        query = query | {"limit": 1000}
        while True:
            page = await self._request_model(page_type, "GET", path, query)
            for item in page.items:
                yield item
            if page.next is None:
                return
            query["cursor"] = page.next

    async def _stream_lines(
        self, path: str, query: dict[str, Any], **options: Any
    ) -> AsyncIterator[str]:
        """Yield the lines of a GET response as they arrive. `options` are httpx's."""
        response = await self._request("GET", path, query, stream=True, **options)
        try:
            async for line in self._read_lines(response):
                yield line
        except httpx.TransportError as error:
            raise self._describe_transport_error(error) from error
        finally:
            await self._close_response(response)
