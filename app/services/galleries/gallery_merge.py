"""Moves the images of galleries into another gallery, as a resumable bulk operation."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from app.database.bulk import BULK_BATCH_SIZE
from app.database.bulk_operations import Lease, Operation, build_max_id_condition, get_max_image_id
from app.database.galleries import Gallery, lock_gallery
from app.database.holds import move_holds
from app.database.images import (
    Condition,
    is_stored_in,
    is_visible_in,
    record_removals,
    schedule_cleanup,
)
from app.database.review import suggestions
from app.database.tables import (
    galleries,
    holds,
    identity_marks,
    images,
    merged_tracks,
    person_events,
)
from app.database.tracks import UPDATE_TRACK
from app.errors import ConflictError, InvalidError, NotFoundError
from app.schemas.values import DEFAULT_GALLERY, MAX_TEXT_LENGTH
from app.services.context import Context
from app.services.erasure.batch_deletion import remove_expired_images, remove_expired_in_transaction
from app.services.erasure.derived_data_cleanup import run_inline_cleanup
from app.services.erasure.gallery_reservations import reserve_galleries, wait_for_operation
from app.services.galleries.galleries import GallerySummary, drop_gallery_if_empty, get_gallery
from app.services.galleries.relabelling import BatchLocation, VectorUpdate
from app.services.models.vector_only import check_image_move


class GalleryMove(Operation):
    """A gallery merge. `source_ids` is keyed by name. Ids up to `max_image_id` are validated."""

    kind = "gallery merge"
    stores_names = True

    source_ids: dict[str, int]
    target_id: int
    max_image_id: int


def _check_compatible(source: Gallery, target: Gallery) -> None:
    if source.models_in_use != target.models_in_use or source.next_model:
        raise ConflictError(
            f"{source.name!r} and {target.name!r} must be served by the same model, and not be "
            "switching; `reid models activate` switches a gallery"
        )
    if (source.retention_days, source.probe_retention_days) != (
        target.retention_days,
        target.probe_retention_days,
    ):
        raise ConflictError(
            f"{source.name!r} and {target.name!r} must have the same retention, or a merge would "
            "erase images or keep them too long; PUT /retention sets it"
        )


def _copy_holdout_assignments(
    connection: sa.Connection, source: Gallery, target: Gallery, image_ids: Sequence[int]
) -> None:
    """Copy the assignments of `image_ids` now, as a cleanup deletes those without images."""
    assignments = identity_marks.c
    missing_rows = sa.select(
        sa.literal(target.id), assignments.identity, assignments.held_out
    ).where(
        assignments.gallery_id == source.id,
        assignments.identity.in_(sa.select(images.c.identity).where(images.c.id.in_(image_ids))),
        assignments.identity.not_in(
            sa.select(assignments.identity).where(assignments.gallery_id == target.id)
        ),
    )
    connection.execute(identity_marks.insert().from_select(assignments.keys(), missing_rows))


def _replace_duplicate_upload_keys(
    connection: sa.Connection, target: Gallery, image_ids: Sequence[int]
) -> None:
    other_images = images.alias()
    is_duplicate = sa.exists().where(
        other_images.c.gallery_id == target.id,
        other_images.c.role == images.c.role,
        other_images.c.upload_key == images.c.upload_key,
    )
    query = sa.select(images.c.id).where(images.c.id.in_(image_ids), is_duplicate)
    for image_id in connection.scalars(query).all():
        # An unused key. It must be a hash, because sampling orders by it.
        key = hashlib.sha256(f"repeat:{image_id}".encode()).digest()
        connection.execute(images.update().where(images.c.id == image_id).values(upload_key=key))


def _find_unused_track_name(
    connection: sa.Connection, source: Gallery, target: Gallery, camera: str | None, track: str
) -> str:
    """Return the first of `track`, `SOURCE/track`, `SOURCE/2/track`... unused in `target`."""
    # `coalesce` makes the planner use the track index and not the camera index.
    in_camera = is_stored_in(target) & (sa.func.coalesce(images.c.camera, "") == (camera or ""))
    name, count = track, 0
    while connection.scalar(sa.select(sa.exists().where(in_camera, images.c.track == name))):
        count += 1
        prefix = source.name[: MAX_TEXT_LENGTH // 2] + ("/" if count == 1 else f"/{count}/")
        name = (prefix + track)[:MAX_TEXT_LENGTH]
    return name


def _move_tracks(connection: sa.Connection, target: Gallery, image_ids: Sequence[int]) -> None:
    """Move the tracks of `image_ids`, with their ids and people. Events do not move."""
    query = sa.select(images.c.track_id, images.c.track).where(images.c.id.in_(image_ids))
    if names := dict(connection.execute(query).all()):
        move_statement = UPDATE_TRACK.values(gallery_id=target.id, revision=target.revision)
        connection.execute(
            move_statement, [{"key": key, "name": name} for key, name in names.items()]
        )
        events = person_events.c
        connection.execute(
            person_events.delete().where(events.track_id.in_(names), events.gallery_id != target.id)
        )


def _move_rows(
    connection: sa.Connection,
    lease: Lease,
    source: Gallery,
    target: Gallery,
    image_ids: Sequence[int],
) -> None:
    """Move `image_ids` by track. A track's first batch stores its new name for later batches."""
    query = sa.select(*images.c["id", "camera", "track"]).where(images.c.id.in_(image_ids))
    ids_by_track: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for image_id, camera, track in connection.execute(query.order_by(images.c.id)):
        if track is not None:
            ids_by_track[camera, track].append(image_id)
    move_statement = images.update().values(gallery_id=target.id, revision=target.revision)
    for (camera, track), track_ids in ids_by_track.items():
        digest = hashlib.sha256(json.dumps([source.id, camera, track]).encode()).digest()
        key = {"operation_id": lease.operation_id, "source_digest": digest}
        name = connection.scalar(sa.select(merged_tracks.c.track).filter_by(**key))
        if name is None:
            name = _find_unused_track_name(connection, source, target, camera, track)
            connection.execute(merged_tracks.insert(), key | {"track": name})
        connection.execute(move_statement.where(images.c.id.in_(track_ids)).values(track=name))
    tracked_ids = {image_id for track_ids in ids_by_track.values() for image_id in track_ids}
    connection.execute(move_statement.where(images.c.id.in_(set(image_ids) - tracked_ids)))
    _move_tracks(connection, target, image_ids)


def _move_batch(
    context: Context, lease: Lease, source: Gallery, target: Gallery, condition: Condition
) -> bool:
    """Move up to `BULK_BATCH_SIZE` images that meet `condition`. Return True if none remain."""
    for gallery in (source, target):
        remove_expired_images(context, context.reload_gallery(gallery))
    query = sa.select(images.c.id, images.c.camera).where(is_stored_in(source), condition)
    with context.database.read() as connection:
        cameras = dict(connection.execute(query.limit(BULK_BATCH_SIZE)).all())
    # Each gallery has its own camera renames, so a model can centre one camera differently in each.
    old_location, new_location = (
        BatchLocation(context.reload_gallery(gallery), cameras) for gallery in (source, target)
    )
    vector_update, image_ids = VectorUpdate(context, old_location, new_location), list(cameras)
    with context.database.write() as connection:
        sorted_galleries = sorted((source, target), key=lambda gallery: gallery.id)
        locked_galleries = {
            gallery.id: lock_gallery(connection, gallery) for gallery in sorted_galleries
        }
        source, target = locked_galleries[source.id], locked_galleries[target.id]
        lease.extend_expiry(connection)
        _check_compatible(source, target)
        if not (
            old_location.is_current(connection, source)
            and target.accepts_vectors_for(new_location.gallery)
        ):
            return False
        # Either gallery's holds would make the other's expired images visible again.
        remove_expired_in_transaction(connection, target)
        if image_ids and set(image_ids) & set(remove_expired_in_transaction(connection, source)):
            return False
        _replace_duplicate_upload_keys(connection, target, image_ids)
        _copy_holdout_assignments(connection, source, target, image_ids)
        _move_rows(connection, lease, source, target, image_ids)
        record_removals(connection, source, image_ids)
        move_holds(connection, source, target, image_ids)
        vector_update.store_vectors(connection)
        if len(image_ids) == BULK_BATCH_SIZE:
            return False
        source_suggestions = suggestions.update().where(suggestions.c.gallery_id == source.id)
        connection.execute(source_suggestions.values(gallery_id=target.id))
        # An image may have been uploaded and put on hold since the batch was read.
        if not connection.scalar(sa.select(sa.exists().where(is_stored_in(source)))):
            connection.execute(holds.delete().where(holds.c.gallery_id == source.id))
        schedule_cleanup(connection, source)  # Its jobs reference identities that have moved.
    return True


def run_gallery_move(context: Context, lease: Lease, operation: GalleryMove) -> None:
    target, sources = context.get_gallery_by_id(operation.target_id), []
    for source_id in operation.source_ids.values():
        with suppress(NotFoundError):  # An earlier attempt has dropped it.
            sources.append(context.get_gallery_by_id(source_id))
    # The validated images move first, so that a later upload that cannot move blocks none of them.
    for source in sources:
        while not _move_batch(
            context, lease, source, target, build_max_id_condition(operation.max_image_id)
        ):
            pass
    for source in sources:
        while not (
            _move_batch(context, lease, source, target, sa.true())
            and (source.name == DEFAULT_GALLERY or drop_gallery_if_empty(context, lease, source))
        ):
            pass


def merge_galleries(context: Context, *, sources: list[str], into: str) -> GallerySummary:
    """Move every image, keeping its id. Drop the sources, except for `default`."""
    if into in sources:
        raise InvalidError("a gallery cannot be merged into itself")
    target, names = context.get_gallery(into), list(dict.fromkeys(sources))
    for awaited_move in wait_for_operation(context, target, GalleryMove):
        if (awaited_move.target_id, list(awaited_move.source_ids)) == (
            target.id,
            names,
        ):  # This is a retry.
            with context.database.read() as connection:
                query = sa.select(galleries.c.name).where(galleries.c.name.in_(names))
                names = list(connection.scalars(query))
    source_galleries = [context.get_gallery(name) for name in names]
    with reserve_galleries(context, [*source_galleries, target], GalleryMove) as lease:
        with context.database.read() as connection:
            operation = GalleryMove(
                source_ids={source.name: source.id for source in source_galleries},
                target_id=target.id,
                max_image_id=get_max_image_id(connection),
            )
        target = context.reload_gallery(target)
        for source in map(context.reload_gallery, source_galleries):
            _check_compatible(source, target)
            check_image_move(context, is_visible_in(source), source, target, {})
        with context.database.write() as connection:
            lease.record_operation(connection, operation)
        run_gallery_move(context, lease, operation)
        summary = get_gallery(context, name=context.reload_gallery(target).name)
    run_inline_cleanup(context)
    return summary
