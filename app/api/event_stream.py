"""Streams a gallery's events as server-sent events.

A stream polls the database, so it sees the writes of every gateway and worker. Between polls it
holds no thread, connection or request slot.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from anyio import CapacityLimiter, to_thread

from app.audit.entry import get_current_entry
from app.audit.writer import AuditWriter
from app.database.connection import OUTAGE_ERRORS
from app.database.galleries import Gallery
from app.errors import NotFoundError, UnavailableError
from app.schemas.values import Selector
from app.services.context import Context
from app.services.people.events import read_events
from reid_client.people_responses import PersonEvent

MAX_STREAM_COUNT = 100
_POLL_INTERVAL_SECONDS = 0.25
_ACCESS_CHECK_INTERVAL_SECONDS = 2
_KEEPALIVE_INTERVAL_SECONDS = 15
_THREAD_COUNT = 2


def _format_event(event: PersonEvent) -> str:
    # Some clients, httpx among them, also split lines at U+0085, U+2028 and U+2029.
    data = event.model_dump_json(ensure_ascii=True)
    return f"id: {event.id}\nevent: {event.type}\ndata: {data}\n\n"


class EventStreams:
    """The open streams of one gateway.

    Attributes:
        is_closing: set at shutdown, to end every stream at its next poll.
    """

    def __init__(self, context: Context, audit_writer: AuditWriter) -> None:
        self.is_closing = False
        self._context, self._audit_writer = context, audit_writer
        self._limiter = CapacityLimiter(_THREAD_COUNT)
        self._stream_count = 0

    def check_capacity(self) -> None:
        if self._stream_count >= MAX_STREAM_COUNT:
            raise UnavailableError(f"this gateway already serves {MAX_STREAM_COUNT} event streams")

    def _log_delivery(self, events: list[PersonEvent]) -> None:
        """Add an audit entry for `events`, since the request's is stored when the stream ends."""
        if entry := get_current_entry():
            delivery = replace(
                entry.copy_without_subjects(),
                at=datetime.now(UTC),
                outcome="ok",
                galleries=dict(entry.galleries),
                identities=list({event.identity for event in events if event.identity}),
                details={"items": len(events)},
            )
            self._audit_writer.add_entry(delivery)

    async def _poll_events(
        self,
        gallery: Gallery,
        selector: Selector,
        after_id: int,
        is_authorized: Callable[[], Awaitable[bool]],
        *,
        follow: bool,
    ) -> AsyncIterator[str]:
        check_time = send_time = time.monotonic()
        while not self.is_closing:
            events, last_id = await to_thread.run_sync(
                read_events, self._context, gallery, selector, after_id, limiter=self._limiter
            )
            now = time.monotonic()
            if events or now > check_time + _ACCESS_CHECK_INTERVAL_SECONDS:
                check_time = now
                await to_thread.run_sync(
                    self._context.reload_gallery, gallery, limiter=self._limiter
                )
                if not await is_authorized():
                    return
            if events:
                self._log_delivery(events)
            if events or now > send_time + _KEEPALIVE_INTERVAL_SECONDS:
                send_time = now
                yield "".join(map(_format_event, events)) or ": keepalive\n\n"
            if last_id == after_id:
                if not follow:
                    return
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            after_id = last_id

    async def stream_events(
        self,
        gallery: Gallery,
        selector: Selector,
        after_id: int,
        is_authorized: Callable[[], Awaitable[bool]],
        *,
        follow: bool,
        preamble: str,
    ) -> AsyncIterator[str]:
        """Yield `preamble`, then the events after `after_id` for as long as `is_authorized`."""
        self._stream_count += 1
        try:
            yield preamble
            # A following client reconnects, and then gets the error response.
            with suppress(*(NotFoundError, *OUTAGE_ERRORS) if follow else ()):
                async for chunk in self._poll_events(
                    gallery, selector, after_id, is_authorized, follow=follow
                ):
                    yield chunk
        finally:
            self._stream_count -= 1
