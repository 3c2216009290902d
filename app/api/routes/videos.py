"""The /videos and /detect routes."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from app.api.dependencies import ContextDep, GalleryQuery
from app.api.parsing.upload_form import UploadForm, UploadFormParser, partition_outcomes
from app.api.parsing.video_form import VideoForm, build_video_openapi, parse_video_form
from app.api.route_policy import RoutePolicy
from app.api.routes.jobs import accept_job
from app.registry.detectors import get_detector
from app.services.ingest.detection import detect_uploads
from app.services.jobs.jobs import Job
from app.services.jobs.videos import submit_video
from reid_client.video_responses import DetectedFrames

router = APIRouter(tags=["video"])
_frame_parser = UploadFormParser()


@router.post("/videos", name="upload", status_code=202, openapi_extra=build_video_openapi())
@RoutePolicy(role="write", audit="change", pool="uploads", body_limit="video", stores_images=True)
def upload_video(
    context: ContextDep,
    query: GalleryQuery,
    form: Annotated[VideoForm, Depends(parse_video_form, scope="function")],
    response: Response,
) -> Job:
    """Queue a job that tracks a video's people, and stores a few crops of each track.

    The video is deleted when the job ends. Uploading it again stores no crop twice.
    """
    job = submit_video(
        context, gallery=form.gallery, path=form.path, filename=form.filename, options=form.options
    )
    return accept_job(job, response)


@router.post(
    "/detect",
    name="detect",
    openapi_extra=_frame_parser.build_openapi(),
    responses={207: {"model": DetectedFrames, "description": "Some files were rejected."}},
)
@RoutePolicy(role="read", audit="search", pool="uploads", body_limit="files")
def detect_people(
    context: ContextDep,
    query: GalleryQuery,
    form: Annotated[UploadForm, Depends(_frame_parser)],
    response: Response,
) -> DetectedFrames:
    """Return the boxes of the people in each frame, storing nothing."""
    context.get_gallery(form.gallery)
    outcomes = detect_uploads(context, form.uploads)
    items, errors = partition_outcomes([*outcomes, *form.errors], response)
    return DetectedFrames(detector=get_detector(context.settings).name, items=items, errors=errors)
