"""Detects the people in uploaded frames, and stores their crops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PIL import Image

from app.database.images import Role
from app.errors import InvalidError, RequestError
from app.images.crop import Crop, crop_to_box
from app.registry.detectors import get_detector
from app.schemas.values import Box
from app.services.context import Context
from app.services.ingest.image_ingest import ingest_uploads
from app.services.ingest.uploads import Upload
from app.settings import Settings
from reid_client.responses import FileError, Stored
from reid_client.video_responses import DetectedFrame, DetectedPerson

_ONE_PERSON_FIELDS = ("identity", "track", "external_id")


@dataclass(frozen=True)
class _CroppedUpload(Upload):
    """One person of a frame, which is decoded only once."""

    crop: Crop

    def decode_crop(self, settings: Settings) -> Crop:
        return self.crop


def _detect_people(context: Context, upload: Upload) -> tuple[Image.Image, list[DetectedPerson]]:
    detector = get_detector(context.settings)
    decode_frame = partial(upload.decode_crop, context.settings)
    [future] = context.embedder.submit_without_embedding([decode_frame], urgent=False)
    frame = future.result().payload.pixels
    detections = detector.detect_people(
        frame.size, lambda size: np.asarray(frame.resize(size, Image.Resampling.BILINEAR))
    )
    corners = detections.boxes.round().astype(int).tolist()
    return frame, [
        DetectedPerson(box=(left, top, right - left, bottom - top), score=round(score, 4))
        for (left, top, right, bottom), score in zip(
            corners, detections.scores.tolist(), strict=True
        )
        if score >= detector.threshold
    ]


def detect_uploads(context: Context, uploads: Sequence[Upload]) -> list[DetectedFrame | FileError]:
    outcomes: list[DetectedFrame | FileError] = []
    for upload in uploads:
        try:
            frame, people = _detect_people(context, upload)
        except RequestError as error:
            outcomes.append(upload.create_file_error(error))
        else:
            outcomes.append(
                DetectedFrame(
                    index=upload.index,
                    filename=upload.filename,
                    width=frame.width,
                    height=frame.height,
                    people=people,
                )
            )
    return outcomes


def _crop_people(context: Context, upload: Upload) -> list[Upload]:
    if upload.fields.box:
        raise InvalidError("specify box or detect=true, not both")
    frame, people = _detect_people(context, upload)
    for name in _ONE_PERSON_FIELDS:
        if getattr(upload.fields, name) and len(people) > 1:
            raise InvalidError(f"{name} is for one person, and {len(people)} were detected")
    crops = [crop_to_box(frame, Box(*person.box)) for person in people]
    return [
        _CroppedUpload(
            **vars(replace(upload, fields=upload.fields.model_copy(update={"box": crop.box}))),
            crop=crop,
        )
        for crop in crops
    ]


def ingest_frames(
    context: Context, *, gallery: str, role: Role, uploads: Sequence[Upload]
) -> list[Stored | FileError]:
    """Store each person in each frame. A frame with no detection has no outcome."""
    context.get_gallery(gallery)
    outcomes: list[Stored | FileError] = []
    for upload in uploads:
        try:
            crops = _crop_people(context, upload)
        except RequestError as error:
            outcomes.append(upload.create_file_error(error))
        else:
            outcomes += ingest_uploads(context, gallery=gallery, role=role, uploads=crops)
    return outcomes
