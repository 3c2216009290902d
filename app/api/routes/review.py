"""The /review routes."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from app.api.dependencies import ContextDep, GalleryQuery, IdsQuery
from app.api.route_policy import RoutePolicy
from app.schemas.values import Id, InGallery, Page, Text, Value
from app.services.review.comparisons import activate_proven_models, list_comparison_pairs
from app.services.review.review_queue import list_review_pairs
from app.services.training import pair_labels
from reid_client.responses import Pair, PairAnswer, Reply

router = APIRouter(prefix="/review", tags=["review"])


class QueueQuery(InGallery):
    limit: int = Field(default=10, ge=1, le=1000, description="Small batches adapt to answers.")
    compare: Text | None = Field(
        default=None, description="List the pairs on which this model and the active one disagree."
    )


class NewAnswer(Value):
    first: Id = Field(description="The id of a gallery image.", examples=[1])
    second: Id = Field(examples=[2])
    answer: Reply = Field(description="`unsure` only removes the pair from the queue.")
    replace: bool = Field(default=True, description="If false, an answered pair is a 412.")


@router.get("", name="queue")
@RoutePolicy(role="read", audit="view")
def list_pairs(context: ContextDep, query: Annotated[QueueQuery, Query()]) -> Page[Pair]:
    """List the most informative image pairs to review. Each answer updates the queue."""
    gallery, limit = query.gallery, query.limit
    if query.compare:
        pairs = list_comparison_pairs(context, gallery=gallery, model=query.compare, limit=limit)
    else:
        pairs = list_review_pairs(context, gallery=gallery, limit=limit)
    return Page[Pair](items=pairs, next=None)


@router.post("/answers", name="answer", status_code=201)
@RoutePolicy(role="write", audit="change")
def store_answer(context: ContextDep, query: GalleryQuery, body: NewAnswer) -> PairAnswer:
    """Store whether two images show the same person, for `auto` to train on. Changes no label."""
    answer = pair_labels.store_answer(context, gallery=query.gallery, **dict(body))
    activate_proven_models(context, query.gallery)
    return answer


@router.get("/answers", name="list")
@RoutePolicy(role="read", audit="view")
def list_answers(context: ContextDep, query: IdsQuery) -> Page[PairAnswer]:
    """List the stored answers, oldest first."""
    return pair_labels.list_answers(
        context, gallery=query.gallery, after=query.cursor, limit=query.limit
    )


@router.delete("/answers/{id}", name="withdraw", status_code=204)
@RoutePolicy(role="write", audit="change")
def withdraw_answer(context: ContextDep, query: GalleryQuery, id: Id) -> None:
    pair_labels.withdraw_answer(context, gallery=query.gallery, answer_id=id)
