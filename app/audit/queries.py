"""Filters and pages the audit log."""

from bisect import bisect_right
from datetime import datetime
from itertools import accumulate

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.audit.entry import LOCAL, Action, DetailValue, Outcome
from app.auth.authorization import get_principal
from app.database.audit import audit_entries, digest_identity, read_salt
from app.database.connection import Database
from app.database.galleries import find_gallery
from app.database.tables import galleries
from app.schemas.values import Id, Page, Text, Time, Value
from app.settings import MEGABYTE

_MAX_VALUES = 100
_column = audit_entries.c
# Older databases store no key for retention.
_KEY = sa.case((_column.call == "retention", LOCAL), else_=_column.key)


class AuditFilter(Value):
    """Filters for the audit log. Fields combine with AND, and the values of one field with OR."""

    gallery: Text | None = Field(default=None, description="A gallery, present or erased.")
    key: list[Text] = Field(
        default=[], max_length=_MAX_VALUES, description="A key's name, or local."
    )
    action: list[Action] = Field(
        default=[],
        max_length=_MAX_VALUES,
        description="search, view, export, change, erase or service.",
    )
    outcome: list[Outcome] = Field(
        default=[], max_length=_MAX_VALUES, description="ok, refused, failed or unfinished."
    )
    since: Time | None = Field(default=None, description="At or after this time.")
    until: Time | None = Field(default=None, description="At or before this time.")
    image: list[Id] = Field(
        default=[], max_length=_MAX_VALUES, description="An image's or probe's id."
    )
    job: list[Id] = Field(default=[], max_length=_MAX_VALUES, description="A job's id.")
    identity: list[Text] = Field(
        default=[],
        max_length=_MAX_VALUES,
        description="An identity's exact name, present or erased.",
    )
    request_id: Text | None = Field(default=None, description="A request's X-Request-ID.")


class AuditEntry(BaseModel):
    id: int
    at: datetime = Field(description="When the call began.")
    key: str | None = Field(description="The key's name, or `local`. Null if it is unknown.")
    address: str | None
    request_id: str | None
    action: Action
    call: str = Field(description="The route's template, or the command.")
    outcome: Outcome
    status: int | None
    gallery: str | None = Field(description="The gallery's name at the time of the call.")
    images: list[int]
    probes: list[int]
    jobs: list[int]
    details: dict[str, DetailValue]


def _parse_row(row: sa.RowMapping) -> AuditEntry:
    tokens = row["subjects"].split()
    images, probes, jobs = (
        [int(token[1:]) for token in tokens if token[0] == kind] for kind in "ipj"
    )
    return AuditEntry(**row, images=images, probes=probes, jobs=jobs)


def _build_gallery_condition(connection: sa.Connection, name: str) -> sa.ColumnElement[bool]:
    if get_principal().is_gallery_scoped:
        return _column.gallery_id == find_gallery(connection, name).id
    # Include the entries from before the gallery was renamed.
    current_id = sa.select(galleries.c.id).where(galleries.c.name == name)
    return (_column.gallery == name) | _column.gallery_id.in_(current_id)


def _build_conditions(
    connection: sa.Connection, filters: AuditFilter
) -> list[sa.ColumnElement[bool]]:
    conditions = [get_principal().build_access_condition(_column.gallery_id)]
    for column, values in (
        (_KEY, filters.key),
        (_column.action, filters.action),
        (_column.outcome, filters.outcome),
    ):
        if values:
            conditions.append(column.in_(values))
    salt = read_salt(connection)
    for tokens in (
        [f"{kind}{image_id}" for image_id in filters.image for kind in "ip"],
        [f"j{job_id}" for job_id in filters.job],
        [f"n{digest_identity(salt, name)}" for name in filters.identity],
    ):
        if tokens:
            conditions.append(sa.or_(*(_column.subjects.like(f"% {token} %") for token in tokens)))
    if filters.gallery:
        conditions.append(_build_gallery_condition(connection, filters.gallery))
    if filters.since:
        conditions.append(_column.at >= filters.since)
    if filters.until:
        conditions.append(_column.at <= filters.until)
    if filters.request_id:
        conditions.append(_column.request_id == filters.request_id)
    return conditions


def list_entries(
    database: Database, *, filters: AuditFilter, before: int, limit: int
) -> Page[AuditEntry]:
    """Return entries with ids below `before`, newest first. A page ends early at 1 MB of ids."""
    newest_first = _column.id.desc()
    query = sa.select(_column.id, sa.func.length(_column.subjects)).order_by(newest_first)
    if before:
        query = query.where(_column.id < before)
    with database.read() as connection:
        query = query.where(*_build_conditions(connection, filters)).limit(limit + 1)
        sizes = dict(connection.execute(query).all())
        max_count = max(1, bisect_right(list(accumulate(sizes.values())), MEGABYTE))
        ids = list(sizes)[: min(limit, max_count)]
        columns = [_KEY.label("key") if column is _column.key else column for column in _column]
        rows = connection.execute(
            sa.select(*columns).where(_column.id.in_(ids)).order_by(newest_first)
        )
        items = [_parse_row(row) for row in rows.mappings()]
    return Page[AuditEntry](items=items, next=str(ids[-1]) if len(ids) < len(sizes) else None)
