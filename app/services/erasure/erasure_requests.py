"""Erases images on request."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa
from pydantic import Field

from app.database.bulk_operations import Lease, Operation, build_max_id_condition, get_max_image_id
from app.database.galleries import Gallery
from app.database.holds import is_on_hold
from app.database.image_address import ImageAddress
from app.database.images import (
    ROLES,
    Condition,
    Role,
    is_stored_in,
    is_unexpired,
    is_visible_in,
    matches_selector,
    remove_images,
)
from app.database.people import belongs_to
from app.database.tables import images, tracks
from app.database.track_labels import IS_UNLABELLED, read_covering_track_ids, read_linked_track_ids
from app.errors import ConflictError, InvalidError
from app.schemas.values import Id, Selector
from app.services.context import Context
from app.services.erasure.batch_deletion import remove_in_batches
from app.services.erasure.derived_data_cleanup import is_cleanup_pending, run_inline_cleanup
from app.services.erasure.gallery_reservations import reserve_galleries
from reid_client.responses import Erased


class Selection(Selector):
    ids: list[Id] = Field(default=[], description="Only these images.")
    person: list[Id] = Field(default=[], description="Only the tracks of these people.")
    role: Role | None = Field(default=None, description="Only gallery images, or only probes.")


class SelectionErasure(Operation):
    """An erasure. Its tracks are found first, since deleting images changes labels and people.

    Attributes:
        covering_track_ids: the tracks whose unlabelled images have an identity of `selection`,
            through a label on another frame or through their person.
        person_track_ids: the tracks of the people in `selection`.
    """

    kind = "erasure"
    stores_names = True

    gallery_id: int
    selection: Selection
    max_image_id: int
    covering_track_ids: list[int] = Field(default=[])
    person_track_ids: list[int] = Field(default=[])

    @property
    def condition(self) -> Condition:
        selection = self.selection
        condition = images.c.role.in_([selection.role] if selection.role else ROLES)
        conditions = [condition, build_max_id_condition(self.max_image_id)]
        if self.covering_track_ids:
            is_covered = images.c.track_id.in_(self.covering_track_ids) & IS_UNLABELLED
            conditions.append(images.c.identity.in_(selection.identity) | is_covered)
            selection = selection.model_copy(update={"identity": []})
        if selection.ids:
            conditions.append(images.c.id.in_(selection.ids))
        if selection.person:
            conditions.append(images.c.track_id.in_(self.person_track_ids))
        return sa.and_(matches_selector(selection), *conditions)


def _plan_erasure(context: Context, gallery: Gallery, selection: Selection) -> SelectionErasure:
    _check_exclusions(context, gallery, selection)
    person_tracks = sa.select(tracks.c.id).where(belongs_to(gallery, selection.person))
    with context.database.read() as connection:
        return SelectionErasure(
            gallery_id=gallery.id,
            selection=selection,
            max_image_id=get_max_image_id(connection),
            covering_track_ids=[
                *read_covering_track_ids(connection, gallery, selection.identity),
                *read_linked_track_ids(connection, gallery, selection.identity),
            ],
            person_track_ids=list(connection.scalars(person_tracks)),
        )


@dataclass(frozen=True)
class _ErasureCounts:
    by_role: Counter[Role]
    on_hold: int


def _build_hold_error(hold_count: int, selected_count: int, outcome: str) -> ConflictError:
    return ConflictError(
        f"a hold keeps {hold_count} of the {selected_count} images selected, and {outcome}; "
        "DELETE /holds releases it, and POST /erase with skip_held erases the others"
    )


def remove_selection(
    context: Context,
    gallery: Gallery,
    condition: Condition,
    *,
    skip_held: bool = False,
    dry_run: bool = False,
    lease: Lease | None = None,
    operation: Operation | None = None,
) -> _ErasureCounts:
    """Delete the images that match `condition`. Expired images are deleted but not counted.

    Args:
        lease: renewed by every batch.
        operation: recorded under `lease` after the check for holds, if there is anything to delete.
    """
    state = sa.case((is_on_hold(), "held"), (is_unexpired(gallery), images.c.role), else_="expired")
    with context.database.read() as connection:
        query = sa.select(images.c.id, state).where(is_stored_in(gallery), condition)
        states = dict(connection.execute(query).all())
    image_ids = [image_id for image_id in states if states[image_id] != "held"]
    hold_count = len(states) - len(image_ids)
    if not dry_run:
        if hold_count and not skip_held:
            raise _build_hold_error(hold_count, len(states), "nothing was erased")
        if lease and operation and image_ids:
            with context.database.write() as connection:
                lease.record_operation(connection, operation)
        remove_batch = partial(remove_images, condition=condition)
        image_ids = remove_in_batches(context, gallery, image_ids, remove_batch, lease)
        if len(image_ids) + hold_count < len(states) and not skip_held:
            with context.database.read() as connection:
                image_count = sa.select(sa.func.count()).where(
                    is_stored_in(gallery), condition, is_on_hold()
                )
                if hold_count := connection.execute(image_count).scalar_one():
                    outcome = "the others were erased before it was placed"
                    raise _build_hold_error(hold_count, len(states), outcome)
    roles = (states[image_id] for image_id in image_ids)
    return _ErasureCounts(Counter(role for role in roles if role != "expired"), hold_count)


def _check_exclusions(context: Context, gallery: Gallery, selection: Selection) -> None:
    """Reject unknown `exclude_camera` names, since a typo would erase the images to exclude."""
    with context.database.read() as connection:
        for camera in dict.fromkeys(selection.exclude_camera):
            camera_exists = sa.exists().where(is_visible_in(gallery), images.c.camera == camera)
            if not connection.scalar(sa.select(camera_exists)):
                raise InvalidError(
                    f"exclude_camera: there is no camera named {camera!r} in the gallery "
                    f"{gallery.name!r}, so nothing was erased; GET /cameras lists them"
                )


def _erase_exclusively(
    context: Context, gallery: Gallery, selection: Selection, *, skip_held: bool = False
) -> _ErasureCounts:
    with reserve_galleries(context, [gallery], SelectionErasure) as lease:
        gallery = context.reload_gallery(gallery)
        operation = _plan_erasure(context, gallery, selection)
        return remove_selection(
            context,
            gallery,
            operation.condition,
            skip_held=skip_held,
            lease=lease,
            operation=operation,
        )


def resume_erasure(context: Context, lease: Lease, operation: SelectionErasure) -> None:
    """Resume `operation`, skipping images that were put on hold after it was recorded."""
    gallery = context.get_gallery_by_id(operation.gallery_id)
    remove_selection(context, gallery, operation.condition, skip_held=True, lease=lease)


def erase_selection(context: Context, gallery: Gallery, selection: Selection) -> int:
    """Return the number of gallery images and probes erased."""
    if image_count := _erase_exclusively(context, gallery, selection).by_role.total():
        run_inline_cleanup(context)
    return image_count


def erase_image(context: Context, address: ImageAddress) -> None:
    """Erase the image at `address` in one transaction, without waiting for bulk operations."""
    condition = (images.c.id == address.id) & (images.c.role == address.role)
    if not remove_selection(context, context.get_gallery(address.gallery), condition).by_role:
        raise address.create_not_found_error()
    # A cleanup scans a gallery's holdout assignments and jobs, and is too slow on PostgreSQL.
    if context.database.file:
        run_inline_cleanup(context)


def erase_and_clean_up(
    context: Context, gallery: Gallery, selection: Selection, *, skip_held: bool, dry_run: bool
) -> Erased:
    """Erase `selection`, and run the cleanup inline regardless of the database size."""
    if dry_run:
        condition = _plan_erasure(context, gallery, selection).condition
        counts = remove_selection(context, gallery, condition, dry_run=True)
    else:
        counts = _erase_exclusively(context, gallery, selection, skip_held=skip_held)
        run_inline_cleanup(context, ignore_size_limit=True)
    return Erased(
        count=counts.by_role.total(),
        images=counts.by_role["gallery"],
        probes=counts.by_role["probe"],
        held=counts.on_hold,
        dry_run=dry_run,
        cleanup_pending=is_cleanup_pending(context, gallery),
    )
