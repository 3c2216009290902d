"""The /export routes, which return CSV."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, model_validator

from app.api.csv_response import CSV_RESPONSE, build_csv_response
from app.api.dependencies import ContextDep, GalleryQuery
from app.api.route_policy import RoutePolicy
from app.audit.entry import record_details, record_images, record_labelled_ids
from app.database.listing import iterate_image_columns
from app.escaping import format_csv_pages, iterate_csv_chunks
from app.schemas.label_export import LABEL_COLUMNS, get_frame_box
from app.schemas.values import InGallery, Selector
from reid_client.responses import Answered, Match

router = APIRouter(prefix="/export", tags=["export"])


class LabelQuery(Selector, InGallery):
    pass


def _check_known_fields(value: object, model: type[BaseModel]) -> None:
    if isinstance(value, dict) and (unknown_names := value.keys() - model.model_fields.keys()):
        raise ValueError(f"{min(unknown_names)}: no such option")


class Matches(BaseModel):
    """A response of /match. Only its `matches` are exported."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"matches": []}]})

    matches: list[Match]

    @model_validator(mode="before")
    @classmethod
    def _check_field_names(cls, body: Any) -> Any:
        _check_known_fields(body, Answered)
        if isinstance(body, dict) and isinstance(body.get("matches"), list):
            for match in body["matches"]:
                _check_known_fields(match, Match)
        return body


def _prepare_label_page(page: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Record the images of `page` in the audit entry, and fill in the boxes of frames' crops."""
    record_labelled_ids(page["id"], page["identity"])
    if any(page["metadata"]):
        page["box"] = [*map(get_frame_box, page["box"], page["metadata"], strict=True)]
    return page


@router.get("/labels", name="labels", response_class=StreamingResponse, responses=CSV_RESPONSE)
@RoutePolicy(role="read", audit="export")
def export_labels(context: ContextDep, query: Annotated[LabelQuery, Query()]) -> StreamingResponse:
    """Export the labels of the gallery's images as CSV, escaped against formula injection."""
    gallery = context.get_gallery(query.gallery)
    pages = iterate_image_columns(context.database, gallery, query, [*LABEL_COLUMNS, "metadata"])
    chunks = format_csv_pages(LABEL_COLUMNS, map(_prepare_label_page, pages))
    return build_csv_response("labels", chunks)


@router.post("/matches", name="matches", response_class=StreamingResponse, responses=CSV_RESPONSE)
@RoutePolicy(role="read", audit="export")
def export_matches(context: ContextDep, query: GalleryQuery, body: Matches) -> StreamingResponse:
    """Convert a response of /match to CSV, escaped against formula injection."""
    context.get_gallery(query.gallery)
    record_images(match for match in body.matches if 0 <= match.id < 2**63)
    record_details(matches=len(body.matches))
    return build_csv_response("matches", iterate_csv_chunks([*Match.model_fields], body.matches))
