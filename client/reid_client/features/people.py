"""Tracks, people, visits and events."""

from collections.abc import AsyncIterator, Sequence
from typing import Unpack

from reid_client.base import BaseClient
from reid_client.encoding import build_json_body
from reid_client.errors import ServiceError
from reid_client.features.gallery import Selection
from reid_client.operations import iteration, operation
from reid_client.people_responses import Person, PersonEvent, Track
from reid_client.responses import ImageRecord, Page

_RECONNECT_DELAY_SECONDS = 2
# The service sends a comment every 15 seconds, so a longer silence is a lost connection.
_EVENT_TIMEOUT_SECONDS = 60


class PeopleMethods(BaseClient):
    @iteration
    def tracks(
        self, *, person: int | None = None, **selection: Unpack[Selection]
    ) -> AsyncIterator[Track]:
        return self._iterate_page_items(Page[Track], "/tracks", {"person": person, **selection})

    @operation
    async def track(self, track_id: int) -> Track:
        return await self._request_model(Track, "GET", f"/tracks/{track_id:d}")

    @iteration
    def track_images(self, track_id: int) -> AsyncIterator[ImageRecord]:
        return self._iterate_page_items(Page[ImageRecord], f"/tracks/{track_id:d}/images", {})

    @iteration
    def people(self, **selection: Unpack[Selection]) -> AsyncIterator[Person]:
        """Yield the people that have a track in `selection`."""
        return self._iterate_page_items(Page[Person], "/people", {**selection})

    @operation
    async def person(self, person_id: int) -> Person:
        return await self._request_model(Person, "GET", f"/people/{person_id:d}")

    @operation
    async def name_person(self, person_id: int, identity: str | None) -> Person:
        """Label every image of the person with `identity`. None clears the labels."""
        body = {"json": {"identity": identity}}
        return await self._request_model(Person, "PATCH", f"/people/{person_id:d}", None, **body)

    @operation
    async def merge_people(
        self, sources: Sequence[int], *, into: int, tracks: Sequence[int] = ()
    ) -> Person:
        """Add the people `sources`, and `tracks` that have no person, to the person `into`."""
        body = build_json_body({"sources": [*sources], "into": into, "tracks": [*tracks]})
        return await self._request_model(Person, "POST", "/people/merge", **body)

    @operation
    async def split_person(self, person_id: int, tracks: Sequence[int]) -> Person:
        """Move `tracks` to a new person, and return the new person."""
        body = build_json_body({"person": person_id, "tracks": [*tracks]})
        return await self._request_model(Person, "POST", "/people/split", **body)

    @operation
    async def erase_person(self, person_id: int) -> None:
        await self._request("DELETE", f"/people/{person_id:d}")

    @operation
    async def visits_csv(
        self, *, gap: float | None = None, **selection: Unpack[Selection]
    ) -> bytes:
        """Return CSV with a row for each visit, which ends after `gap` seconds out of view."""
        return (await self._request("GET", "/export/visits", {"gap": gap, **selection})).content

    @iteration
    async def events(
        self, *, after: int | None = None, follow: bool = True, **selection: Unpack[Selection]
    ) -> AsyncIterator[PersonEvent]:
        """Yield the events after the id `after`, by default those from now on.

        With `follow`, wait for new events, and resume after a lost connection or a restart.
        """
        has_connected = False
        while True:
            query = {"cursor": after, "follow": follow, **selection}
            lines = self._stream_lines("/events", query, timeout=_EVENT_TIMEOUT_SECONDS)
            try:
                async for line in lines:
                    has_connected = True
                    name, _, value = line.partition(": ")
                    if name == "id":
                        after = int(value)
                    elif name == "data":
                        yield PersonEvent.model_validate_json(value)
            except ServiceError as error:
                is_transient = not error.status or error.status >= 500
                if not (follow and has_connected and is_transient):
                    raise
            finally:
                await lines.aclose()  # type: ignore[attr-defined]
            if not follow:
                return
            await self._sleep(_RECONNECT_DELAY_SECONDS)
