"""Embeds the ranges of a model switch, in the job's own process and in its assistants."""

import time
from collections.abc import Callable, Iterator, Mapping

from app.database.embedding_ranges import SwitchRanges
from app.database.galleries import Gallery
from app.database.tables import images
from app.registry.embedder import Outputs
from app.runtime.batching import iterate_batches
from app.services.models.activation import SwitchEmbedder
from worker.attempt import JobProcess
from worker.gpu_pipeline import create_gpu_pipeline

_POLL_INTERVAL_SECONDS = 0.2


def embed_claimable_ranges(embedder: SwitchEmbedder, ranges: SwitchRanges) -> Iterator[int]:
    """Claim and embed ranges until none is claimable. Yield each committed batch's size."""
    database, lease_seconds = embedder.context.database, embedder.context.settings.job_lease_seconds
    with database.write() as connection:
        bounds = ranges.claim_range(connection, lease_seconds)
    while bounds:
        yield from embedder.embed_images(images.c.id.between(*bounds), ranges.record_batch)
        with database.write() as connection:
            ranges.complete_range(connection)
            bounds = ranges.claim_range(connection, lease_seconds)


def _complete_ranges(embedder: SwitchEmbedder, ranges: SwitchRanges) -> Iterator[int]:
    """Embed ranges, and wait for those of assistants. Yield the number of images left."""

    def read_pending_count() -> int | None:
        with embedder.context.database.read() as connection:
            return ranges.count_pending_images(connection)

    while True:
        for _ in embed_claimable_ranges(embedder, ranges):
            yield read_pending_count() or 0
        if (pending_count := read_pending_count()) is None:
            return
        yield pending_count
        time.sleep(_POLL_INTERVAL_SECONDS)


def embed_with_assistants(
    job: JobProcess,
    model: str,
    extracted_outputs: Mapping[int, Outputs],
    progress: Callable[[int, int], None],
    gallery: Gallery,
) -> None:
    """Give every image of `gallery` a vector of `model`, sharing the work with idle workers."""
    embedder = SwitchEmbedder(job.context, gallery, model, extracted_outputs)
    ranges, pending_ids = SwitchRanges(job.job_id, gallery.id, model), embedder.read_pending_ids()
    total = len(pending_ids)
    embedder.pipeline = create_gpu_pipeline(job, model, total)
    with job.context.database.read() as connection:
        is_resumed = ranges.count_pending_images(connection) is not None
    if is_resumed:  # Assistants may still own ranges of an earlier attempt.
        for pending_count in _complete_ranges(embedder, ranges):
            progress(total - pending_count, total)
        pending_ids = embedder.read_pending_ids()
    # Only this process has the descriptors in `extracted_outputs`.
    embedded_count = total - len(pending_ids)
    for ids in iterate_batches(
        [image_id for image_id in pending_ids if image_id in extracted_outputs]
    ):
        for batch_size in embedder.embed_images(images.c.id.in_(ids)):
            embedded_count += batch_size
            progress(embedded_count, total)
    shared_ids = [image_id for image_id in pending_ids if image_id not in extracted_outputs]
    with job.context.database.write() as connection:
        ranges.insert_ranges(connection, shared_ids)
    for pending_count in _complete_ranges(embedder, ranges):
        progress(total - pending_count, total)
