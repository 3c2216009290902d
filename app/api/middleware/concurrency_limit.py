"""Limits the requests in flight and their bodies, so that overload returns 503 and uses no memory.

A request acquires a request slot in its route's pool, then capacity for its body, and, once the
body has arrived, a worker slot. Pools are independent, so a flood in one cannot starve the others.
"""

import asyncio
import time
from contextlib import ExitStack

from anyio.to_thread import current_default_thread_limiter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.middleware.body_limit import get_content_length
from app.api.middleware.weighted_semaphore import WeightedSemaphore
from app.api.problems import build_error_response
from app.api.route_policy import Pool
from app.api.route_table import get_route_policy
from app.errors import RequestTimeoutError, UnavailableError
from app.observability import metrics
from app.settings import MEGABYTE, Settings

# A worker slot uses a thread and a database connection. The total fills the connection pool.
WORKER_SLOTS: dict[Pool, int] = {"uploads": 16, "searches": 16, "other": 14, "checks": 4}
_SPARE_THREADS = 14


class _RequestPool:
    def __init__(self, name: Pool, settings: Settings) -> None:
        max_requests = settings.max_requests_in_flight
        max_bytes = max(settings.max_bytes_in_flight, settings.max_request_bytes)
        self.request_slots, self.body_bytes = (
            WeightedSemaphore(
                capacity, max_waiters=max_requests, timeout_seconds=settings.overload_wait_seconds
            )
            for capacity in (max_requests, max_bytes)
        )
        self._worker_slots = asyncio.Semaphore(WORKER_SLOTS[name])
        metrics.IN_FLIGHT.labels(name).set_function(lambda: self.request_slots.in_use)
        metrics.BYTES_IN_FLIGHT.labels(name).set_function(lambda: self.body_bytes.in_use)
        self.rejection_counters = {
            reason: metrics.REJECTIONS.labels(name, reason)
            for reason in ("requests", "bytes", "slow")
        }

    def count_overload(self, resource: str) -> UnavailableError:
        """Count a rejection for too many `requests` or `bytes`, and return its error."""
        self.rejection_counters[resource].inc()
        return UnavailableError(
            f"the service is overloaded, with too many {resource} in flight; retry the request"
        )

    async def acquire_worker_slot(self, resources: ExitStack) -> None:
        """Wait for a slot with no timeout: the queue is bounded, and no holder awaits a client."""
        with metrics.SLOT_WAIT.time():
            await self._worker_slots.acquire()
        resources.callback(self._worker_slots.release)


class _BodyReceiver:
    """Reserves bytes on the first read, so a request that is rejected unread reserves none.

    A body that `is_spooled` to disk reserves no bytes, and gains `body_seconds` for each
    `max_request_bytes` that arrive.
    """

    def __init__(
        self,
        receive: Receive,
        content_length: int | None,
        pool: _RequestPool,
        resources: ExitStack,
        settings: Settings,
        *,
        is_spooled: bool,
    ) -> None:
        self._receive, self._is_spooled = receive, is_spooled
        self._content_length = content_length or 0
        self._pool = pool
        self._resources = resources
        self._settings = settings
        self._received_bytes = 0
        self._reserved_bytes = 0
        self._deadline = time.monotonic() + settings.body_seconds
        self._is_complete = False
        resources.callback(self._release_bytes)

    def _release_bytes(self) -> None:
        self._is_complete = True
        self._pool.body_bytes.release(self._reserved_bytes)

    async def _reserve_bytes(self, total_bytes: int) -> None:
        # `BodyLimitMiddleware` rejects a body that exceeds the pool's capacity.
        extra_bytes = min(total_bytes, self._pool.body_bytes.capacity) - self._reserved_bytes
        if extra_bytes > 0 and not self._is_spooled:
            if not await self._pool.body_bytes.acquire(
                extra_bytes, priority=self._reserved_bytes > 0
            ):
                raise self._pool.count_overload("bytes")
            self._reserved_bytes += extra_bytes

    async def _receive_with_timeout(self) -> Message:
        idle_timeout = self._settings.body_pause_seconds
        try:
            async with asyncio.timeout(min(idle_timeout, self._deadline - time.monotonic())):
                return await self._receive()
        except TimeoutError:
            self._pool.rejection_counters["slow"].inc()
            raise RequestTimeoutError(
                f"the body must arrive within {self._settings.body_seconds:g} s, "
                f"with no pause of {idle_timeout:g} s"
            ) from None

    async def receive(self) -> Message:
        if self._is_complete:
            return await self._receive()
        await self._reserve_bytes(self._content_length)
        message = await self._receive_with_timeout()
        self._received_bytes += (size := len(message.get("body", b"")))
        if self._is_spooled:
            self._deadline += self._settings.body_seconds * size / self._settings.max_request_bytes
        await self._reserve_bytes(self._received_bytes)  # A chunked body has no Content-Length.
        self._is_complete = not message.get("more_body")
        if self._is_complete and message["type"] == "http.request":
            await self._pool.acquire_worker_slot(self._resources)
        return message


class ConcurrencyLimitMiddleware:
    """Applies the pool limits. `UnreadInputMiddleware` ensures that bodies are read first."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._pools = {name: _RequestPool(name, settings) for name in WORKER_SLOTS}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            thread_count = sum(WORKER_SLOTS.values()) + _SPARE_THREADS
            current_default_thread_limiter().total_tokens = thread_count
            return await self._app(scope, receive, send)
        policy = get_route_policy(scope)
        if policy.pool is None:
            return await self._app(scope, receive, send)
        content_length = get_content_length(scope)
        is_small = content_length is not None and content_length <= MEGABYTE
        pool = self._pools[(policy.small_body_pool if is_small else None) or policy.pool]
        if not await pool.request_slots.acquire(1):
            return await build_error_response(pool.count_overload("requests"))(scope, receive, send)

        with ExitStack() as resources:
            resources.callback(pool.request_slots.release, 1)

            async def release_and_send(message: Message) -> None:
                resources.close()  # A client that reads its response slowly holds no slot.
                await send(message)

            if content_length == 0:
                await pool.acquire_worker_slot(resources)
            else:
                body = _BodyReceiver(
                    receive,
                    content_length,
                    pool,
                    resources,
                    self._settings,
                    is_spooled=policy.body_limit == "video",
                )
                receive = body.receive
            return await self._app(scope, receive, release_and_send)
