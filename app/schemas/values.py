"""User-supplied values: labels, times, boxes, metadata and selectors."""

import json
import re
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    model_validator,
)

from app.errors import TooLargeError
from reid_client.addresses import DEFAULT_GALLERY as DEFAULT_GALLERY
from reid_client.addresses import is_loopback as is_loopback
from reid_client.responses import Page as Page

MAX_TEXT_LENGTH = 500


def _reject_boolean(value: object) -> object:
    """Reject a boolean `value`, since Pydantic would parse `true` as the id 1."""
    if isinstance(value, bool):
        raise ValueError("an id is an integer, not a boolean")
    return value


def _convert_integer(value: object) -> object:
    """Convert an integer `value` to text, since trackers and databases use numeric labels."""
    return str(value) if type(value) is int else value


def _reject_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("text cannot contain a NUL character")
    return text


def _parse_utc(value: object) -> datetime:
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).upper())
        if time.tzinfo:
            return time.astimezone(UTC)
    except ValueError, OverflowError:
        pass
    raise ValueError(
        "specify an RFC 3339 time with its offset, such as 2030-05-17T09:30:00Z "
        "(in a URL, write + as %2B)"
    )


def _to_json_bytes(metadata: dict[str, JsonValue]) -> bytes:
    return json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def _validate_serialisable(metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    _to_json_bytes(metadata)
    return metadata


StrictText = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_TEXT_LENGTH), AfterValidator(_reject_nul)
]
Text = Annotated[StrictText, BeforeValidator(_convert_integer)]
Time = Annotated[datetime, BeforeValidator(_parse_utc)]
Id = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_reject_boolean)]
Metadata = Annotated[dict[str, JsonValue], AfterValidator(_validate_serialisable)]


def check_metadata_size(metadata: Metadata | None, limit: int) -> None:
    if metadata and len(_to_json_bytes(metadata)) > limit:
        raise TooLargeError(f"metadata is over the limit of {limit} bytes")


def check_image_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(f"the file is over the limit of {limit} bytes")


class Box(NamedTuple):
    """Pixels of the upright image."""

    x: int
    y: int
    width: int
    height: int


def parse_box(value: Any) -> Any:
    """Parse `x,y,width,height`, with optional brackets. Round fractional pixels."""
    if not isinstance(value, str):
        return value
    try:
        numbers = [float(part) for part in re.split(r"\s*,\s*|\s+", value.strip("[]() \t\r\n"))]
        box = Box(*map(round, numbers))
    except ValueError, TypeError, OverflowError:
        raise ValueError("specify four numbers: x,y,width,height") from None
    if min(box.width, box.height) < 2:
        raise ValueError("width and height are in pixels, and at least 2")
    return box


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class InGallery(Value):
    gallery: Text = Field(default=DEFAULT_GALLERY, description="The gallery's name.")


class Labels(Value):
    """The user-supplied, editable labels of an image."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"identity": "visitor-17"}]})

    identity: Text | None = Field(default=None, description="The person's identity.")
    camera: Text | None = Field(default=None, description="The camera that took it.")
    track: Text | None = Field(
        default=None, description="A tracker's track id, unique within its camera."
    )
    captured_at: Time | None = Field(default=None, description="RFC 3339, with an offset.")
    metadata: Metadata | None = Field(default=None, description="A JSON object of your own.")


class Selector(Value):
    """Selects images. Fields combine with AND, and multiple values of one field with OR."""

    identity: list[Text] = Field(default=[], description="Only these identities.")
    camera: list[Text] = Field(default=[], description="Only these cameras.")
    exclude_camera: list[Text] = Field(default=[], description="None of these cameras.")
    track: list[Text] = Field(default=[], description="Only these tracks.")
    since: Time | None = Field(default=None, description="Captured at or after this time.")
    until: Time | None = Field(default=None, description="Captured at or before this time.")

    @model_validator(mode="after")
    def _validate_time_range(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is later than until")
        return self
