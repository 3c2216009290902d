"""Lists, renames, merges and erases cameras. A camera exists while an image references it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.database.bulk_operations import Lease, Operation, build_max_id_condition, get_max_image_id
from app.database.galleries import Gallery, find_gallery, lock_gallery, update_gallery
from app.database.images import Condition, is_visible_in
from app.database.listing import list_distinct_names
from app.database.tables import images
from app.database.track_labels import select_track_column
from app.errors import ConflictError, InvalidError, NotFoundError
from app.schemas.values import MAX_TEXT_LENGTH, Page
from app.services.context import Context
from app.services.erasure.erasure_requests import Selection, erase_selection
from app.services.erasure.gallery_reservations import reserve_galleries, wait_for_operation
from app.services.galleries.camera_counts import count_cameras
from app.services.galleries.relabelling import relabel_images
from app.services.models.vector_only import check_image_move


class Camera(BaseModel):
    name: str
    images: int
    probes: int
    identities: int
    last_captured_at: datetime | None
    known_to_model: bool = Field(description="Whether the gallery's model was fitted to it.")


class CameraMove(Operation):
    """A rename or a merge. `track_prefixes` has a prefix, which may be empty, for each source."""

    kind = "camera move"

    gallery_id: int
    track_prefixes: dict[str, str]
    into: str
    max_image_id: int


def _describe_cameras(context: Context, gallery: Gallery, names: Sequence[str]) -> list[Camera]:
    """Describe each camera in `names` that has images or probes."""
    model = context.registry.get_model(gallery.model)
    return [
        Camera(name=name, **counts._asdict(), known_to_model=model.has_camera(name, gallery))
        for name, counts in zip(names, count_cameras(context, gallery, names), strict=True)
        if counts.images or counts.probes
    ]


def _build_not_found_error(name: str, gallery: str) -> NotFoundError:
    return NotFoundError(f"there is no camera named {name!r} in the gallery {gallery!r}")


def list_cameras(context: Context, *, gallery: str, after: str, limit: int) -> Page[Camera]:
    with context.database.read() as connection:
        target_gallery = find_gallery(connection, gallery)
        names = list_distinct_names(connection, target_gallery, images.c.camera, after, limit)
    return Page[Camera](
        items=_describe_cameras(context, target_gallery, names.items), next=names.next
    )


def get_camera(context: Context, *, gallery: str, name: str) -> Camera:
    cameras = _describe_cameras(context, context.get_gallery(gallery), [name])
    if not cameras:
        raise _build_not_found_error(name, gallery)
    return cameras[0]


def _match_camera(gallery: Gallery, name: str) -> Condition:
    return is_visible_in(gallery) & (images.c.camera == name)


def _camera_exists(connection: sa.Connection, gallery: Gallery, camera: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(_match_camera(gallery, camera)))))


def _read_track_names(connection: sa.Connection, gallery: Gallery, camera: str) -> set[str]:
    query = sa.select(images.c.track).where(_match_camera(gallery, camera)).distinct()
    return {track for track in connection.scalars(query) if track}


def _choose_track_prefixes(
    connection: sa.Connection, gallery: Gallery, sources: list[str], target_camera: str
) -> dict[str, str]:
    """Return each source's track prefix. Equal track names in two cameras are two people."""
    used_names, prefixes = _read_track_names(connection, gallery, target_camera), {}
    for source in dict.fromkeys(sources):
        if not _camera_exists(connection, gallery, source):
            raise _build_not_found_error(source, gallery.name)
        source_names, prefix = _read_track_names(connection, gallery, source), ""
        while used_names & {prefix + track for track in source_names}:
            prefix += f"{source}/"
        if len(prefix) + max(map(len, source_names), default=0) > MAX_TEXT_LENGTH:
            raise ConflictError(
                f"the tracks of {source!r} have names too long to add a unique prefix"
            )
        used_names |= {prefix + track for track in source_names}
        prefixes[source] = prefix
    return prefixes


def run_camera_move(context: Context, lease: Lease, operation: CameraMove) -> None:
    gallery = context.get_gallery_by_id(operation.gallery_id)
    for source, prefix in operation.track_prefixes.items():
        # A later upload moves only if it joined a track before that track moved.
        has_track_moved = select_track_column("camera") == operation.into
        is_moving = build_max_id_condition(operation.max_image_id) | has_track_moved
        condition = _match_camera(gallery, source) & is_moving
        labels = {"camera": operation.into, "track": prefix + images.c.track}
        relabel_images(context, gallery, condition, labels, lease)


def _wait_for_same_move(
    context: Context, gallery: Gallery, sources: list[str], target_camera: str
) -> bool:
    """Wait for a camera move in progress. Return True if it had the same parameters."""
    return any(
        (set(move.track_prefixes), move.into) == (set(sources), target_camera)
        for move in wait_for_operation(context, gallery, CameraMove)
    )


def _record_move(
    connection: sa.Connection,
    lease: Lease,
    gallery: Gallery,
    prefixes: dict[str, str],
    target_camera: str,
) -> CameraMove:
    operation = CameraMove(
        gallery_id=gallery.id,
        track_prefixes=prefixes,
        into=target_camera,
        max_image_id=get_max_image_id(connection),
    )
    lease.record_operation(connection, operation)
    return operation


def _add_rename(gallery: Gallery, name: str, new_name: str) -> list[list[str]]:
    return [*gallery.camera_renames, [name, new_name, datetime.now(UTC).isoformat()]]


def rename_camera(context: Context, *, gallery: str, name: str, new_name: str) -> Camera:
    """Rename camera `name`. Models that were fitted to it recognize it as `new_name`."""
    target_gallery = context.get_gallery(gallery)
    if new_name == name or _wait_for_same_move(context, target_gallery, [name], new_name):
        return get_camera(context, gallery=gallery, name=new_name)
    with reserve_galleries(context, [target_gallery], CameraMove) as lease:
        target_gallery = context.reload_gallery(target_gallery)
        renamed_gallery = replace(
            target_gallery, camera_renames=_add_rename(target_gallery, name, new_name)
        )
        check_image_move(
            context,
            _match_camera(target_gallery, name),
            target_gallery,
            renamed_gallery,
            {"camera": new_name},
        )
        with context.database.write() as connection:
            locked_gallery = lock_gallery(connection, target_gallery)
            if not _camera_exists(connection, locked_gallery, name):
                raise _build_not_found_error(name, gallery)
            if _camera_exists(connection, locked_gallery, new_name):
                raise ConflictError(
                    f"a camera is named {new_name!r}; POST /cameras/merge merges two cameras"
                )
            update_gallery(
                connection,
                locked_gallery,
                camera_renames=_add_rename(locked_gallery, name, new_name),
            )
            operation = _record_move(connection, lease, locked_gallery, {name: ""}, new_name)
        run_camera_move(context, lease, operation)
        return get_camera(context, gallery=gallery, name=new_name)


def merge_cameras(context: Context, *, gallery: str, sources: list[str], into: str) -> Camera:
    if into in sources:
        raise InvalidError("a camera cannot be merged into itself")
    target_gallery = context.get_gallery(gallery)
    if _wait_for_same_move(context, target_gallery, sources, into):
        return get_camera(context, gallery=gallery, name=into)
    with reserve_galleries(context, [target_gallery], CameraMove) as lease:
        target_gallery = context.reload_gallery(target_gallery)
        in_sources = is_visible_in(target_gallery) & images.c.camera.in_(sources)
        check_image_move(context, in_sources, target_gallery, target_gallery, {"camera": into})
        with context.database.write() as connection:
            # Under the lock, no upload can add a track between choosing and recording the prefixes.
            locked_gallery = lock_gallery(connection, target_gallery)
            prefixes = _choose_track_prefixes(connection, locked_gallery, sources, into)
            operation = _record_move(connection, lease, locked_gallery, prefixes, into)
        run_camera_move(context, lease, operation)
        return get_camera(context, gallery=gallery, name=into)


def erase_camera(context: Context, *, gallery: str, name: str) -> None:
    if not erase_selection(context, context.get_gallery(gallery), Selection(camera=[name])):
        raise _build_not_found_error(name, gallery)
