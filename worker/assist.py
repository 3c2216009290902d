"""Entry point of an assistant's process: `python -P -m worker.assist JOB OWNER`.

It embeds ranges of another worker's model switch. It never fails the job: after an error, the job's
own process embeds the range, and reports the error if it recurs there.
"""

import logging
import os
import sys
from contextlib import suppress

from app.database.connection import OUTAGE_ERRORS
from app.database.embedding_ranges import AssistantLease, find_switch_ranges
from app.database.jobs import LeasedDatabase, LeaseLostError
from app.observability.log_output import configure_logging
from app.runtime.processes import exit_with_parent
from app.services.context import Context, open_context
from app.services.models.activation import SwitchEmbedder
from app.settings import Settings
from worker.attempt import JobProcess
from worker.gpu_pipeline import create_gpu_pipeline
from worker.range_embedding import embed_claimable_ranges

log = logging.getLogger("worker.assist")


def assist_job(context: Context, lease: AssistantLease) -> None:
    job = JobProcess(context, lease.job_id)
    with context.database.read() as connection:
        if (ranges := find_switch_ranges(connection, lease)) is None:
            return
        pending_count = ranges.count_pending_images(connection) or 0
    embedder = SwitchEmbedder(context, context.get_gallery_by_id(ranges.gallery_id), ranges.model)
    # Loaded before the first claim, so that the job never waits for a download.
    cpu_pipeline = context.registry.get_runnable_pipeline(ranges.model)
    embedder.pipeline = create_gpu_pipeline(job, ranges.model, pending_count) or cpu_pipeline
    for batch_index, _ in enumerate(embed_claimable_ranges(embedder, ranges)):
        if batch_index == 0:
            job.log("Another worker is embedding some of the images")


def main() -> None:
    exit_with_parent()
    settings, lease = Settings(), AssistantLease(int(sys.argv[1]), sys.argv[2])
    configure_logging(settings, job_id=lease.job_id)
    try:
        with (
            suppress(LeaseLostError),
            open_context(settings, LeasedDatabase(settings, lease)) as context,
        ):
            assist_job(context, lease)
    except Exception as error:
        log.warning("This worker stops assisting the job: %s", getattr(error, "orig", error))
        sys.exit(os.EX_TEMPFAIL if isinstance(error, OUTAGE_ERRORS) else 1)


if __name__ == "__main__":
    main()
