"""Linking tracks into people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from reid_client.base import BaseClient
from reid_client.features.vectors import build_vector_body
from reid_client.files import Fields, ImageSource, build_form
from reid_client.operations import operation
from reid_client.responses import Uploaded

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class LinkingMethods(BaseClient):
    @operation
    async def identify(self, *files: ImageSource) -> Uploaded:
        """Upload `files` as `add` does. Each item has its `person_id` and `identity`, or None."""
        if not files:
            return Uploaded(items=[], errors=[])
        body = build_form(files, is_stored=True)
        return await self._post_batch(Uploaded, "/identify", {}, **body)

    @operation
    async def identify_vectors(
        self, vectors: ArrayLike, labels: Sequence[Fields] = (), *, model: str
    ) -> Uploaded:
        """Upload `vectors` as `add_vectors` does, and return their people as `identify` does."""
        body = build_vector_body(vectors, labels, model=model)
        return await self._post_batch(Uploaded, "/identify", {}, **body)

    @operation
    async def link_people(self) -> int:
        """Submit a job that groups all tracks into people, and return its id."""
        return int((await self._request("POST", "/people/link")).json()["id"])
