"""The two clients, which differ only in their transport."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Self

import httpx

from reid_client.features import Features
from reid_client.operations import Blocking


class Client(Features, Blocking):
    """A thread-safe client for one gallery. It retries requests that get status 503."""

    _http: httpx.Client
    _http_class = httpx.Client

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _send(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        response = self._http.send(request, stream=stream)
        if not response.is_success:
            response.read()
        return response

    async def _read_lines(self, response: httpx.Response) -> AsyncIterator[str]:
        for line in response.iter_lines():
            yield line

    async def _close_response(self, response: httpx.Response) -> None:
        response.close()

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AsyncClient(Features):
    """`Client` for asyncio: await its methods, and read its iterators with `async for`."""

    _http: httpx.AsyncClient
    _http_class = httpx.AsyncClient

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _send(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        response = await self._http.send(request, stream=stream)
        if not response.is_success:
            await response.aread()
        return response

    def _read_lines(self, response: httpx.Response) -> AsyncIterator[str]:
        return response.aiter_lines()

    async def _close_response(self, response: httpx.Response) -> None:
        await response.aclose()

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
