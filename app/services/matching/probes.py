"""Gets the vector of a probe, stored or uploaded, under a given model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from PIL import Image

from app.audit.entry import record_image_ids
from app.auth.authorization import get_principal
from app.database.galleries import Gallery
from app.database.images import ROLES, Role, find_expired_ids, is_unexpired_in
from app.database.tables import images, tracks, unpack_vectors, vectors
from app.errors import ConflictError, NotFoundError, RequestError
from app.images.crop import Shape
from app.registry.model_record import Model
from app.runtime.batching import iterate_batches
from app.search.track_frames import select_evenly
from app.services.context import Context
from app.services.ingest.uploads import Upload
from app.services.models.crop_embedding import (
    EMBEDDING_BATCH_SIZE,
    MAX_URGENT_IMAGES,
    embed_stored_crops,
)
from app.services.models.vector_only import VECTOR_ONLY_SHAPE
from app.settings import Settings
from models.arrays import Floats
from reid_client.responses import FileError

_SELECT_PROBES = (
    sa.select(images.c.camera, images.c.width, images.c.height, images.c.blank, vectors.c.data)
    .add_columns(images.c.id, images.c.gallery_id, images.c.track, images.c.captured_at)
    .add_columns(tracks.c.first_seen, tracks.c.last_seen)
    .outerjoin_from(
        images,
        vectors,
        (vectors.c.image_id == images.c.id) & (vectors.c.model == sa.bindparam("model")),
    )
    .outerjoin(tracks, tracks.c.id == images.c.track_id)
    .where(images.c.role == sa.bindparam("role"))
    .where(images.c.id.in_(sa.bindparam("ids", expanding=True)))
)


class TrackSpan(NamedTuple):
    """The name of a probe's track, and an interval in which the person was in its camera."""

    name: str
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Probe:
    name: str
    vector: Floats
    camera: str | None
    shape: Shape
    span: TrackSpan | None = None
    captured_at: datetime | None = None

    def list_warnings(self, model: Model, gallery: Gallery) -> list[str]:
        width, height = self.shape.width, self.shape.height
        messages = []
        if self.shape.blank:
            messages.append("it is all one colour, so it shows no person")
        if self.shape == VECTOR_ONLY_SHAPE:
            pass  # A vector-only image has no size to check.
        elif width >= height or height > 6 * width:
            messages.append(
                f"at {width} x {height} it does not look like one person's crop; "
                "use box to crop one person from a frame"
            )
        elif height < 32:
            messages.append(f"at {width} x {height} it is too small to be one person's crop")
        if model.cameras and self.camera and not model.has_camera(self.camera, gallery):
            messages.append(f"the model has not seen its camera {self.camera!r}")
        return [f"{self.name}: {warning}" for warning in messages]


@dataclass(frozen=True)
class ProbeQuery:
    """A query of one or more probes of one person. `excluded_ids` are omitted from the result."""

    probes: Sequence[Probe]
    excluded_ids: Sequence[int] = ()


def load_stored_probes(
    context: Context, *, role: Role, ids: Collection[int], gallery: Gallery
) -> dict[int, Probe | RequestError]:
    """Return a probe or an error for each of `ids`, which may belong to other galleries."""
    parameters = {"ids": list(ids), "role": role, "model": gallery.model}
    with context.database.read() as connection:
        all_rows = connection.execute(_SELECT_PROBES, parameters).all()
        expired_ids = find_expired_ids(
            connection, gallery, {row.id: row.gallery_id for row in all_rows}
        )
    rows = {row.id: row for row in all_rows if get_principal().can_access(row.gallery_id)}
    rows = {image_id: row for image_id, row in rows.items() if image_id not in expired_ids}
    vectors_by_id = {row.id: unpack_vectors([row.data])[0] for row in rows.values() if row.data}
    is_external = context.registry.get_model(gallery.model).is_external
    cameras_to_embed = {row.id: row.camera for row in rows.values() if not row.data and row.width}
    if cameras_to_embed and not is_external:
        for batch in embed_stored_crops(context, gallery, gallery.model, cameras_to_embed):
            vectors_by_id |= batch

    def build_outcome(image_id: int) -> Probe | RequestError:
        name, row = f"{'image' if role == 'gallery' else 'probe'} {image_id}", rows.get(image_id)
        if row and image_id in vectors_by_id:
            # A track without a duration may have a timestamp as coarse as a date.
            is_timed_track = row.track and row.first_seen != row.last_seen
            span = TrackSpan(row.track, row.first_seen, row.last_seen) if is_timed_track else None
            shape = Shape(row.width, row.height, row.blank)
            return Probe(name, vectors_by_id[image_id], row.camera, shape, span, row.captured_at)
        if row and (is_external or not row.width):
            cause = (
                "it has no crop" if not row.width else "the service cannot run an external model"
            )
            return ConflictError(f"{name} has no vector of {gallery.model}, and {cause}")
        hint = "probe=ID takes the id of a probe, and image=ID that of a gallery image"
        return NotFoundError(f"there is no {name}; {hint}")

    return {image_id: build_outcome(image_id) for image_id in ids}


def load_track_probes(context: Context, *, track_id: int, gallery: Gallery) -> ProbeQuery:
    """Return a query of evenly spaced frames of a track, which may belong to another gallery."""
    query = sa.select(images.c.id, images.c.role).where(images.c.track_id == track_id)
    with context.database.read() as connection:
        gallery_id = connection.scalar(
            sa.select(tracks.c.gallery_id).where(tracks.c.id == track_id)
        )
        rows: Sequence[sa.Row[int, Role]] = []
        if gallery_id is not None and get_principal().can_access(gallery_id):
            query = query.where(is_unexpired_in(connection, [gallery_id]))
            rows = connection.execute(query.order_by(images.c.captured_at, images.c.id)).all()
    selected_rows = [rows[index] for index in select_evenly(np.arange(len(rows)))]
    outcomes: list[Probe | RequestError] = []
    for role in ROLES:
        if ids := [row.id for row in selected_rows if row.role == role]:
            record_image_ids(ids, role)
            outcomes += load_stored_probes(context, role=role, ids=ids, gallery=gallery).values()
    if not (probes := [outcome for outcome in outcomes if isinstance(outcome, Probe)]):
        conflicts = (outcome for outcome in outcomes if isinstance(outcome, ConflictError))
        hint = "probe_track=ID takes the `track_id` of an image, and not the name in its `track`"
        raise next(conflicts, NotFoundError(f"there is no track {track_id}; {hint}"))
    return ProbeQuery(probes, [row.id for row in rows if row.role == "gallery"])


def _decode_upload(upload: Upload, settings: Settings) -> tuple[Image.Image, Shape]:
    crop = upload.decode_crop(settings)
    return crop.pixels, crop.compute_shape()


def embed_uploaded_probes(
    context: Context, *, uploads: Sequence[Upload], gallery: Gallery
) -> list[Probe | FileError]:
    """Return a probe or an error for each upload, in order, without storing anything."""
    pipeline = context.registry.get_runnable_pipeline(gallery.model)
    outcomes: dict[int, Probe | FileError] = {}
    for chunk in iterate_batches(uploads, EMBEDDING_BATCH_SIZE):
        decode_functions = [partial(_decode_upload, upload, context.settings) for upload in chunk]
        futures = context.embedder.submit(
            decode_functions, pipeline.methods, urgent=len(uploads) <= MAX_URGENT_IMAGES
        )
        embedded_uploads = []
        for upload, future in zip(chunk, futures, strict=True):
            try:
                embedded_uploads.append((upload, future.result()))
            except RequestError as error:
                outcomes[upload.index] = upload.create_file_error(error)
        cameras = [upload.fields.camera for upload, _ in embedded_uploads]
        chunk_vectors = pipeline.compute_vectors(
            [result.outputs for _, result in embedded_uploads], cameras, gallery
        )
        for (upload, result), vector in zip(embedded_uploads, chunk_vectors, strict=True):
            name = upload.filename or f"file {upload.index + 1}"
            outcomes[upload.index] = Probe(
                name,
                vector,
                upload.fields.camera,
                result.payload,
                captured_at=upload.fields.captured_at,
            )
    return [outcomes[upload.index] for upload in uploads]
