"""Tracks the people in an uploaded video, and stores a few crops of each track."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import ClassVar

import sqlalchemy as sa

from app.database.checkpoints import JobCheckpoint
from app.database.galleries import lock_gallery
from app.database.images import is_stored_in
from app.database.tables import images, jobs, tracks
from app.database.tracks import update_images
from app.errors import RequestError
from app.queue.job_requests import JobRequest, VideoRequest
from app.registry.detectors import FALLBACK_DETECTOR, FALLBACK_WARNING, get_detector
from app.registry.storage import StorageError
from app.services.erasure.video_uploads import VideoUploads
from app.services.ingest.image_ingest import ingest_uploads
from app.services.ingest.uploads import Upload, UploadFields
from app.services.jobs.jobs import insert_job
from app.video.crops import CropLabeller
from app.video.files import VideoFile
from app.video.frames import VideoFrame
from models.detection.base import Detector
from models.detection.transformer import TransformerDetector
from models.errors import ModelError
from models.tracking.pipeline import track_people
from models.tracking.tracker import Tracker, TrackerState, TrackUpdate
from reid_client.responses import FileError
from reid_client.video_responses import VideoResult
from worker.attempt import Attempt
from worker.gpu import find_gpu
lazy from models.detection.transformer_export import load_on_device

_CONFLICT_STATUS = 409


class VideoCheckpoint(JobCheckpoint):
    """The state after a segment's crops are stored. Repeating a segment yields the same crops."""

    checkpoint_name: ClassVar[str] = "Video"

    result: VideoResult
    tracker: TrackerState = TrackerState()
    start_seconds: float = 0
    keyframe_seconds: float = 0
    is_complete: bool = False


def _open_detector(attempt: Attempt) -> Detector:
    attempt.start_stage("loading the detector", 0, 0)
    settings = attempt.context.settings
    detector = get_detector(settings)
    if isinstance(detector, TransformerDetector) and (gpu := find_gpu(attempt)):
        try:
            detector = load_on_device(detector.spec, gpu.device)
        except (ModelError, RuntimeError) as error:
            attempt.log(f"Detecting on the CPU, because the GPU failed: {error}")
        else:
            attempt.log("Detecting on the GPU")
    elif not settings.detector and detector.name == FALLBACK_DETECTOR:
        attempt.log(FALLBACK_WARNING)
    return detector


def _create_labeller(request: VideoRequest, detector_name: str) -> CropLabeller:
    inputs = request.model_dump_json(include={"sha256", "camera", "captured_at", "frame_rate"})
    recording_id = hashlib.sha256(f"{inputs}{detector_name}".encode()).hexdigest()[:12]
    return CropLabeller(recording_id, request.camera, request.start_time, request.video)


def _extend_tracks(attempt: Attempt, labeller: CropLabeller, updates: list[TrackUpdate]) -> None:
    """Record the new end of each track that gained no crop, on its latest image."""
    gallery = attempt.read_gallery()
    with attempt.context.database.write() as connection:
        locked_gallery = lock_gallery(connection, gallery)
        for update in updates:
            latest_id = sa.select(sa.func.max(images.c.id)).where(
                is_stored_in(locked_gallery, "gallery"),
                images.c.camera == labeller.camera,
                images.c.track == labeller.get_track_name(update),
            )
            end_time = labeller.get_time(update.end_seconds)
            is_latest = images.c.id == connection.scalar(latest_id)
            condition = is_latest & (images.c.track_end < end_time)
            update_images(connection, locked_gallery, condition, track_end=end_time)


def _queue_linking(attempt: Attempt, result: VideoResult) -> int | None:
    """Return the id of a queued link job, or None if none is needed or a queued video queues it."""
    gallery = attempt.read_gallery()
    query = sa.select(jobs.c.kind, jobs.c.id).filter_by(gallery_id=gallery.id, status="queued")
    has_unlinked_tracks = sa.exists().where(
        tracks.c.gallery_id == gallery.id, tracks.c.image_count > 0, tracks.c.person_id.is_(None)
    )
    with attempt.context.database.write() as connection:
        # A video with no tracks still links those of the videos that were queued before it.
        if not result.track_count and not connection.scalar(sa.select(has_unlinked_tracks)):
            return None
        queued_ids = dict(connection.execute(query).all())
        if "link" in queued_ids or "video" in queued_ids:
            return queued_ids.get("link")
        return insert_job(connection, "link", gallery, JobRequest())


def _store_updates(
    attempt: Attempt, labeller: CropLabeller, updates: list[TrackUpdate], result: VideoResult
) -> None:
    uploads = [
        Upload(index, file.name, len(file.data), file.data.__bytes__, UploadFields(**file.fields))
        for index, file in enumerate(labeller.build_files(updates))
    ]
    gallery = attempt.read_gallery().name
    for outcome in ingest_uploads(
        attempt.context, gallery=gallery, role="gallery", uploads=uploads
    ):
        # On another processor, an earlier run may have stored a box that differs by a pixel.
        if isinstance(outcome, FileError) and outcome.status != _CONFLICT_STATUS:
            raise RequestError(outcome.detail)
        result.duplicate_count += isinstance(outcome, FileError) or not outcome.created
    if other_updates := [update for update in updates if update.crop_count and not update.crops]:
        _extend_tracks(attempt, labeller, other_updates)
    result.image_count += len(uploads)
    result.track_count += sum(0 < len(update.crops) == update.crop_count for update in updates)


def _list_warnings(request: VideoRequest, video: VideoFile) -> Iterator[str]:
    if video.is_truncated:
        suffix = f", of the {video.duration:.1f} s that it declares" if video.duration else ""
        yield f"the recording is cut short: it stopped at {video.end_seconds:.1f} s{suffix}"
    if video.damaged_packet_count:
        yield f"{video.damaged_packet_count} damaged frames were skipped"
    if not request.captured_at:
        yield (
            "the video has no creation time, so it is taken to end when it was uploaded; "
            "captured_at sets its start"
        )


def _track_video(
    attempt: Attempt, request: VideoRequest, video: VideoFile, checkpoint: VideoCheckpoint | None
) -> VideoCheckpoint:
    detector = _open_detector(attempt)
    checkpoint = checkpoint or VideoCheckpoint(
        result=VideoResult(video=request.video, camera=request.camera, detector=detector.name)
    )
    result, tracker = checkpoint.result, Tracker(checkpoint.tracker)
    labeller = _create_labeller(request, result.detector)
    if checkpoint.start_seconds:
        attempt.log(f"Continuing from {checkpoint.start_seconds:.0f} s")
    report_progress = attempt.start_stage("tracking", 0, 1)

    def read_frames(start_seconds: float, keyframe_seconds: float) -> Iterator[VideoFrame]:
        for frame in video.read_frames(
            request.frame_rate, start_seconds=start_seconds, keyframe_seconds=keyframe_seconds
        ):
            report_progress(video.progress, 1)
            yield frame

    frames = read_frames(checkpoint.start_seconds, checkpoint.keyframe_seconds)
    for segment in track_people(frames, detector, tracker):
        _store_updates(attempt, labeller, segment.updates, result)
        checkpoint.tracker = tracker.reload_state()
        if frame := segment.next_frame:
            checkpoint.start_seconds = frame.seconds
            checkpoint.keyframe_seconds = frame.keyframe_seconds
        else:
            checkpoint.is_complete, result.truncated = True, video.is_truncated
            result.duration_seconds = round(video.end_seconds, 3)
            result.warnings = list(_list_warnings(request, video))
        with attempt.context.database.write() as connection:
            attempt.delete_checkpoint(connection, VideoCheckpoint)
            attempt.save_checkpoint(connection, checkpoint)
    return checkpoint


def run_video_job(attempt: Attempt) -> VideoResult:
    context, request = attempt.context, VideoRequest.model_validate(attempt.settings)
    uploads = VideoUploads(context.database, context.settings, context.registry.store.storage)
    checkpoint = attempt.load_checkpoint(VideoCheckpoint)
    if not (checkpoint and checkpoint.is_complete):
        path = uploads.fetch_file(request, attempt.directory)
        with closing(VideoFile(path, context.settings)) as video:
            checkpoint = _track_video(attempt, request, video, checkpoint)
    for warning in checkpoint.result.warnings:
        attempt.log(f"Warning: {warning}")
    with suppress(StorageError):  # The sweeper retries.
        uploads.delete_file(request.upload)
    checkpoint.result.link_job = _queue_linking(attempt, checkpoint.result)
    return checkpoint.result
