"""Reads and locks a gallery's row."""

import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from app.audit.entry import NO_GALLERY, record_gallery
from app.auth.authorization import ForbiddenError, get_principal
from app.database.tables import galleries
from app.errors import NotFoundError
from app.schemas.values import DEFAULT_GALLERY

_BY_NAME = sa.select(galleries).where(galleries.c.name == sa.bindparam("name"))
_LOCK = galleries.update().values(revision=galleries.c.revision + 1).returning(galleries)
_LOCK_BY_NAME = _LOCK.where(galleries.c.name == sa.bindparam("key"))
_LOCK_BY_ID = _LOCK.where(galleries.c.id == sa.bindparam("key"))


@dataclass(frozen=True)
class Gallery:
    id: int
    name: str
    model: str
    previous_model: str | None
    next_model: str | None
    switches: int
    camera_renames: list[list[str]]
    revision: int
    created_at: datetime
    retention_days: float | None = None
    probe_retention_days: float | None = None
    removal_revision: int = 0
    next_switches: int | None = None
    loading_beats: int = 0
    # Expiry is evaluated at this time, when the retention above was read.
    read_at: datetime = field(default_factory=lambda: datetime.now(UTC), compare=False)

    @property
    def has_retention(self) -> bool:
        return bool(self.retention_days or self.probe_retention_days)

    @property
    def models_in_use(self) -> set[str]:
        """The models for which a new image needs a vector."""
        return {self.model, self.next_model or self.model}

    @property
    def next_state(self) -> Gallery | None:
        """The state after the pending activation, if that has been announced."""
        if self.next_model is None or self.next_switches is None:
            return None
        return replace(self, model=self.next_model, switches=self.next_switches, next_model=None)

    @property
    def indexed_states(self) -> list[Gallery]:
        """The current and the announced state, each of which may have an index."""
        return [*filter(None, (self, self.next_state))]

    def accepts_vectors_for(self, earlier_state: Gallery) -> bool:
        """Return whether vectors computed for `earlier_state` are valid and sufficient."""
        same_cameras = self.camera_renames == earlier_state.camera_renames
        return same_cameras and self.models_in_use <= earlier_state.models_in_use

    def get_camera_name_at(self, camera: str, time: datetime) -> str:
        for old_name, new_name, renamed_at in reversed(self.camera_renames):
            if camera == new_name and datetime.fromisoformat(renamed_at) > time:
                camera = old_name
        return camera


def generate_switch_token() -> int:
    """Return a random `switches` value, distinct from that of any index or snapshot."""
    return 2**20 + secrets.randbelow(2**30)


def _authorize_gallery(row: sa.RowMapping | None, name: str) -> Gallery:
    if row:
        record_gallery(row["id"], row["name"])
    # The error is the same for a missing gallery, so that it reveals no other gallery's name.
    if not get_principal().can_access(row["id"] if row else None):
        if row is None:  # The audit entries that the key can read must not reveal it either.
            record_gallery(*NO_GALLERY)
        raise ForbiddenError(
            f"this key is not for a gallery named {name!r}; "
            "set `gallery` to one of those that GET /galleries lists"
        )
    if row is None and name == DEFAULT_GALLERY:
        raise NotFoundError(
            "no service has run on this database; start `reid serve`, "
            "or run this command with the service's REID_DATA_DIR and REID_DATABASE_URL"
        )
    if row is None:
        raise NotFoundError(f"there is no gallery named {name!r}; POST /galleries creates one")
    return Gallery(**row)


def find_gallery(connection: sa.Connection, name: str) -> Gallery:
    return _authorize_gallery(connection.execute(_BY_NAME, {"name": name}).mappings().first(), name)


def read_gallery_by_id(
    connection: sa.Connection, gallery_id: int, description: str = "the gallery"
) -> Gallery:
    row = connection.execute(sa.select(galleries).where(galleries.c.id == gallery_id)).first()
    if row is None:
        raise NotFoundError(f"{description} has been erased")
    return Gallery(*row)


def lock_gallery(connection: sa.Connection, gallery: Gallery | str) -> Gallery:
    """Lock the row and increment `revision`, with which the caller must stamp its changes."""
    if isinstance(gallery, str):
        name, rows = gallery, connection.execute(_LOCK_BY_NAME, {"key": gallery})
    else:
        name, rows = gallery.name, connection.execute(_LOCK_BY_ID, {"key": gallery.id})
    return _authorize_gallery(rows.mappings().first(), name)


def update_gallery(connection: sa.Connection, gallery: Gallery, **values: object) -> None:
    connection.execute(galleries.update().where(galleries.c.id == gallery.id).values(**values))
