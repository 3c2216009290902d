"""An uploaded file with its fields, and the error for a request whose files all fail."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from app.errors import RequestError
from app.images.crop import Crop, read_crop
from app.schemas.values import Box, Labels, Text, Time, parse_box
from app.settings import Settings
from reid_client.responses import FileError


class UploadFields(Labels):
    box: Annotated[Box | None, BeforeValidator(parse_box)] = Field(
        default=None, description="x,y,width,height in pixels of the upright image."
    )
    external_id: Text | None = Field(
        default=None, description="Your own key for the image. A different image under it is a 409."
    )
    track_start: Time | None = Field(
        default=None, description="When its track began, if before the track's stored frames."
    )
    track_end: Time | None = Field(
        default=None, description="When its track ended, if after the track's stored frames."
    )

    @model_validator(mode="after")
    def _validate_track_extent(self) -> Self:
        if self.track_start or self.track_end:
            time = self.captured_at
            if not (time and (self.track_start or time) <= time <= (self.track_end or time)):
                raise ValueError("captured_at must be set, and between track_start and track_end")
        return self


class FilesRejectedError(RequestError):
    """The request had no effect, because of the per-file `errors`."""

    def __init__(self, errors: list[FileError]) -> None:
        noun = " files" if errors[0].filename else ""  # Vectors and queries have no names.
        suffix = f" (and {len(errors) - 1} more{noun})" if len(errors) > 1 else ""
        super().__init__(errors[0].detail + suffix)
        statuses = {error.status for error in errors}
        self.status = statuses.pop() if len(statuses) == 1 else 422
        self.errors = errors


@dataclass(frozen=True)
class Upload:
    index: int
    filename: str
    size: int
    read: Callable[[], bytes]
    fields: UploadFields

    def decode_crop(self, settings: Settings) -> Crop:
        return read_crop(self.read(), box=self.fields.box, max_pixels=settings.max_image_pixels)

    def create_file_error(self, error: RequestError) -> FileError:
        return FileError.from_error(self.index, self.filename, error)
