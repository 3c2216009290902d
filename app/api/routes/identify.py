"""The routes that link tracks into people: /identify as they arrive, and /people/link in a job."""

from collections.abc import AsyncIterator, Sequence
from contextlib import closing
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Query, Request, Response

from app.api.dependencies import ContextDep, GalleryQuery, resolve_gallery_name
from app.api.parsing import json_items
from app.api.parsing.multipart_body import MultipartBody
from app.api.parsing.upload_form import (
    UploadForm,
    UploadFormParser,
    build_upload_form,
    partition_outcomes,
)
from app.api.route_policy import RoutePolicy
from app.api.routes.jobs import AnyGallery, accept_job
from app.api.routes.vectors import VectorBody, VectorRequest, convert_vector_form, store_vector_body
from app.errors import InvalidError, TooLargeError
from app.queue.job_requests import JobRequest
from app.schemas.values import check_image_size
from app.services.ingest.image_ingest import ingest_uploads
from app.services.ingest.uploads import UploadFields
from app.services.jobs.jobs import Job
from app.services.people import identification, linking
from app.settings import Settings
from reid_client.responses import FileError, Stored, StoredVector, Uploaded

router = APIRouter(tags=["people"])


def _convert_vector_form(form: MultipartBody, settings: Settings) -> VectorBody:
    """Apply the field and file limits of a vector form to `form`, and convert it."""
    for name, values in form.fields.items():
        if len(values) > 1:
            raise InvalidError(f"{name}: takes one value, and is given more than once")
        if len(values[0]) > form.field_limit:
            raise TooLargeError(f"{name} is over the limit of {form.field_limit} bytes")
    for part in form.files:
        check_image_size(part.size, settings.max_image_bytes)
    return convert_vector_form(form)


async def _read_body(
    request: Request, context: ContextDep
) -> AsyncIterator[UploadForm | VectorBody]:
    """Read the body of POST /gallery, or that of POST /vectors, which alone has a `model`."""
    if not json_items.is_multipart(request):
        yield VectorBody(await json_items.read_body(request))
        return
    field_names = UploadFields.model_fields | VectorRequest.model_fields
    with closing(MultipartBody(context.settings, field_names)) as form:
        image_field_limit = form.field_limit
        form.field_limit = json_items.get_json_limit(context.settings)
        await form.parse_request(request)
        if "model" in form.fields:
            yield _convert_vector_form(form, context.settings)
        else:
            form.field_limit = image_field_limit
            yield build_upload_form(request, form, context.settings)


def _build_openapi() -> dict[str, Any]:
    body = UploadFormParser(*UploadFields.model_fields).build_openapi()["requestBody"]
    body["content"]["application/json"] = {"schema": json_items.build_inline_schema(VectorRequest)}
    return {"requestBody": body}


@router.post(
    "/identify",
    name="identify",
    status_code=201,
    openapi_extra=_build_openapi(),
    responses={207: {"model": Uploaded, "description": "Some items were rejected."}},
)
@RoutePolicy(
    role="write", audit="change", pool="uploads", body_limit="files_or_vectors", stores_images=True
)
def identify_images(
    context: ContextDep,
    query: GalleryQuery,
    body: Annotated[UploadForm | VectorBody, Depends(_read_body)],
    request: Request,
    response: Response,
) -> Uploaded:
    """Store crops or vectors, and return each one's `person_id` and that person's `identity`.

    `person_id` is null until the track has enough frames.
    """
    outcomes: Sequence[Stored | StoredVector | FileError]
    if isinstance(body, UploadForm):
        gallery = body.gallery
        outcomes = ingest_uploads(context, gallery=gallery, role="gallery", uploads=body.uploads)
        outcomes = [*outcomes, *body.errors]
    else:
        target_gallery, outcomes = store_vector_body(context, request, body, roles=["gallery"])
        gallery = target_gallery.name
    stored_images: Sequence[Stored | StoredVector]
    stored_images, errors = partition_outcomes(outcomes, response)
    identified_images = identification.identify_images(
        context, gallery=gallery, stored_images=stored_images
    )
    items, errors = partition_outcomes([*identified_images, *errors], response)
    return Uploaded(items=items, errors=errors)


@router.post("/people/link", name="link", status_code=202)
@RoutePolicy(role="write", audit="change")
def submit_link_job(
    context: ContextDep,
    query: Annotated[AnyGallery, Query()],
    response: Response,
    body: Annotated[JobRequest | None, Body(openapi_examples={"defaults": {"value": {}}})] = None,
) -> Job:
    """Queue a job that groups all tracks into people. Existing ids and corrections are kept."""
    request = body or JobRequest()
    gallery = resolve_gallery_name(query.gallery, request.gallery)
    return accept_job(linking.submit_link_job(context, gallery=gallery, request=request), response)
