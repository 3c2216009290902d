"""The /gallery and /probes routes, which have the same operations."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from app.api.dependencies import ContextDep, GalleryQuery, PagedById
from app.api.parsing.upload_form import UploadForm, UploadFormParser, partition_outcomes
from app.api.route_policy import PathSubject, RoutePolicy
from app.database.image_address import ImageAddress
from app.database.images import Role
from app.schemas import values
from app.schemas.values import Id, InGallery, Page, Selector
from app.services.erasure.erasure_requests import erase_image
from app.services.galleries import images
from app.services.ingest.detection import ingest_frames
from app.services.ingest.image_ingest import ingest_uploads
from app.services.ingest.uploads import UploadFields
from reid_client.responses import ImageRecord, Uploaded

_form_parser = UploadFormParser(*UploadFields.model_fields, accepts_detect=True)


class UploadQuery(InGallery):
    detect: bool = Field(
        default=False, description="The files are whole frames: store each person detected in them."
    )


class ImageQuery(PagedById, Selector, InGallery):
    order: Literal["oldest", "newest"] = Field(default="oldest", description="The sort order.")


class ExpectedLabels(values.Labels):
    """The labels that an image must still have. Omitted labels are not compared."""


class Labels(values.Labels):
    """The user-supplied, editable labels of an image."""

    expected: ExpectedLabels | None = Field(default=None, description="A mismatch is a 412.")


def _build_router(prefix: str, role: Role) -> APIRouter:
    router = APIRouter(prefix=prefix, tags=[prefix.strip("/")])
    is_probe = role == "probe"
    subject: PathSubject = "probe" if is_probe else "image"

    async def get_address(id: Id, query: GalleryQuery) -> ImageAddress:
        return ImageAddress(query.gallery, role, id)

    address_dependency = Depends(get_address)

    @router.post(
        "",
        name="upload",
        status_code=201,
        openapi_extra=_form_parser.build_openapi(),
        responses={207: {"model": Uploaded, "description": "Some files were rejected."}},
    )
    @RoutePolicy(
        role="write",
        audit="change",
        pool="uploads",
        body_limit="files",
        stores_images=True,
        # Storing a probe is the first half of a search.
        small_body_pool="searches" if is_probe else None,
        audit_in_background=is_probe,
    )
    # Asynchronous, as FastAPI would take a second thread to validate a function's response.
    async def upload_images(
        context: ContextDep,
        query: Annotated[UploadQuery, Query()],
        form: Annotated[UploadForm, Depends(_form_parser)],
        response: Response,
    ) -> Uploaded:
        """Store crops of people. A duplicate upload is idempotent and returns the existing id."""
        ingest_function = ingest_frames if query.detect or form.detect else ingest_uploads
        outcomes = await run_in_threadpool(
            ingest_function, context, gallery=form.gallery, role=role, uploads=form.uploads
        )
        items, errors = partition_outcomes([*outcomes, *form.errors], response)
        return Uploaded(items=items, errors=errors)

    @router.get("", name="list")
    @RoutePolicy(role="read", audit="view")
    def list_images(
        context: ContextDep, query: Annotated[ImageQuery, Query()]
    ) -> Page[ImageRecord]:
        return images.list_images(
            context,
            gallery=query.gallery,
            role=role,
            selector=query,
            after=query.cursor,
            limit=query.limit,
            newest_first=query.order == "newest",
        )

    @router.get("/{id}", name="read")
    @RoutePolicy(role="read", audit="view", path_subject=subject)
    def read_image(
        context: ContextDep, address: Annotated[ImageAddress, address_dependency]
    ) -> ImageRecord:
        return images.get_image(context, address)

    @router.get(
        "/{id}/image",
        name="read_crop",
        response_class=Response,
        responses={200: {"content": {"image/jpeg": {}, "image/png": {}}}},
    )
    @RoutePolicy(role="read", audit="view", path_subject=subject)
    def read_crop(
        context: ContextDep, address: Annotated[ImageAddress, address_dependency]
    ) -> Response:
        """Return the stored crop, upright, at its original size and without EXIF."""
        media_type, data = images.get_crop(context, address)
        return Response(data, media_type=media_type)

    @router.patch("/{id}", name="relabel")
    @RoutePolicy(role="write", audit="change", path_subject=subject)
    def relabel_image(
        context: ContextDep, address: Annotated[ImageAddress, address_dependency], body: Labels
    ) -> ImageRecord:
        """Update the given labels. Null clears a label."""
        return images.relabel_image(context, address, labels=body, expected_labels=body.expected)

    @router.delete("/{id}", name="erase", status_code=204)
    @RoutePolicy(role="write", audit="erase", path_subject=subject)
    def delete_image(
        context: ContextDep, address: Annotated[ImageAddress, address_dependency]
    ) -> None:
        """Erase the image with its crop and vectors."""
        erase_image(context, address)

    return router


gallery_router = _build_router("/gallery", "gallery")
probe_router = _build_router("/probes", "probe")
