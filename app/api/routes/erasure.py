"""The /erase route, which erases the images that match a selector."""

from typing import Self

from fastapi import APIRouter
from pydantic import ConfigDict, Field, model_validator

from app.api.dependencies import ContextDep, GalleryQuery
from app.api.route_policy import RoutePolicy
from app.audit.entry import record_details, record_dry_run, record_identities, record_image_ids
from app.schemas.values import Selector
from app.services.erasure import erasure_requests
from reid_client.responses import Erased

router = APIRouter(tags=["privacy"])

_LIST_FIELDS = ("ids", "person", "identity", "camera", "exclude_camera", "track")
_MAX_VALUES = 10_000


class Erasure(erasure_requests.Selection):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"identity": ["visitor-17"], "dry_run": True}]}
    )

    skip_held: bool = Field(
        default=False, description="Skips held images instead of rejecting the erasure."
    )
    dry_run: bool = Field(default=False, description="Only counts the matching images.")

    @model_validator(mode="after")
    def _check_selector(self) -> Self:
        conditions = [*Selector.model_fields, "ids", "person"]
        if sum(len(getattr(self, name)) for name in _LIST_FIELDS) > _MAX_VALUES:
            raise ValueError(f"a request takes at most {_MAX_VALUES} ids and names")
        # Ignoring a null or an empty list, as a search does, would widen the selection.
        for name in sorted(self.model_fields_set):
            if getattr(self, name) is None:
                raise ValueError(f"{name} is null; set it to a value, or omit it")
            if getattr(self, name) == []:
                raise ValueError(f"{name} is an empty list; fill it, or leave it out")
        if not any(getattr(self, name) for name in conditions):
            raise ValueError(
                f"the selector is empty; specify one of {', '.join(conditions)}. "
                "DELETE /galleries/NAME erases a whole gallery"
            )
        return self


@router.post("/erase", name="erase")
@RoutePolicy(role="write", audit="erase")
def erase_images(context: ContextDep, query: GalleryQuery, body: Erasure) -> Erased:
    """Erase the gallery images and probes that match every given condition."""
    record_image_ids(body.ids)
    record_identities(body.identity)
    if body.dry_run:
        record_dry_run()
    gallery = context.get_gallery(query.gallery)
    options = {"skip_held": body.skip_held, "dry_run": body.dry_run}
    result = erasure_requests.erase_and_clean_up(context, gallery, body, **options)
    record_details(images=result.images, probes=result.probes, held=result.held)
    return result
