"""Stores uploads. An image, its crop and its vector commit together, before the response."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import sqlalchemy as sa
from PIL import Image

from app.audit.entry import record_gallery, record_images
from app.auth.authorization import get_principal
from app.database.galleries import Gallery
from app.database.images import RECORD_COLUMNS, Role
from app.database.tables import crops, pack_vector
from app.errors import RequestError
from app.images.comparison import matches_stored_crop
from app.images.crop import Shape
from app.images.storage import encode_for_storage
from app.registry.embedder import EmbeddingResult
from app.runtime.coalescing import Coalescer
from app.schemas.values import Box
from app.services.context import Context
from app.services.ingest.chunking import split_into_chunks
from app.services.ingest.deduplication import (
    ConflictChecker,
    Fingerprint,
    Record,
    compute_fingerprint,
    find_by_keys,
)
from app.services.ingest.image_commit import NewImage, StaleVectorsError, commit_images
from app.services.ingest.uploads import Upload
from app.services.models.crop_embedding import MAX_URGENT_IMAGES
from app.settings import MEGABYTE, Settings
from models.cpu_count import CPU_COUNT
from reid_client.responses import FileError, Stored

# One chunk commits while the next is embedded. These bound the memory that the two use.
_MAX_CHUNK_FILES = 128
_MAX_CHUNK_BYTES = 4 * MEGABYTE
# Concurrent requests within these limits share a chunk. Larger ones would delay the others.
_MAX_SMALL_REQUEST_FILES = 8
_MAX_SMALL_REQUEST_BYTES = MEGABYTE // 4
# About the time in which the clients of one shared chunk send their next requests.
_FILL_TIMEOUT_SECONDS = 0.01

_SELECT_CROP = sa.select(crops.c.data).where(crops.c.image_id == sa.bindparam("image_id"))


@dataclass(frozen=True)
class _EncodedCrop:
    shape: Shape
    box: Box | None
    media_type: str
    data: bytes


def _decode_upload(upload: Upload, settings: Settings) -> tuple[Image.Image, _EncodedCrop]:
    crop = upload.decode_crop(settings)
    return crop.pixels, _EncodedCrop(crop.compute_shape(), crop.box, *encode_for_storage(crop))


def _matches_stored_image(context: Context, upload: Upload, image_id: int) -> bool:
    """Compare `upload` with the stored crop of `image_id`. Return False if there is no crop."""
    with context.database.read() as connection:
        stored_data = connection.scalar(_SELECT_CROP, {"image_id": image_id})
    max_pixels = context.settings.max_image_pixels
    return stored_data is not None and matches_stored_crop(
        upload.read(), stored_data, box=upload.fields.box, max_pixels=max_pixels
    )


class _Chunk:
    """Starts embedding the uploads whose keys are not stored. `commit_uploads` stores them."""

    def __init__(
        self, context: Context, gallery: Gallery, role: Role, uploads: Sequence[Upload]
    ) -> None:
        self._context = context
        self.gallery = gallery
        self._role = role
        self._uploads = [
            (compute_fingerprint(upload.fields, upload.read()), upload) for upload in uploads
        ]
        keys = [fingerprint.key for fingerprint, _ in self._uploads]
        with context.database.read() as connection:
            self._records = find_by_keys(connection, gallery, role, keys, RECORD_COLUMNS)
        self._candidates: dict[Fingerprint, Upload] = {}
        for fingerprint, upload in self._uploads:
            if fingerprint.key not in self._records:
                self._candidates.setdefault(fingerprint, upload)
        self._errors: dict[Fingerprint, RequestError] = {}
        self._inserted_fingerprints: set[Fingerprint] = set()
        self._submit_candidates()

    def _is_urgent(self, image_count: int) -> bool:
        return self._role == "probe" and image_count <= MAX_URGENT_IMAGES

    def _submit_candidates(self) -> None:
        context, uploads = self._context, self._candidates.values()
        self._pipelines = [
            context.registry.get_runnable_pipeline(name) for name in self.gallery.models_in_use
        ]
        self._futures = context.embedder.submit(
            [partial(_decode_upload, upload, context.settings) for upload in uploads],
            {method for pipeline in self._pipelines for method in pipeline.methods},
            urgent=self._is_urgent(len(uploads)),
        )

    def _wait_for_candidates(self) -> dict[Fingerprint, EmbeddingResult[_EncodedCrop]]:
        """Return the first valid candidate for each key, and record the invalid ones' errors."""
        results_by_key: dict[bytes, tuple[Fingerprint, EmbeddingResult[_EncodedCrop]]] = {}
        for fingerprint, future in zip(self._candidates, self._futures, strict=True):
            try:
                results_by_key.setdefault(fingerprint.key, (fingerprint, future.result()))
            except RequestError as error:
                self._errors[fingerprint] = error
        return dict(results_by_key.values())

    def _build_images(
        self, results: dict[Fingerprint, EmbeddingResult[_EncodedCrop]]
    ) -> dict[bytes, NewImage]:
        outputs = [result.outputs for result in results.values()]
        cameras = [self._candidates[fingerprint].fields.camera for fingerprint in results]
        vectors_by_model = {
            pipeline.model.name: pipeline.compute_vectors(outputs, cameras, self.gallery)
            for pipeline in self._pipelines
        }
        new_images = {}
        for index, (fingerprint, result) in enumerate(results.items()):
            upload, crop = self._candidates[fingerprint], result.payload
            record: Record = {
                **vars(upload.fields),
                **vars(crop.shape),
                "upload_key": fingerprint.key,
                "filename": upload.filename,
                "box": crop.box,
            }
            vectors = {model: pack_vector(rows[index]) for model, rows in vectors_by_model.items()}
            new_images[fingerprint.key] = NewImage(record, vectors, (crop.media_type, crop.data))
        return new_images

    def commit_uploads(self) -> None:
        """Insert the valid candidates. Embed them again if the gallery has changed."""
        while results := self._wait_for_candidates():
            try:
                created_records, existing_records = commit_images(
                    self._context.database,
                    self.gallery,
                    self._role,
                    self._build_images(results),
                    RECORD_COLUMNS,
                )
            except StaleVectorsError as error:
                self.gallery = error.gallery
                self._submit_candidates()
            else:
                self._records |= created_records | existing_records
                self._inserted_fingerprints = {
                    item for item in results if item.key in created_records
                }
                return

    def _submit_comparisons(self, span: slice) -> dict[Fingerprint, Future[EmbeddingResult[bool]]]:
        """Submit a comparison of each upload with the stored image that has its `external_id`."""
        comparisons = {
            fingerprint: partial(
                _matches_stored_image, self._context, upload, self._records[fingerprint.key]["id"]
            )
            for fingerprint, upload in self._uploads[span]
            if upload.fields.external_id
            and fingerprint not in self._inserted_fingerprints
            and fingerprint not in self._errors
        }
        futures = self._context.embedder.submit_without_embedding(
            list(comparisons.values()), urgent=self._is_urgent(len(comparisons))
        )
        return dict(zip(comparisons, futures, strict=True))

    def build_outcomes(self, checker: ConflictChecker, span: slice) -> list[Stored | FileError]:
        """Return and audit the outcomes of one request, whose uploads are at `span`."""
        comparisons = self._submit_comparisons(span)
        outcomes: list[Stored | FileError] = []
        for fingerprint, upload in self._uploads[span]:
            if fingerprint in self._errors:
                outcomes.append(upload.create_file_error(self._errors[fingerprint]))
                continue
            record, comparison = self._records[fingerprint.key], comparisons.get(fingerprint)
            try:
                is_same_content = comparison is None or comparison.result().payload
                checker.check_item(upload.fields, record, is_same_content=is_same_content)
            except RequestError as error:
                outcomes.append(upload.create_file_error(error))
                continue
            is_created = (
                fingerprint in self._inserted_fingerprints
                and self._candidates[fingerprint] is upload
            )
            values = record | {"filename": upload.filename}
            outcomes.append(Stored(**values, index=upload.index, created=is_created))
        record_images([outcome for outcome in outcomes if isinstance(outcome, Stored)], self._role)
        return outcomes


class _SmallRequest(NamedTuple):
    context: Context
    gallery_name: str
    uploads: Sequence[Upload]


def _commit_small_requests(requests: Sequence[_SmallRequest]) -> list[tuple[_Chunk, slice]]:
    """Look up, embed and commit `requests` as one chunk. Return it with each request's span."""
    context, gallery_name, _ = requests[0]
    uploads = [upload for request in requests for upload in request.uploads]
    chunk = _Chunk(context, context.get_gallery(gallery_name), "gallery", uploads)
    chunk.commit_uploads()
    offsets = accumulate((len(request.uploads) for request in requests), initial=0)
    return [(chunk, slice(*bounds)) for bounds in pairwise(offsets)]


_SMALL_REQUESTS = Coalescer(
    _commit_small_requests, concurrency=CPU_COUNT, fill_timeout_seconds=_FILL_TIMEOUT_SECONDS
)


def _ingest_small_request(request: _SmallRequest) -> list[Stored | FileError]:
    # The first request authorizes the gallery for its batch, so all must have the same scope.
    key = request.context.database, request.gallery_name, get_principal().galleries
    chunk, span = _SMALL_REQUESTS.run_item(key, request)
    record_gallery(chunk.gallery.id, request.gallery_name)
    return chunk.build_outcomes(ConflictChecker(), span)


def ingest_uploads(
    context: Context, *, gallery: str, role: Role, uploads: Sequence[Upload]
) -> list[Stored | FileError]:
    """Return an outcome for each upload. A rejected file does not affect the others."""
    if (
        role == "gallery"  # A search waits for a probe.
        and len(uploads) <= _MAX_SMALL_REQUEST_FILES
        and sum(upload.size for upload in uploads) <= _MAX_SMALL_REQUEST_BYTES
    ):
        return _ingest_small_request(_SmallRequest(context, gallery, uploads))
    target_gallery = context.get_gallery(gallery)
    checker = ConflictChecker()
    outcomes: list[Stored | FileError] = []
    pending_chunks: deque[_Chunk] = deque()

    def finish_chunk(chunk: _Chunk) -> None:
        chunk.commit_uploads()
        outcomes.extend(chunk.build_outcomes(checker, slice(None)))

    for batch in split_into_chunks(
        uploads, lambda upload: upload.size, _MAX_CHUNK_FILES, _MAX_CHUNK_BYTES
    ):
        # The gallery's model may have been replaced and deleted since the request began.
        target_gallery = (
            context.reload_gallery(target_gallery) if pending_chunks else target_gallery
        )
        pending_chunks.append(_Chunk(context, target_gallery, role, batch))
        if len(pending_chunks) == 2:
            finish_chunk(pending_chunks.popleft())
    for chunk in pending_chunks:
        finish_chunk(chunk)
    return outcomes
