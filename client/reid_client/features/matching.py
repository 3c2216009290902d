"""Searching and verification."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TypedDict, Unpack

from reid_client.base import BaseClient
from reid_client.encoding import build_json_body
from reid_client.features.gallery import Selection
from reid_client.files import ImageSource, build_form
from reid_client.operations import operation
from reid_client.responses import BatchResult, MatchResult, Verification

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Search(Selection, total=False):
    k: int | None
    rerank: str | list[str] | None
    group_by: str | None
    per_track: int | None
    false_match_rate: float | None


class Query(TypedDict, total=False):
    """One of a batch: a `probe`, an `image`, a `probe_track`, or a `vector` with any `camera`."""

    probe: int
    image: int
    probe_track: int
    vector: ArrayLike
    camera: str | None
    captured_at: datetime | str | None


class MatchingMethods(BaseClient):
    @operation
    async def match(self, *files: ImageSource, **search: Unpack[Search]) -> MatchResult:
        """Search for the one person shown in `files`, which may have a `camera` and a `box`."""
        form = build_form(files)
        return await self._request_model(MatchResult, "POST", "/match", dict(search), **form)

    @operation
    async def match_track(self, *track_ids: int, **search: Unpack[Search]) -> MatchResult:
        """Search with whole stored tracks of one person. Their images are not in the result."""
        query = {"probe_track": list(track_ids), **search}
        return await self._request_model(MatchResult, "GET", "/match", query)

    @operation
    async def match_each(self, *files: ImageSource, **search: Unpack[Search]) -> BatchResult:
        """Run one search per file."""
        if not files:
            return BatchResult(items=[], errors=[])
        form = build_form(files)
        return await self._post_batch(BatchResult, "/match/batch", dict(search), **form)

    @operation
    async def match_batch(
        self, queries: Sequence[Query], *, model: str | None = None, **search: Unpack[Search]
    ) -> BatchResult:
        """Run one search per query. Vector queries require the `model` that computed them."""
        body = build_json_body({"model": model, "queries": list(queries)})
        return await self._post_batch(BatchResult, "/match/batch", dict(search), **body)

    @operation
    async def verify(
        self,
        *files: ImageSource,
        images: Sequence[int] = (),
        probes: Sequence[int] = (),
        false_match_rate: float | None = None,
    ) -> Verification:
        """Test whether two images show the same person. Each is a file or a stored id."""
        query = {"image": list(images), "probe": list(probes), "false_match_rate": false_match_rate}
        form = build_form(files) if files else {}
        return await self._request_model(Verification, "POST", "/verify", query, **form)
