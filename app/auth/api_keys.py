"""Creates, lists, revokes and authenticates API keys."""

import hashlib
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.auth.authorization import KeyRole, Principal
from app.database.connection import Database
from app.database.galleries import find_gallery
from app.database.tables import api_keys, galleries
from app.errors import ConflictError, NotFoundError
from app.schemas.values import Text, Value

FIRST_KEY_NAME = "first"

_IS_ACTIVE = api_keys.c.revoked_at.is_(None)
_SELECT_ANY_KEY = sa.select(api_keys.c.id).limit(1)
SELECT_ACTIVE_PRINCIPALS = sa.select(*api_keys.c["role", "gallery_ids", "name"]).where(_IS_ACTIVE)
_SELECT_PRINCIPAL = SELECT_ACTIVE_PRINCIPALS.where(api_keys.c.sha256 == sa.bindparam("sha256"))


class KeyRequest(Value):
    """The parameters of a new key. If `galleries` is empty, it can access all galleries."""

    name: Text
    role: KeyRole
    galleries: list[Text] = Field(default=[])


class Key(BaseModel):
    """An API key. `galleries` is None if unrestricted, and empty if all of them were erased."""

    name: str
    role: KeyRole
    galleries: list[str] | None
    created_at: datetime
    revoked_at: datetime | None = None


class NewKey(Key):
    key: str


def hash_secret(secret: str) -> bytes:
    """Return the SHA-256 of `secret`. With 256 random bits, it needs no salt or slow hash."""
    return hashlib.sha256(secret.encode()).digest()


def _insert_key(connection: sa.Connection, request: KeyRequest) -> NewKey:
    ids = {name: find_gallery(connection, name).id for name in request.galleries}
    new_key = NewKey(
        name=request.name,
        role=request.role,
        galleries=list(ids) or None,
        created_at=datetime.now(UTC),
        key=f"reid_{secrets.token_hex(32)}",
    )
    row = new_key.model_dump(include={"name", "role", "created_at"})
    row |= {"sha256": hash_secret(new_key.key), "gallery_ids": list(ids.values()) or None}
    connection.execute(api_keys.insert(), row)
    return new_key


def has_any_key(connection: sa.Connection) -> bool:
    """Return whether any key exists, including revoked keys."""
    return connection.scalar(_SELECT_ANY_KEY) is not None


def fetch_principal(
    connection: sa.Connection, query: sa.Executable, parameters: Mapping[str, object]
) -> Principal | None:
    """Return the principal that `query`, derived from `SELECT_ACTIVE_PRINCIPALS`, selects."""
    row = connection.execute(query, parameters).first()
    if row is None:
        return None
    gallery_ids = None if row.gallery_ids is None else frozenset(row.gallery_ids)
    return Principal(row.role, gallery_ids, row.name)


def authenticate_key(connection: sa.Connection, key: str) -> Principal | None:
    return fetch_principal(connection, _SELECT_PRINCIPAL, {"sha256": hash_secret(key)})


def get_key_name(connection: sa.Connection, key: str) -> str | None:
    """Return the name of `key`, even if it is revoked, or None if it is unknown."""
    query = sa.select(api_keys.c.name).where(api_keys.c.sha256 == hash_secret(key))
    name: str | None = connection.scalar(query)
    return name


def create_key(database: Database, request: KeyRequest) -> NewKey:
    try:
        with database.write() as connection:
            return _insert_key(connection, request)
    except sa.exc.IntegrityError:
        raise ConflictError(
            f"a key is named {request.name!r} already; `reid keys revoke` frees the name"
        ) from None


def create_first_key(database: Database) -> NewKey | None:
    """Create an admin key, or return None if any key exists. Only one replica can succeed."""
    with suppress(sa.exc.IntegrityError), database.write() as connection:
        if not has_any_key(connection):
            return _insert_key(connection, KeyRequest(name=FIRST_KEY_NAME, role="admin"))
    return None


def list_keys(database: Database) -> list[Key]:
    with database.read() as connection:
        rows = connection.execute(sa.select(api_keys).order_by(api_keys.c.id)).mappings().all()
        names = dict(connection.execute(sa.select(galleries.c.id, galleries.c.name)).all())

    def get_gallery_names(ids: list[int] | None) -> list[str] | None:
        return (
            None
            if ids is None
            else [names[gallery_id] for gallery_id in ids if gallery_id in names]
        )

    return [Key(**row, galleries=get_gallery_names(row["gallery_ids"])) for row in rows]


def revoke_key(database: Database, *, name: str) -> None:
    update = api_keys.update().where(api_keys.c.name == name, _IS_ACTIVE)
    with database.write() as connection:
        if not connection.execute(update.values(revoked_at=datetime.now(UTC))).rowcount:
            raise NotFoundError(f"no key in use is named {name!r}; `reid keys list` shows them")
