"""The audit entry of the current request or command, and the functions that add to it.

Galleries and erasures are recorded where they are looked up and executed. Services record the
other images, identities and details that they access. Outside a request or a command, recording
is a no-op.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, Protocol

Action = Literal["search", "view", "export", "change", "erase", "service"]
Outcome = Literal["ok", "refused", "failed", "unfinished"]
DetailValue = bool | int | float | str | None

LOCAL = "local"
MAX_IDS = 10_000
# The id and the name under which a gallery that does not exist is recorded.
NO_GALLERY = 0, ""


@dataclass(slots=True)
class Entry:
    """The audit record of one request or command.

    Attributes:
    call: a route's template or a command, without its arguments.
    galleries: names by id. The entry is stored once for each.
    requested_gallery: the fallback for `galleries` if the call looked up no gallery.
    asked: images and probes whose identities are looked up when the entry is stored.
    identities: names, which are stored only as `digests`.
    erased_ids: the first `MAX_IDS` erased ids. If the erasure ran, they replace `images`.
    begun: whether unfinished rows of this call may be in the log.
    """

    action: Action
    call: str
    key: str | None = None
    address: str | None = None
    request_id: str | None = None
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    outcome: Outcome = "unfinished"
    status: int | None = None
    galleries: dict[int, str] = field(default_factory=dict)
    requested_gallery: str | None = None
    images: list[int] = field(default_factory=list)
    probes: list[int] = field(default_factory=list)
    jobs: list[int] = field(default_factory=list)
    asked: list[int] = field(default_factory=list)
    identities: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    details: dict[str, DetailValue] = field(default_factory=dict)
    erased: int = 0
    erased_ids: list[int] = field(default_factory=list)
    begun: bool = False

    @property
    def is_mutation(self) -> bool:
        return self.action in ("change", "erase")

    @property
    def is_executed_erasure(self) -> bool:
        return self.action == "erase" and (self.erased > 0 or self.outcome == "ok")

    def copy(self) -> Entry:
        """Return a copy that shares no list or dict, with duplicate subjects removed."""
        list_names = "images", "probes", "jobs", "asked", "identities", "digests", "erased_ids"
        lists: dict[str, Any] = {name: [*dict.fromkeys(getattr(self, name))] for name in list_names}
        return replace(self, galleries=dict(self.galleries), details=dict(self.details), **lists)

    def copy_without_subjects(self) -> Entry:
        caller = self.key, self.address, self.request_id
        return Entry(self.action, self.call, *caller, self.at, self.outcome, self.status)


_ENTRY: ContextVar[Entry | None] = ContextVar("audit_entry", default=None)


def get_current_entry() -> Entry | None:
    return _ENTRY.get()


@contextmanager
def use_audit_entry(entry: Entry) -> Iterator[None]:
    token = _ENTRY.set(entry)
    try:
        yield
    finally:
        _ENTRY.reset(token)


def record_key(name: str | None) -> None:
    if entry := _ENTRY.get():
        entry.key = name


def record_gallery(gallery_id: int, name: str) -> None:
    if entry := _ENTRY.get():
        entry.galleries[gallery_id] = name


def record_job(job_id: int) -> None:
    if entry := _ENTRY.get():
        entry.jobs.append(job_id)


class LabelledImage(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def identity(self) -> str | None: ...


def record_image_ids(image_ids: Iterable[int], role: str = "gallery") -> None:
    """Record images by id. Their identities are looked up when the entry is stored."""
    if entry := _ENTRY.get():
        image_ids = list(image_ids)
        (entry.probes if role == "probe" else entry.images).extend(image_ids)
        entry.asked += image_ids


def record_labelled_ids(
    image_ids: Iterable[int], identities: Iterable[str | None], role: str = "gallery"
) -> None:
    """Record images whose `identities` the caller has already read."""
    if entry := _ENTRY.get():
        (entry.probes if role == "probe" else entry.images).extend(image_ids)
        record_identities(set(identities))


def record_images(images: Iterable[LabelledImage], role: str = "gallery") -> None:
    images = list(images)
    record_labelled_ids((image.id for image in images), (image.identity for image in images), role)


def record_identities(names: Iterable[str | None]) -> None:
    """Record identity names, skipping None. Only their digests are stored."""
    if entry := _ENTRY.get():
        entry.identities += [name for name in names if name is not None]


def record_details(**details: DetailValue) -> None:
    """Record counts and settings. They outlive erasure, so never pass text that names a person."""
    if entry := _ENTRY.get():
        entry.details |= details


def record_dry_run() -> None:
    """Log the current call as a view, since it changes nothing."""
    if entry := _ENTRY.get():
        entry.action = "view"
        entry.details["dry_run"] = True


def record_created_gallery(gallery_id: int, name: str) -> None:
    """Record the entry under the new gallery only, and not under those read to create it."""
    if entry := _ENTRY.get():
        entry.galleries = {gallery_id: name}
