"""Browser sessions, stored in the database so that every gateway accepts and ends them."""

import secrets
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from app.auth.api_keys import SELECT_ACTIVE_PRINCIPALS, fetch_principal, hash_secret
from app.auth.authorization import Principal
from app.database.connection import Database
from app.database.console import console_sessions
from app.database.tables import api_keys

SESSION_LIFETIME = timedelta(hours=12)

_COLUMN = console_sessions.c
_SELECT_PRINCIPAL = SELECT_ACTIVE_PRINCIPALS.join(console_sessions).where(
    _COLUMN.sha256 == sa.bindparam("sha256"), _COLUMN.expires_at > sa.bindparam("now")
)


def create_session(database: Database, *, key: str) -> str:
    """Return the token of a new session for the valid API key `key`. Delete expired sessions."""
    token, now = secrets.token_hex(32), datetime.now(UTC)
    key_id = sa.select(api_keys.c.id).where(api_keys.c.sha256 == hash_secret(key))
    insert = console_sessions.insert().values(
        sha256=hash_secret(token),
        key_id=key_id.scalar_subquery(),
        expires_at=now + SESSION_LIFETIME,
    )
    with database.write() as connection:
        connection.execute(console_sessions.delete().where(_COLUMN.expires_at <= now))
        connection.execute(insert)
    return token


def authenticate_session(connection: sa.Connection, token: str) -> Principal | None:
    """Return the principal of the session's key, or None if it has ended or the key is revoked."""
    parameters = {"sha256": hash_secret(token), "now": datetime.now(UTC)}
    return fetch_principal(connection, _SELECT_PRINCIPAL, parameters)


def delete_session(database: Database, *, token: str) -> None:
    with database.write() as connection:
        connection.execute(console_sessions.delete().where(_COLUMN.sha256 == hash_secret(token)))
