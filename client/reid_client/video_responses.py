"""The responses of `POST /detect`, and the result of a video job."""

from pydantic import BaseModel, Field

from reid_client.responses import FileError


class DetectedPerson(BaseModel):
    box: tuple[int, int, int, int] = Field(
        description="x, y, width and height in pixels of the upright image."
    )
    score: float = Field(description="The detector's confidence, from 0 to 1.")


class DetectedFrame(BaseModel):
    index: int = Field(description="The file's zero-based index in the request.")
    filename: str
    width: int
    height: int
    people: list[DetectedPerson] = Field(description="By descending score.")


class DetectedFrames(BaseModel):
    detector: str
    items: list[DetectedFrame]
    errors: list[FileError]


class VideoResult(BaseModel):
    video: str
    camera: str
    detector: str
    track_count: int = 0
    image_count: int = 0
    duplicate_count: int = Field(default=0, description="Images that were already stored.")
    duration_seconds: float = Field(default=0, description="How much of the video was read.")
    truncated: bool = Field(default=False, description="Whether the recording was cut short.")
    warnings: list[str] = []
    link_job: int | None = Field(default=None, description="The job that links it to people.")
