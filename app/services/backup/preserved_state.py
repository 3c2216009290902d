"""State that a restore preserves: id sequences, key revocations, holds and the audit log."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from app.audit.entry import MAX_IDS
from app.database.audit import audit_entries, audit_salt, read_salt
from app.database.galleries import generate_switch_token
from app.database.tables import api_keys, galleries, images, people, person_events, tracks
from app.services.backup.archive import Manifest
from app.services.backup.hold_preservation import PreservedHolds, read_holds, restore_holds
from app.services.backup.retention_preservation import apply_longer_retention, capture_retention
from app.services.backup.rows import advance_sequence, read_last_id

# An upper bound on the ids that a service allocates per second.
_MAX_IDS_PER_SECOND = dict.fromkeys(
    (table.name for table in (images, tracks, people, person_events)), 10_000
)
_COLUMNS = [column for column in audit_entries.c if column.name != "id"]
_PREVIOUS_ENTRIES = sa.table(
    "earlier_audit", *(sa.column(column.name, column.type) for column in audit_entries.c)
)
_GALLERY_ORIGINS = sa.select(galleries.c.id, galleries.c.created_at)


@dataclass(frozen=True)
class PreservedState:
    """State of the replaced database. `salt` or `galleries` identifies its service."""

    salt: bytes | None = None
    last_ids: dict[str, int] = field(default_factory=dict)
    keys: list[dict[str, Any]] = field(default_factory=list)
    galleries: frozenset[object] = frozenset()
    holds: PreservedHolds = field(default_factory=PreservedHolds)
    retention_periods: Sequence[Sequence[Any]] = ()


@dataclass(frozen=True)
class ErasureSummary:
    """Erasures that finished after the backup. The earliest may have started before it."""

    images: int = 0
    since: datetime | None = None


def capture_state(connection: sa.Connection, tables: Sequence[sa.Table]) -> PreservedState:
    connection.exec_driver_sql(
        f"CREATE TEMPORARY TABLE {_PREVIOUS_ENTRIES.name} AS SELECT * FROM {audit_entries.name}"
    )
    query = sa.select(*(column for column in api_keys.c if column.name != "id")).order_by(
        api_keys.c.id
    )
    keys = [dict(row) for row in connection.execute(query).mappings()]
    last_ids = {table.name: read_last_id(connection, table) or 0 for table in tables}
    origins = frozenset(connection.execute(_GALLERY_ORIGINS))
    periods = capture_retention(connection)
    return PreservedState(
        read_salt(connection), last_ids, keys, origins, read_holds(connection), periods
    )


def _is_same_service(
    connection: sa.Connection, manifest: Manifest, preserved_state: PreservedState
) -> bool:
    """Compare audit salts. A backup without a salt inherits it if a gallery matches."""
    if audit_salt.name not in manifest.tables and preserved_state.galleries.intersection(
        connection.execute(_GALLERY_ORIGINS).all()
    ):
        connection.execute(audit_salt.update().values(salt=preserved_state.salt))
    return preserved_state.salt == read_salt(connection)


def _advance_sequences(
    connection: sa.Connection,
    tables: Sequence[sa.Table],
    manifest: Manifest,
    min_last_ids: dict[str, int],
    seconds: int,
) -> None:
    for table in tables:
        record = manifest.tables.get(table.name)
        last_id = (record and record.last_id) or 0
        reserved_id_count = seconds * _MAX_IDS_PER_SECOND.get(table.name, 1)
        advance_sequence(
            connection, table, max(last_id + reserved_id_count, min_last_ids.get(table.name, 0))
        )


def _merge_keys(
    connection: sa.Connection, keys: list[dict[str, Any]], *, same_service: bool
) -> None:
    """Merge revoked `keys`, and active ones only if the backup has none, so auth stays on."""
    restored_hashes = set(connection.scalars(sa.select(api_keys.c.sha256)))
    for key in keys:
        if key["sha256"] in restored_hashes:
            is_active = (api_keys.c.sha256 == key["sha256"]) & api_keys.c.revoked_at.is_(None)
            connection.execute(
                api_keys.update().where(is_active).values(revoked_at=key["revoked_at"])
            )
        elif key["revoked_at"] or not restored_hashes:
            has_foreign_galleries = key["gallery_ids"] and not same_service
            connection.execute(
                api_keys.insert(), key | {"gallery_ids": []} if has_foreign_galleries else key
            )


def _count_erasures_after(connection: sa.Connection, last_id: int) -> ErasureSummary:
    """Count images erased after entry `last_id`. Large or interrupted erasures sum their parts."""
    entry = audit_entries.c
    erased_count, part_count = (entry.details[name].as_integer() for name in ("erased", "part"))
    count = sa.case((erased_count <= MAX_IDS, erased_count), else_=part_count)
    is_requested_erasure = (
        (entry.id > last_id) & (entry.action == "erase") & (entry.call != "retention")
    )
    query = sa.select(sa.func.sum(count), sa.func.min(entry.at)).where(
        is_requested_erasure, count > 0
    )
    total, since = connection.execute(query).one()
    return ErasureSummary(total or 0, since)


def _merge_audit(connection: sa.Connection, *, same_service: bool) -> ErasureSummary:
    restored_columns, previous_columns = audit_entries.c, _PREVIOUS_ENTRIES.c
    is_same_entry = (restored_columns.at == previous_columns.at) & (
        restored_columns.call == previous_columns.call
    )
    # The backup may contain only the first parts of an erasure.
    is_same_entry &= (restored_columns.outcome != "unfinished") | (
        restored_columns.subjects == previous_columns.subjects
    )
    finished_call_times = sa.select(previous_columns.at).where(
        previous_columns.outcome != "unfinished"
    )
    connection.execute(
        audit_entries.delete().where(
            restored_columns.outcome == "unfinished", restored_columns.at.in_(finished_call_times)
        )
    )
    # Another service's gallery ids would show its entries to the wrong keys.
    columns = [
        sa.null()
        if column is restored_columns.gallery_id and not same_service
        else previous_columns[column.name]
        for column in _COLUMNS
    ]
    missing_entries = (
        sa.select(*columns).where(~sa.exists().where(is_same_entry)).order_by(previous_columns.id)
    )
    last_id = connection.scalar(sa.select(sa.func.max(restored_columns.id))) or 0
    connection.execute(audit_entries.insert().from_select(_COLUMNS, missing_entries))
    return _count_erasures_after(connection, last_id) if same_service else ErasureSummary()


def apply_preserved_state(
    connection: sa.Connection,
    tables: Sequence[sa.Table],
    manifest: Manifest,
    preserved_state: PreservedState,
) -> ErasureSummary:
    same_service = _is_same_service(connection, manifest, preserved_state)
    # Without the original database, only the age of the backup bounds its later ids.
    age_seconds = max(0, int((datetime.now(UTC) - manifest.created_at).total_seconds())) + 1
    _advance_sequences(
        connection, tables, manifest, preserved_state.last_ids, 0 if same_service else age_seconds
    )
    # Invalidate the indexes and snapshots on other machines, which are keyed by `switches`.
    connection.execute(
        galleries.update().values(switches=generate_switch_token(), next_switches=None)
    )
    if preserved_state.salt is None:
        return ErasureSummary()
    restore_holds(connection, preserved_state.holds, same_service=same_service)
    if same_service:
        apply_longer_retention(connection, preserved_state.retention_periods)
    _merge_keys(connection, preserved_state.keys, same_service=same_service)
    return _merge_audit(connection, same_service=same_service)
