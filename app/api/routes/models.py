"""The /models routes."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from app.api.dependencies import ContextDep, GalleryQuery, PagedByName
from app.api.route_policy import RoutePolicy
from app.api.routes.jobs import accept_job
from app.audit.entry import record_details
from app.registry.model_record import MAX_DIMENSION, Model, ModelName
from app.schemas.values import InGallery, Page, Text, Value
from app.services.context import Context
from app.services.jobs.jobs import Job, submit_activation
from app.services.models.model_access import get_visible_model, list_visible_models
from app.services.models.model_transfer import remove_model
from app.services.models.withdrawal import ErasureStatus, get_erasure_status
from app.services.review.comparisons import describe_comparison
from reid_client.transition_responses import ModelComparison

router = APIRouter(prefix="/models", tags=["models"])


class ModelQuery(PagedByName, InGallery):
    pass


class ListedModel(ErasureStatus, Model):
    active: bool = Field(description="Whether it is the requested gallery's active model.")


def _build_listed_model(context: Context, model: Model, active_model: str) -> ListedModel:
    erasure_status = get_erasure_status(context, model)
    return ListedModel(
        **model.model_dump(), **dict(erasure_status), active=model.name == active_model
    )


class OutsideModel(Value):
    name: ModelName = Field(examples=["my-tracker"])
    dimension: int = Field(
        ge=2, le=MAX_DIMENSION, description="The length of its vectors.", examples=[512]
    )


@router.post("", name="add", status_code=201)
@RoutePolicy(role="admin", audit="change", unbound_key=True)
def register_model(context: ContextDep, body: OutsideModel) -> Model:
    """Register an external model. A gallery that uses it accepts `POST /vectors`."""
    model = context.registry.add_external_model(body.name, body.dimension)
    record_details(model=model.name)
    return model


@router.get("", name="list")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def list_models(context: ContextDep, query: Annotated[ModelQuery, Query()]) -> Page[ListedModel]:
    """List the registered models. Training and `reid models add` create new ones."""
    active_model = context.get_gallery(query.gallery).model
    listed_models = [
        _build_listed_model(context, model, active_model)
        for model in list_visible_models(context)
        if model.name > (query.cursor or "")
    ]
    return Page[ListedModel].from_items(listed_models, query.limit, lambda model: model.name)


@router.post("/rollback", name="rollback", status_code=202)
@RoutePolicy(role="admin", audit="change")
def roll_back_model(context: ContextDep, query: GalleryQuery, response: Response) -> Job:
    """Queue a job that reactivates the gallery's previous model from its retained vectors."""
    return accept_job(submit_activation(context, gallery=query.gallery, model=None), response)


@router.get("/{name}", name="read")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def read_model(context: ContextDep, query: GalleryQuery, name: Text) -> ListedModel:
    active_model = context.get_gallery(query.gallery).model
    return _build_listed_model(context, get_visible_model(context, name), active_model)


@router.get("/{name}/comparison", name="comparison")
@RoutePolicy(role="read", audit="view", audit_denials_only=True)
def read_comparison(context: ContextDep, query: GalleryQuery, name: Text) -> ModelComparison:
    """Return the comparison with the active model, whose pairs `GET /review?compare=` lists."""
    return describe_comparison(context, gallery=query.gallery, model=name)


@router.post("/{name}/activate", name="activate", status_code=202)
@RoutePolicy(role="admin", audit="change")
def activate_model(context: ContextDep, query: GalleryQuery, name: Text, response: Response) -> Job:
    """Queue a job that re-embeds the gallery and activates the model. Search continues."""
    job = submit_activation(context, gallery=query.gallery, model=name)
    record_details(model=name)
    return accept_job(job, response)


@router.delete("/{name}", name="remove", status_code=204)
@RoutePolicy(role="admin", audit="change", unbound_key=True)
def delete_model(context: ContextDep, query: GalleryQuery, name: Text) -> None:
    """Delete a trained model that is not active in any gallery."""
    context.get_gallery(query.gallery)
    remove_model(context, name=name)
    record_details(model=name)
