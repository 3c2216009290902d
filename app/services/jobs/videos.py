"""Checks an uploaded video, and submits the job that tracks its people."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath

import sqlalchemy as sa

from app.database.tables import jobs
from app.errors import InvalidError
from app.queue.job_requests import VideoOptions, VideoRequest
from app.registry.detectors import can_run_on_gpu
from app.registry.storage import compute_sha256
from app.schemas.values import MAX_TEXT_LENGTH
from app.services.context import Context
from app.services.erasure.video_uploads import VideoUploads
from app.services.jobs.jobs import Job, submit_job
from app.video.files import VideoFile


def _estimate_start_time(
    context: Context, gallery_id: int, sha256: str, duration_seconds: float
) -> datetime:
    """Return the upload time minus the duration, or the estimate of the file's first upload.

    A duplicate upload adds to the same tracks, so it must use the same start time.
    """
    query = sa.select(jobs.c.settings["start_time"].as_string()).where(
        jobs.c.gallery_id == gallery_id,
        jobs.c.kind == "video",
        jobs.c.settings["sha256"].as_string() == sha256,
        jobs.c.settings["captured_at"].as_string().is_(None),
    )
    with context.database.read() as connection:
        if estimate := connection.scalar(query.order_by(jobs.c.id).limit(1)):
            return datetime.fromisoformat(estimate)
    return datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=duration_seconds)


def submit_video(
    context: Context, *, gallery: str, path: Path, filename: str, options: VideoOptions
) -> Job:
    """Queue a job for the video at `path`, which may be moved. Its first frame must decode."""
    settings, target_gallery = context.settings, context.get_gallery(gallery)
    context.registry.get_model(target_gallery.model).check_runnable()
    with closing(VideoFile(path, settings)) as video:
        next(video.read_frames(options.frame_rate))
    start_time = options.captured_at or video.created_at
    if start_time and start_time.year == datetime.max.year:  # noqa: DTZ901
        raise InvalidError(f"captured_at: the year must be before {start_time.year}")
    name = filename[-MAX_TEXT_LENGTH:] or "video"
    sha256 = compute_sha256(path)
    uploads = VideoUploads(context.database, settings, context.registry.store.storage)
    request = VideoRequest(
        video=name,
        camera=options.camera or PurePosixPath(name).stem or name,
        captured_at=start_time,
        start_time=start_time
        or _estimate_start_time(context, target_gallery.id, sha256, video.duration or 0),
        frame_rate=options.frame_rate,
        queue="cpu" if options.queue == "auto" and not can_run_on_gpu(settings) else options.queue,
        sha256=sha256,
        removal_revision=target_gallery.removal_revision,
        upload=uploads.store_file(path, target_gallery.id),
    )
    return submit_job(context, "video", target_gallery, request)
