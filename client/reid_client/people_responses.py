"""Response models of tracks, people and their events."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field


class Track(BaseModel):
    """The frames of one person's passage through one camera. Times are null if it has none."""

    id: int
    camera: str | None
    track: str | None = Field(description="The tracker's name for it, which may be reused.")
    first_seen: datetime | None
    last_seen: datetime | None
    image_count: int
    cover: int | None = Field(description="The id of its best image: the largest crop.")
    identity: str | None = Field(description="Its frames' label. Null if none, or more than one.")
    person_id: int | None = Field(description="Null until it is linked.")
    pinned: bool = Field(description="Whether a user's correction keeps it in its person.")


class Person(BaseModel):
    """The service's grouping of tracks. Times are null if its tracks have none."""

    id: int
    identity: str | None = Field(description="The identity of its labelled tracks.")
    cameras: list[str] = Field(description="In the order in which they first saw the person.")
    first_seen: datetime | None
    last_seen: datetime | None
    dwell_seconds: float = Field(description="The time in view. Overlapping cameras count once.")
    track_count: int
    image_count: int
    cover: int | None = Field(description="The id of the best image of its longest track.")


class PersonEvent(BaseModel):
    id: int = Field(description="Pass as `Last-Event-ID` to resume after this event.")
    type: Literal["appeared", "seen", "merged"] = Field(
        description="A new person's first track, a further track, or the end of `merged_id`."
    )
    person_id: int
    merged_id: int | None = Field(description="The person that was merged into `person_id`.")
    identity: str | None = Field(description="The person's identity when the event is sent.")
    track_id: int
    camera: str | None
    track: str | None
    first_seen: datetime | None = Field(description="The start of the track.")
    created_at: datetime
