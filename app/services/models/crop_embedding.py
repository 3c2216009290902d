"""Runs extractors and models over stored crops, skipping concurrently erased images."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial

import sqlalchemy as sa
from PIL import Image

from app.database.galleries import Gallery
from app.database.tables import crops, images, pack_vector, unpack_vectors, vectors
from app.errors import InvalidError, NotFoundError
from app.images.crop import read_crop
from app.registry.embedder import EmbeddingResult, Method, Outputs
from app.registry.pipeline import Pipeline
from app.runtime.batching import iterate_batches
from app.services.context import Context
from models.arrays import Floats

EMBEDDING_BATCH_SIZE = 128
# A request with more images than this has bulk priority.
MAX_URGENT_IMAGES = 16
# A larger crop is read only when it is decoded, so that a batch takes little memory.
_MAX_PRELOAD_BYTES = 256 * 1024

_QUERY_BATCH_SIZE = 5000

_FuturesById = dict[int, Future[EmbeddingResult[None]]]


def _decode_crop(context: Context, image_id: int, data: bytes | None) -> tuple[Image.Image, None]:
    if data is None:
        with context.database.read() as connection:
            data = connection.scalar(sa.select(crops.c.data).where(crops.c.image_id == image_id))
    if data is None:
        raise NotFoundError(f"image {image_id} has been erased")
    return read_crop(data).pixels, None


def _preload_crops(context: Context, ids: Sequence[int]) -> dict[int, bytes | None]:
    """Return the crop data of each existing image by id, or None if it is too large to preload."""
    small_data = sa.case((sa.func.length(crops.c.data) < _MAX_PRELOAD_BYTES, crops.c.data))
    with context.database.read() as connection:
        query = sa.select(crops.c.image_id, small_data).where(crops.c.image_id.in_(ids))
        return dict(connection.execute(query).all())


def read_crops(context: Context, ids: Sequence[int]) -> Iterator[Image.Image | None]:
    """Yield each decoded crop, or None for an erased image. Decodes in the caller's thread."""
    data_by_id = _preload_crops(context, ids)
    for image_id in ids:
        try:
            yield _decode_crop(context, image_id, data_by_id.get(image_id))[0]
        except NotFoundError:
            yield None


def _submit_batch(
    context: Context, ids: Sequence[int], methods: Collection[Method], urgent: bool
) -> _FuturesById:
    data_by_id = _preload_crops(context, ids)
    decode_functions = [
        partial(_decode_crop, context, image_id, data) for image_id, data in data_by_id.items()
    ]
    return dict(
        zip(
            data_by_id,
            context.embedder.submit(decode_functions, methods, urgent=urgent),
            strict=True,
        )
    )


def extract_stored_crops(
    context: Context,
    ids: Sequence[int],
    methods: Collection[Method],
    extracted_outputs: Mapping[int, Outputs] | None = None,
) -> Iterator[dict[int, Outputs]]:
    """Yield extractor outputs by id in batches, prefetching the next batch."""
    cached_outputs, batches = extracted_outputs or {}, [*iterate_batches(ids, EMBEDDING_BATCH_SIZE)]
    submissions = (
        _submit_batch(
            context,
            [image_id for image_id in batch if image_id not in cached_outputs],
            methods,
            len(ids) <= MAX_URGENT_IMAGES,
        )
        for batch in batches
    )
    next_futures = next(submissions, {})
    for batch in batches:
        futures, next_futures = next_futures, next(submissions, {})
        outputs = {
            image_id: cached_outputs[image_id] for image_id in batch if image_id in cached_outputs
        }
        for image_id, future in futures.items():
            try:
                outputs[image_id] = future.result().outputs
            except NotFoundError:
                pass
            except InvalidError as error:
                raise InvalidError(f"image {image_id} cannot be embedded: {error}") from error
        yield outputs


def embed_stored_crops(
    context: Context,
    gallery: Gallery,
    model: str,
    cameras: Mapping[int, str | None],
    extracted_outputs: Mapping[int, Outputs] | None = None,
    pipeline: Pipeline | None = None,
) -> Iterator[dict[int, Floats]]:
    """Yield batches of vectors by id, for the image ids that are the keys of `cameras`.

    Args:
        pipeline: an equivalent pipeline to use in place of the registry's.
    """
    pipeline = pipeline or context.registry.get_runnable_pipeline(model)
    for batch in extract_stored_crops(context, list(cameras), pipeline.methods, extracted_outputs):
        batch_vectors = pipeline.compute_vectors(
            list(batch.values()), [cameras[image_id] for image_id in batch], gallery
        )
        yield dict(zip(batch, batch_vectors, strict=True))


def read_cameras(context: Context, ids: Sequence[int]) -> dict[int, str | None]:
    """Return the camera of each existing image in `ids`, by image id."""
    query = sa.select(images.c.id, images.c.camera)
    cameras: dict[int, str | None] = {}
    with context.database.read() as connection:
        for id_batch in iterate_batches(ids, _QUERY_BATCH_SIZE):
            cameras |= dict(connection.execute(query.where(images.c.id.in_(id_batch))).all())
    return cameras


def load_vectors(
    context: Context,
    gallery: Gallery,
    model: str,
    ids: Sequence[int],
    progress: Callable[[int, int], None],
    extracted_outputs: Mapping[int, Outputs] | None = None,
) -> dict[int, Floats]:
    """Return vectors by image id, computing those that are not stored. Writes nothing."""
    query = sa.select(vectors.c.image_id, vectors.c.data).where(vectors.c.model == model)
    vectors_by_id: dict[int, Floats] = {}
    with context.database.read() as connection:
        for id_batch in iterate_batches(ids, _QUERY_BATCH_SIZE):
            rows = connection.execute(query.where(vectors.c.image_id.in_(id_batch)))
            vectors_by_id |= {image_id: unpack_vectors([data])[0] for image_id, data in rows}
    if cameras_to_embed := read_cameras(
        context, [image_id for image_id in ids if image_id not in vectors_by_id]
    ):
        for batch in embed_stored_crops(
            context, context.reload_gallery(gallery), model, cameras_to_embed, extracted_outputs
        ):
            vectors_by_id |= batch
            progress(len(vectors_by_id), len(ids))
    return vectors_by_id


def insert_vectors(
    connection: sa.Connection, model: str, vectors_by_id: Mapping[int, Floats]
) -> None:
    rows = [
        {"image_id": image_id, "model": model, "data": pack_vector(vector)}
        for image_id, vector in vectors_by_id.items()
    ]
    if rows:
        connection.execute(vectors.insert(), rows)
