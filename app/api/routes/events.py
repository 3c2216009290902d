"""The /events route, which streams server-sent events."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from app.api.dependencies import ContextDep
from app.api.event_stream import EventStreams
from app.api.middleware.authentication import is_still_authorized
from app.api.route_policy import RoutePolicy
from app.schemas.values import Id, InGallery, Selector
from app.services.people.events import read_last_event_id

router = APIRouter(tags=["people"])


class EventQuery(Selector, InGallery):
    cursor: Id | None = Field(
        default=None, description="Start after this event, and not from now. 0 is the first."
    )
    follow: bool = Field(default=True, description="False ends the stream after stored events.")


@router.get(
    "/events",
    name="events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
@RoutePolicy(role="read", audit="view")
def stream_events(
    request: Request,
    context: ContextDep,
    query: Annotated[EventQuery, Query()],
    last_event_id: Annotated[Id | None, Header(description="Replaces `cursor`.")] = None,
) -> StreamingResponse:
    """Stream `appeared`, `seen` and `merged` events about the people in a gallery."""
    streams: EventStreams = request.app.state.event_streams
    gallery = context.get_gallery(query.gallery)
    streams.check_capacity()
    after_id, preamble = query.cursor if last_event_id is None else last_event_id, ": connected\n\n"
    if after_id is None:
        after_id = read_last_event_id(context, gallery) if query.follow else 0
        # A client that loses the connection before its first event resumes from this id.
        preamble = f": connected\nid: {after_id}\n\n" if query.follow else preamble
    is_authorized = partial(is_still_authorized, request)
    return StreamingResponse(
        streams.stream_events(
            gallery, query, after_id, is_authorized, follow=query.follow, preamble=preamble
        ),
        media_type="text/event-stream",
        headers={"X-Accel-Buffering": "no"},  # Otherwise nginx delays the events.
    )
