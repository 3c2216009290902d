"""Response models shared by the service and its client."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, Literal, Protocol, Self, TypeVar

from pydantic import BaseModel, Field

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass as `cursor` for the next page; null on the last.")

    @classmethod
    def from_items(cls, items: list[Item], limit: int, cursor: Callable[[Item], object]) -> Self:
        """Build a page from up to `limit` + 1 `items`. An extra item implies a next page."""
        has_more = len(items) > limit
        return cls(items=items[:limit], next=str(cursor(items[limit - 1])) if has_more else None)


class _ErrorWithStatus(Protocol):
    status: int


class ImageRecord(BaseModel):
    """A stored gallery image or probe."""

    id: int
    filename: str
    identity: str | None
    camera: str | None
    track: str | None
    track_id: int | None = Field(default=None, description="The id of its track.")
    person_id: int | None = Field(default=None, description="Null until its track is linked.")
    captured_at: datetime | None
    received_at: datetime
    external_id: str | None
    box: list[int] | None = Field(description="The stored region of the upload.")
    width: int
    height: int
    metadata: dict[str, Any] | None


class Stored(ImageRecord):
    index: int = Field(description="The file's zero-based index in the request.")
    created: bool = Field(description="False if the upload duplicates a stored image.")


class FileError(BaseModel):
    """The error for one rejected file of a request."""

    index: int = Field(description="The file's zero-based index in the request.")
    filename: str
    status: int
    detail: str

    @classmethod
    def from_error(cls, index: int, filename: str, error: _ErrorWithStatus) -> Self:
        detail = f"{filename or f'file {index + 1}'}: {error}"
        return cls(index=index, filename=filename, status=error.status, detail=detail)


class Uploaded(BaseModel):
    items: list[Stored]
    errors: list[FileError]


class Match(BaseModel):
    rank: int
    id: int
    identity: str | None
    camera: str | None
    track: str | None
    captured_at: datetime | None
    external_id: str | None
    score: float = Field(
        description="Higher is closer: the site score or the cosine, plus any re-ranking bonus."
    )
    accepted: bool | None = Field(description="Whether it is a match. Null if uncalibrated.")
    cosine: float | None = Field(
        default=None, description="The cosine of the two vectors. A search always returns it."
    )
    track_id: int | None = Field(default=None, description="The id of its track.")
    person_id: int | None = Field(default=None, description="Null until its track is linked.")


Decision = Literal["match", "unknown", "uncalibrated"]
Basis = Literal["labels", "estimate"]


class Decided(BaseModel):
    decision: Decision
    false_match_rate: float = Field(description="The target false match rate for impostors.")
    basis: Basis | None = Field(
        default=None, description="`estimate` where labels were too few to calibrate on."
    )
    threshold: float | None = Field(
        default=None, description="The minimum score of a match, before any re-ranking bonus."
    )
    probability: float | None = Field(
        default=None,
        description="Probability that the top match is correct, at a 0.5 prior. Requires labels.",
    )
    reason: str | None = Field(default=None, description="Why it is `uncalibrated`.")


class Verification(Decided):
    model: str
    score: float = Field(description="The site score, or else the cosine.")
    cosine: float = Field(description="The cosine of the two vectors.")
    warnings: list[str]


class MatchResult(Decided):
    identity: str | None = Field(description="The identity of the first accepted match's track.")
    model: str
    searched: int = Field(description="The number of images that match the filters.")
    warnings: list[str]
    matches: list[Match]


class Identity(BaseModel):
    name: str
    images: int
    probes: int
    cameras: int
    first_captured_at: datetime | None
    last_captured_at: datetime | None
    cover: int | None = Field(description="The id of its first gallery image.")


class Visit(BaseModel):
    """A sequence of one person's images in one camera. Times are null if the images have none."""

    camera: str | None
    start: datetime | None
    end: datetime | None
    images: int
    cover: int = Field(description="The id of its middle image.")


class Pair(BaseModel):
    first: ImageRecord
    second: ImageRecord
    score: float | None = Field(description="The cosine. Null in a comparison, which is blind.")


Reply = Literal["same", "different", "unsure"]


class PairAnswer(BaseModel):
    id: int
    first: int
    second: int
    answer: Reply
    held_out: bool = Field(description="Whether it is used for validation, not training.")
    answered_at: datetime


class Suggestion(BaseModel):
    id: int
    images: list[int] = Field(description="The ids of the images that are still unlabelled.")
    cameras: int
    score: float = Field(description="The mean cosine between the images.")
    resembles: str | None = Field(description="The identity of labelled images in the group.")


class StoredVector(BaseModel):
    index: int = Field(description="The vector's zero-based index in the request.")
    id: int
    created: bool = Field(description="False if it duplicates a stored vector.")


class StoredVectors(BaseModel):
    items: list[StoredVector]
    errors: list[FileError]


class Answered(MatchResult):
    index: int = Field(description="The query's zero-based index in the request.")


class BatchResult(BaseModel):
    """Each query is among the `items` or among the `errors`."""

    items: list[Answered]
    errors: list[FileError]


class Erased(BaseModel):
    count: int = Field(description="The number erased, or that a dry run would erase.")
    images: int = Field(description="The number of gallery images in `count`.")
    probes: int
    held: int = Field(description="The number selected but not erased because of a hold.")
    dry_run: bool
    cleanup_pending: bool = Field(description="Whether residual data still awaits cleanup.")
