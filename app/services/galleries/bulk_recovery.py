"""Finishes bulk operations whose lease has expired. Every gateway's sweeper calls it."""

import logging
from collections.abc import Callable
from typing import Any

from app.audit.entry import Entry, use_audit_entry
from app.database.audit import store_entries
from app.database.bulk_operations import (
    Lease,
    Operation,
    OperationRecord,
    list_abandoned_records,
    take_over_record,
)
from app.errors import ConflictError, NotFoundError
from app.services.context import Context
from app.services.erasure.erasure_requests import SelectionErasure, resume_erasure
from app.services.erasure.gallery_reservations import get_lease_duration, hold_lease
from app.services.galleries.cameras import CameraMove, run_camera_move
from app.services.galleries.galleries import GalleryErasure, run_gallery_erasure
from app.services.galleries.gallery_merge import GalleryMove, run_gallery_move

_RUNNERS: dict[type[Operation], Callable[[Context, Lease, Any], None]] = {
    CameraMove: run_camera_move,
    GalleryErasure: run_gallery_erasure,
    GalleryMove: run_gallery_move,
    SelectionErasure: resume_erasure,
}
_TYPES_BY_KIND = {operation_type.kind: operation_type for operation_type in _RUNNERS}

log = logging.getLogger(__name__)


def _finish_operation(context: Context, record: OperationRecord) -> None:
    with context.database.write() as connection:
        lease = take_over_record(connection, record, get_lease_duration(context))
    if lease is None:
        return
    operation_type = _TYPES_BY_KIND[record.kind]
    entry = Entry(
        "erase" if operation_type in (GalleryErasure, SelectionErasure) else "change",
        call=record.caller.get("call", record.kind),
        key=record.caller.get("key"),
        address=record.caller.get("address"),
        details={"resumed": True},
    )
    try:
        with use_audit_entry(entry), hold_lease(context, lease, operation_type):
            if record.parameters is None:  # Interrupted during validation: nothing was changed.
                return
            operation = operation_type.model_validate(record.parameters)
            _RUNNERS[operation_type](context, lease, operation)
        entry.outcome = "ok"
    except ConflictError, NotFoundError:
        entry.outcome = "refused"
    log.info("Resumed an interrupted %s, with the outcome %r.", record.kind, entry.outcome)
    with context.database.write() as connection:
        store_entries(connection, [entry.copy()])


def finish_abandoned_operations(context: Context) -> None:
    """Resume operations with expired leases, oldest first. A failed one is retried last."""
    with context.database.read() as connection:
        records = list_abandoned_records(connection)
    for record in records:
        _finish_operation(context, record)
