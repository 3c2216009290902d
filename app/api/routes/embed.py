"""The /embed route, which returns the embeddings of uploaded files."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel

from app.api.dependencies import ContextDep, GalleryQuery
from app.api.parsing.upload_form import UploadForm, UploadFormParser, partition_outcomes
from app.api.route_policy import RoutePolicy
from app.services.matching.probes import Probe, embed_uploaded_probes
from reid_client.responses import FileError

router = APIRouter(tags=["match"])
_form_parser = UploadFormParser("camera", "box")


class Embedding(BaseModel):
    index: int
    filename: str
    vector: list[float]


class Embeddings(BaseModel):
    model: str
    items: list[Embedding]
    errors: list[FileError]


@router.post(
    "/embed",
    name="embed",
    openapi_extra=_form_parser.build_openapi(),
    responses={207: {"model": Embeddings, "description": "Some files were rejected."}},
)
@RoutePolicy(role="read", audit="search", pool="uploads", body_limit="files")
def embed_files(
    context: ContextDep,
    query: GalleryQuery,
    form: Annotated[UploadForm, Depends(_form_parser)],
    response: Response,
) -> Embeddings:
    """Embed files with the gallery's model, storing nothing. Scores are their dot products."""
    gallery = context.get_gallery(form.gallery)
    probes = embed_uploaded_probes(context, uploads=form.uploads, gallery=gallery)
    outcomes = [
        Embedding(index=upload.index, filename=upload.filename, vector=probe.vector.tolist())
        if isinstance(probe, Probe)
        else probe
        for upload, probe in zip(form.uploads, probes, strict=True)
    ]
    items, errors = partition_outcomes([*outcomes, *form.errors], response)
    return Embeddings(model=gallery.model, items=items, errors=errors)
