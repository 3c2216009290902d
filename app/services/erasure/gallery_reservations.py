"""Mutual exclusion of bulk operations on a gallery, across processes.

An operation of several transactions runs inside `reserve_galleries`. It validates its request,
records its parameters, and then commits idempotent batches. If it is interrupted after recording,
`app.services.galleries.bulk_recovery` finishes it. An operation of one transaction needs no record,
and uses `write_when_unreserved`.
"""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import sqlalchemy as sa

from app.database.bulk_operations import (
    Lease,
    LeaseLostError,
    Operation,
    OperationKind,
    OperationRecord,
    find_record,
    insert_record,
)
from app.database.galleries import Gallery, lock_gallery
from app.database.images import schedule_cleanup
from app.database.tables import galleries as gallery_table
from app.database.tables import gallery_reservations
from app.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from app.runtime.periodic import PeriodicTask
from app.services.context import Context
from app.services.erasure.batch_deletion import remove_expired_images, remove_expired_in_transaction

WAIT_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.05
_HEARTBEATS_PER_LEASE = 4


class GalleryReservedError(UnavailableError):
    def __init__(self, kind: OperationKind) -> None:
        super().__init__(
            f"a bulk operation ({kind}) is in progress on the gallery, so this call changed "
            "nothing; retry it when that has finished"
        )


def get_lease_duration(context: Context) -> timedelta:
    return timedelta(seconds=context.settings.job_lease_seconds)


def _poll_records(
    context: Context, galleries: Collection[Gallery]
) -> Iterator[OperationRecord | None]:
    """Yield the record that reserves any of `galleries`, or None. Raise on timeout."""
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while True:
        with context.database.read() as connection:
            record = find_record(connection, [gallery.id for gallery in galleries])
        yield record
        if record:
            if time.monotonic() > deadline:
                raise GalleryReservedError(record.kind)
            time.sleep(_POLL_INTERVAL_SECONDS)


def wait_for_operation[T: Operation](
    context: Context, gallery: Gallery, operation_type: type[T]
) -> list[T]:
    """Wait until no `operation_type` reserves `gallery`. Return the awaited operations."""
    operations: dict[int, T] = {}
    for record in _poll_records(context, [gallery]):
        if record is None or record.kind != operation_type.kind:
            break
        if record.parameters:
            operations[record.id] = operation_type.model_validate(record.parameters)
    return list(operations.values())


@contextmanager
def _lock_when_unreserved(
    context: Context, galleries: Collection[Gallery]
) -> Iterator[tuple[sa.Connection, list[Gallery]]]:
    for record in _poll_records(context, galleries):
        if record is None:
            with context.database.write() as connection:
                sorted_galleries = sorted(galleries, key=lambda gallery: gallery.id)
                locked_galleries = [
                    lock_gallery(connection, gallery) for gallery in sorted_galleries
                ]
                if find_record(connection, [gallery.id for gallery in locked_galleries]) is None:
                    yield connection, locked_galleries
                    return


@contextmanager
def write_when_unreserved(
    context: Context, gallery: Gallery
) -> Iterator[tuple[sa.Connection, Gallery]]:
    """Open a transaction on `gallery` with no bulk operation in progress and no expired image."""
    remove_expired_images(context, gallery)
    with _lock_when_unreserved(context, [gallery]) as (connection, [locked_gallery]):
        remove_expired_in_transaction(connection, locked_gallery)
        yield connection, locked_gallery


@contextmanager
def _send_heartbeats(context: Context, lease: Lease) -> Iterator[None]:
    """Renew `lease` in a thread, since embedding one batch can take longer than its duration."""
    stop_event = threading.Event()

    def renew_lease() -> None:
        with (
            suppress(sa.exc.SQLAlchemyError, UnavailableError),
            context.database.write() as connection,
        ):
            lease.extend_expiry(connection)

    interval_seconds = lease.duration.total_seconds() / _HEARTBEATS_PER_LEASE
    PeriodicTask(renew_lease, interval_seconds, stop_event).start()
    try:
        yield
    finally:
        stop_event.set()


def _release_galleries(context: Context, lease: Lease, operation_type: type[Operation]) -> None:
    query = sa.select(gallery_table).join(
        gallery_reservations, gallery_reservations.c.gallery_id == gallery_table.c.id
    )
    query = query.where(gallery_reservations.c.operation_id == lease.operation_id)
    with context.database.write() as connection:
        query = query.order_by(gallery_table.c.id).with_for_update(of=gallery_table, key_share=True)
        locked_galleries = [Gallery(*row) for row in connection.execute(query)]
        if lease.delete_record(connection) and operation_type.stores_names:
            for gallery in locked_galleries:
                schedule_cleanup(connection, gallery)


@contextmanager
def hold_lease(context: Context, lease: Lease, operation_type: type[Operation]) -> Iterator[None]:
    """Renew `lease` during the block, and then delete its record.

    After a transient error, such as an outage, the record is retained for a retry.
    """
    try:
        with _send_heartbeats(context, lease):
            yield
    except ConflictError, InvalidError, NotFoundError:
        _release_galleries(context, lease, operation_type)
        raise
    except Exception:
        with (
            suppress(sa.exc.SQLAlchemyError, LeaseLostError),
            context.database.write() as connection,
        ):
            lease.force_expiry(connection)
        raise
    _release_galleries(context, lease, operation_type)


@contextmanager
def reserve_galleries(
    context: Context, galleries: Collection[Gallery], operation_type: type[Operation]
) -> Iterator[Lease]:
    """Wait for other operations on `galleries`, and exclude them during the block."""
    with _lock_when_unreserved(context, galleries) as (connection, locked_galleries):
        gallery_ids = [gallery.id for gallery in locked_galleries]
        duration = get_lease_duration(context)
        lease = insert_record(connection, operation_type.kind, gallery_ids, duration)
    with hold_lease(context, lease, operation_type):
        yield lease
