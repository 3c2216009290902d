"""Retention periods: reads and updates the time after which a gallery's images expire."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from app.audit.entry import record_details, record_dry_run
from app.database.bulk_operations import check_not_merging
from app.database.galleries import Gallery, update_gallery
from app.database.images import ROLES, is_expired, is_unexpired
from app.database.removal_log import TRIM_MARKER_ID
from app.database.tables import images, removals
from app.errors import ConflictError, UnavailableError
from app.schemas.values import Value
from app.services.context import Context
from app.services.erasure.batch_deletion import write_without_expired
from app.services.erasure.derived_data_cleanup import is_cleanup_pending

_Days = Annotated[float, Field(gt=0, le=36_500, strict=True)]
_COLUMNS = {"days": "retention_days", "probe_days": "probe_retention_days"}


class RetentionChange(Value):
    """Days count from `received_at`, and may be fractions. Null disables expiry."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"days": 3650, "probe_days": 365}]})

    days: _Days | None = Field(default=None, description="For gallery images.")
    probe_days: _Days | None = Field(default=None, description="For probes.")
    dry_run: StrictBool = Field(default=False, description="Return `count` and change nothing.")
    confirm: StrictBool = Field(
        default=False, description="Required if the change expires stored images immediately."
    )

    @model_validator(mode="after")
    def _require_period(self) -> Self:
        if self.model_fields_set.isdisjoint(_COLUMNS):
            raise ValueError("specify days, probe_days or both")
        return self


class Retention(BaseModel):
    days: float | None = Field(description="The retention of gallery images; null is unlimited.")
    probe_days: float | None
    cleanup_pending: bool = Field(
        description="Whether a cleanup of the gallery's erased images is pending."
    )
    count: int | None = Field(
        default=None,
        exclude_if=lambda count: count is None,
        description="Only from PUT: the stored images and probes that the change expires.",
    )
    dry_run: bool | None = Field(
        default=None, exclude_if=lambda dry_run: dry_run is None, description="Only from PUT."
    )


def get_retention(context: Context, *, gallery: Gallery) -> Retention:
    return Retention(
        days=gallery.retention_days,
        probe_days=gallery.probe_retention_days,
        cleanup_pending=is_cleanup_pending(context, gallery),
    )


def check_expiry_confirmed(count: int, gallery: Gallery, *, confirm: bool) -> None:
    """Raise `ConflictError` if a change expires `count` > 0 stored images without `confirm`."""
    if count and not confirm:
        raise ConflictError(
            f"this change would immediately erase {count} of the images and probes in the gallery "
            f"{gallery.name!r}, which would be past their retention. Nothing was changed; "
            "set confirm to true to apply it"
        )


def _count_newly_expired(
    connection: sa.Connection, current_gallery: Gallery, proposed_gallery: Gallery
) -> int:
    query = sa.select(sa.func.count()).select_from(images).where(is_unexpired(current_gallery))
    return sum(
        connection.scalar(query.where(is_expired(proposed_gallery, role))) or 0 for role in ROLES
    )


def set_retention(context: Context, *, gallery: Gallery, change: RetentionChange) -> Retention:
    """Apply the periods set in `change`. A dry run returns the result without applying them."""
    periods = change.model_dump(include=set(_COLUMNS), exclude_unset=True)
    values = {_COLUMNS[name]: days for name, days in periods.items()}
    if change.dry_run:
        record_dry_run()
        proposed_gallery = replace(gallery, **values)
        with context.database.read() as connection:
            count = _count_newly_expired(connection, gallery, proposed_gallery)
    else:
        with write_without_expired(context, gallery) as (connection, locked_gallery):
            check_not_merging(connection, locked_gallery)
            proposed_gallery = replace(locked_gallery, **values)
            count = _count_newly_expired(connection, locked_gallery, proposed_gallery)
            check_expiry_confirmed(count, locked_gallery, confirm=change.confirm)
            for name, days in periods.items():
                old_days = getattr(locked_gallery, _COLUMNS[name])
                record_details(**{f"old_{name}": old_days, f"new_{name}": days})
            update_gallery(connection, locked_gallery, **values)
    retention = get_retention(context, gallery=proposed_gallery)
    return retention.model_copy(update={"count": count, "dry_run": change.dry_run})


def read_expired_ids(context: Context, gallery: Gallery) -> Sequence[int]:
    """Return ids of expired gallery images that an index at `gallery.revision` may contain."""
    if gallery.retention_days is None:
        return ()
    later_removals = sa.select(removals.c.image_id).where(
        removals.c.gallery_id == gallery.id, removals.c.revision > gallery.revision
    )
    query = sa.select(images.c.id).where(is_expired(gallery, "gallery")).union_all(later_removals)
    with context.database.read() as connection:
        ids = connection.scalars(query).all()
    if TRIM_MARKER_ID in ids:
        raise UnavailableError(
            f"the search outlasted the log of removals of {gallery.name!r}; retry it"
        )
    return ids
