"""The durable record of a bulk operation, and the lease of the process that executes it.

A record reserves its galleries until it is deleted, whether or not its lease has expired.
Transactions lock gallery rows first, in the order of their ids, and the record's row after them.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal

import sqlalchemy as sa

from app.audit.entry import get_current_entry
from app.database.galleries import Gallery
from app.database.tables import bulk_operations, gallery_reservations, images
from app.errors import ConflictError, UnavailableError
from app.schemas.values import Value

OperationKind = Literal["erasure", "gallery erasure", "gallery merge", "camera move"]


class Operation(Value):
    """The parameters that another process needs to resume a bulk operation."""

    kind: ClassVar[OperationKind]
    # Whether the record can contain a person's name, so that its deletion needs a cleanup.
    stores_names: ClassVar[bool] = False


class LeaseLostError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("the operation's lease expired, and a gateway has taken it over")


@dataclass(frozen=True)
class Lease:
    """A bulk operation's lease. `attempt` is a fencing token, which a takeover increments."""

    operation_id: int
    attempt: int
    duration: timedelta

    @property
    def _is_current(self) -> sa.ColumnElement[bool]:
        columns = bulk_operations.c
        return (columns.id == self.operation_id) & (columns.attempt == self.attempt)

    def _update_record(self, connection: sa.Connection, **values: object) -> None:
        update = bulk_operations.update().where(self._is_current).values(**values)
        if not connection.execute(update).rowcount:
            raise LeaseLostError

    def extend_expiry(self, connection: sa.Connection) -> None:
        """Extend the lease, in every transaction of the operation. Raises `LeaseLostError`."""
        self._update_record(connection, lease_until=datetime.now(UTC) + self.duration)

    def force_expiry(self, connection: sa.Connection) -> None:
        self._update_record(connection, lease_until=datetime.now(UTC))

    def record_operation(self, connection: sa.Connection, operation: Operation) -> None:
        """Store `operation`. Once this commits, it is finished even after a crash."""
        self._update_record(connection, parameters=operation.model_dump(mode="json"))

    def delete_record(self, connection: sa.Connection) -> bool:
        """Release the galleries. Return True if an operation had been recorded."""
        delete = bulk_operations.delete().where(self._is_current)
        return bool(connection.scalar(delete.returning(bulk_operations.c.parameters)))


@dataclass(frozen=True)
class OperationRecord:
    """A stored operation. `parameters` is None during validation. `caller` has audit fields."""

    id: int
    kind: OperationKind
    parameters: dict[str, Any] | None
    caller: dict[str, Any]
    attempt: int
    lease_until: datetime


def get_max_image_id(connection: sa.Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(images.c.id))) or 0


def build_max_id_condition(max_image_id: int) -> sa.ColumnElement[bool]:
    """Exclude later uploads. The `+ 0` stops the planner from preferring an index on the id."""
    return images.c.id + 0 <= sa.literal(max_image_id, sa.BigInteger)


def find_record(connection: sa.Connection, gallery_ids: Collection[int]) -> OperationRecord | None:
    """Return an operation that reserves one of `gallery_ids`."""
    query = sa.select(bulk_operations).join(gallery_reservations)
    row = connection.execute(
        query.where(gallery_reservations.c.gallery_id.in_(gallery_ids))
    ).first()
    return OperationRecord(*row) if row else None


def list_abandoned_records(connection: sa.Connection) -> list[OperationRecord]:
    query = bulk_operations.select().where(bulk_operations.c.lease_until <= datetime.now(UTC))
    return [OperationRecord(*row) for row in connection.execute(query.order_by("lease_until"))]


def insert_record(
    connection: sa.Connection,
    kind: OperationKind,
    gallery_ids: Collection[int],
    duration: timedelta,
) -> Lease:
    """Reserve `gallery_ids`, whose rows the caller has locked."""
    entry = get_current_entry()
    caller = {"call": entry.call, "key": entry.key, "address": entry.address} if entry else {}
    insert = bulk_operations.insert().values(
        kind=kind, caller=caller, attempt=1, lease_until=datetime.now(UTC) + duration
    )
    operation_id = connection.execute(insert.returning(bulk_operations.c.id)).scalar_one()
    rows = [{"gallery_id": gallery_id, "operation_id": operation_id} for gallery_id in gallery_ids]
    connection.execute(gallery_reservations.insert(), rows)
    return Lease(operation_id, 1, duration)


def take_over_record(
    connection: sa.Connection, record: OperationRecord, duration: timedelta
) -> Lease | None:
    """Take over the lease of `record`. Return None if it has changed since it was read."""
    lease = Lease(record.id, record.attempt + 1, duration)
    update = bulk_operations.update().filter_by(
        id=record.id, attempt=record.attempt, lease_until=record.lease_until
    )
    update = update.values(attempt=lease.attempt, lease_until=datetime.now(UTC) + duration)
    return lease if connection.execute(update).rowcount else None


def check_not_merging(connection: sa.Connection, locked_gallery: Gallery) -> None:
    """Raise `ConflictError` during a merge, which requires an unchanged model and retention."""
    record = find_record(connection, [locked_gallery.id])
    if record and record.kind == "gallery merge":
        raise ConflictError(
            f"the gallery {locked_gallery.name!r} is part of a merge in progress; retry when "
            "that has finished"
        )
