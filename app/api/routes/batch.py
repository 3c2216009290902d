"""The /match/batch route, which runs several searches in one request."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from app.api.dependencies import ContextDep, resolve_gallery_name
from app.api.parsing import json_items
from app.api.parsing.upload_form import UploadForm, UploadFormParser, partition_outcomes
from app.api.route_policy import RoutePolicy
from app.api.routes.match import MatchQuery
from app.errors import InvalidError, RequestError
from app.schemas.values import Text, Value
from app.services.ingest.precomputed_vectors import get_named_model
from app.services.matching.batch_matching import (
    BatchQuery,
    check_batch_size,
    match_each_upload,
    match_queries,
)
from app.settings import Settings
from reid_client.responses import BatchResult

router = APIRouter(tags=["match"])
_form_parser = UploadFormParser("camera", "box", "captured_at")


class _BatchEnvelope(Value):
    model: Text | None = Field(
        default=None, description="The gallery's model; required with vectors."
    )
    gallery: Text | None = Field(default=None, description="The gallery, if not `default`.")
    queries: list[Any]


class BatchRequest(_BatchEnvelope):
    queries: list[BatchQuery] = Field(min_length=1, examples=[[{"probe": 1}, {"image": 2}]])


async def _read_body(
    request: Request, context: ContextDep
) -> AsyncIterator[UploadForm | bytearray]:
    if json_items.is_multipart(request):
        async with asynccontextmanager(_form_parser)(request, context) as form:
            yield form
    else:
        yield await json_items.read_body(request)


def _parse_queries(
    items: list[memoryview], settings: Settings
) -> Iterator[BatchQuery | RequestError]:
    for text in items:
        try:
            yield json_items.parse_model(BatchQuery, text, settings)
        except RequestError as error:
            yield error


def _build_openapi() -> dict[str, Any]:
    json_content = {"application/json": {"schema": json_items.build_inline_schema(BatchRequest)}}
    body = _form_parser.build_openapi()["requestBody"]
    return {"requestBody": body | {"content": json_content | body["content"]}}


@router.post(
    "/match/batch",
    name="match_batch",
    openapi_extra=_build_openapi(),
    responses={207: {"model": BatchResult, "description": "Some queries were rejected."}},
)
@RoutePolicy(role="read", audit="search", pool="uploads", body_limit="files_or_vectors")
def match_batch(
    context: ContextDep,
    query: Annotated[MatchQuery, Query()],
    body: Annotated[UploadForm | bytearray, Depends(_read_body)],
    request: Request,
    response: Response,
) -> BatchResult:
    """Run one search per stored id, precomputed vector or uploaded file. Stores nothing."""
    if isinstance(body, UploadForm):
        gallery = context.get_gallery(body.gallery)
        check_batch_size(context, len(body.uploads) + len(body.errors), query)
        outcomes = match_each_upload(context, gallery=gallery, uploads=body.uploads, options=query)
        outcomes += body.errors
    else:
        max_queries = context.settings.max_batch_queries
        parts = json_items.split_items(body, "queries", max_queries, "queries")
        envelope = parts.parse_envelope(_BatchEnvelope, context.settings)
        if not parts.items:
            raise InvalidError("queries: specify at least one")
        check_batch_size(context, len(parts.items), query)
        gallery = context.get_gallery(
            resolve_gallery_name(request.query_params.get("gallery"), envelope.gallery)
        )
        if envelope.model:
            get_named_model(context, gallery, envelope.model)
        outcomes = match_queries(
            context,
            gallery=gallery,
            queries=_parse_queries(parts.items, context.settings),
            has_model_name=bool(envelope.model),
            options=query,
        )
    items, errors = partition_outcomes(outcomes, response)
    return BatchResult(items=items, errors=errors)
