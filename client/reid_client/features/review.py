"""The review queue and suggested identities."""

from collections.abc import AsyncIterator, Sequence
from typing import Any
from urllib.parse import quote

from reid_client.base import BaseClient
from reid_client.encoding import build_json_body
from reid_client.operations import iteration, operation
from reid_client.responses import Identity, Page, Pair, PairAnswer, Reply, Suggestion
from reid_client.transition_responses import ModelComparison


class ReviewMethods(BaseClient):
    @operation
    async def review(self, limit: int | None = None, *, compare: str | None = None) -> list[Pair]:
        """Return the pairs that are most informative to label, or that test the model `compare`."""
        query = {"limit": limit, "compare": compare}
        return (await self._request_model(Page[Pair], "GET", "/review", query)).items

    @operation
    async def comparison(self, model: str) -> ModelComparison:
        """Return the state of the test of `model` against the active model."""
        path = f"/models/{quote(model, safe='')}/comparison"
        return await self._request_model(ModelComparison, "GET", path)

    @operation
    async def answer(self, first: int, second: int, answer: Reply) -> PairAnswer:
        body = build_json_body({"first": first, "second": second, "answer": answer})
        return await self._request_model(PairAnswer, "POST", "/review/answers", **body)

    @iteration
    def answers(self) -> AsyncIterator[PairAnswer]:
        return self._iterate_page_items(Page[PairAnswer], "/review/answers", {})

    @operation
    async def withdraw(self, answer_id: int) -> None:
        await self._request("DELETE", f"/review/answers/{answer_id:d}")

    @operation
    async def suggest(self, /, **settings: Any) -> int:
        """Submit a job that clusters unlabelled images, and return its id."""
        response = await self._request("POST", "/suggestions", **build_json_body(settings))
        return int(response.json()["id"])

    @iteration
    def suggestions(self) -> AsyncIterator[Suggestion]:
        return self._iterate_page_items(Page[Suggestion], "/suggestions", {})

    @operation
    async def accept(
        self, suggestion_id: int, identity: str, *, without: Sequence[int] = ()
    ) -> Identity:
        body = build_json_body({"identity": identity, "without": list(without)})
        path = f"/suggestions/{suggestion_id:d}/accept"
        return await self._request_model(Identity, "POST", path, **body)

    @operation
    async def reject(self, suggestion_id: int) -> None:
        await self._request("POST", f"/suggestions/{suggestion_id:d}/reject")
