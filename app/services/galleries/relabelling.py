"""Updates image labels. A camera change commits together with the recomputed vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from app.database.bulk_operations import Lease
from app.database.galleries import Gallery, lock_gallery
from app.database.holds import pin_identity_holds
from app.database.images import Condition
from app.database.tables import images, vectors
from app.database.track_assignment import move_tracks_to_camera, reassign_image
from app.database.track_labels import EFFECTIVE_IDENTITY, IS_UNLABELLED
from app.database.tracks import update_images
from app.errors import StaleStateError
from app.services.context import Context
from app.services.models.crop_embedding import embed_stored_crops, insert_vectors
from app.services.models.vector_only import (
    check_image_move,
    create_camera_change_error,
    has_vector_only_images,
)
from models.arrays import Floats

_BATCH_SIZE = 1000
_TRACK_LABELS = {"camera", "track", "captured_at"}


@dataclass(frozen=True)
class BatchLocation:
    """The gallery of a batch of images, and their cameras by image id."""

    gallery: Gallery
    cameras: Mapping[int, str | None]

    def is_current(self, connection: sa.Connection, locked_gallery: Gallery) -> bool:
        """Return False if a concurrent write has changed the images or the gallery's models."""
        in_batch = images.c.id.in_(self.cameras) & (images.c.gallery_id == locked_gallery.id)
        current_cameras = dict(
            connection.execute(sa.select(images.c.id, images.c.camera).where(in_batch)).all()
        )
        return current_cameras == self.cameras and locked_gallery.accepts_vectors_for(self.gallery)


class VectorUpdate:
    """Recomputes the vectors that moving images invalidates, to commit them with the move."""

    def __init__(
        self, context: Context, old_location: BatchLocation, new_location: BatchLocation
    ) -> None:
        self._changes: list[tuple[str, list[int], dict[int, Floats]]] = []
        for model in context.registry.list_models():
            stale_cameras = {
                image_id: camera
                for image_id, camera in new_location.cameras.items()
                if model.get_centring_index(camera, new_location.gallery)
                != model.get_centring_index(old_location.cameras[image_id], old_location.gallery)
            }
            if not stale_cameras:
                continue
            new_vectors: dict[int, Floats] = {}
            if model.name in new_location.gallery.models_in_use:
                with context.database.read() as connection:
                    if has_vector_only_images(connection, images.c.id.in_(stale_cameras)):
                        raise create_camera_change_error(model)
                for batch in embed_stored_crops(
                    context, new_location.gallery, model.name, stale_cameras
                ):
                    new_vectors |= batch
            self._changes.append((model.name, list(stale_cameras), new_vectors))

    def store_vectors(self, connection: sa.Connection) -> None:
        for model, ids, new_vectors in self._changes:
            connection.execute(
                vectors.delete().where(vectors.c.model == model, vectors.c.image_id.in_(ids))
            )
            insert_vectors(connection, model, new_vectors)


def _check_expected_labels(
    connection: sa.Connection, condition: Condition, expected_labels: Mapping[str, Any]
) -> None:
    """Raise `StaleStateError` if an image that meets `condition` lacks `expected_labels`."""
    for row in connection.execute(
        sa.select(*images.c["id", *expected_labels]).where(condition)
    ).mappings():
        if changed_names := [name for name, value in expected_labels.items() if row[name] != value]:
            raise StaleStateError(
                f"the {changed_names[0]} of image {row['id']} was changed by another request, "
                "so the image was not relabelled"
            )


def _pin_holds(
    connection: sa.Connection, ids: list[int], labels: Mapping[str, Any], has_moved: Condition
) -> None:
    """Put an image hold on each image that may lose its identity's hold when `ids` change."""
    in_batch, is_renamed = images.c.id.in_(ids), sa.or_(sa.false())
    if "identity" in labels:
        is_renamed = EFFECTIVE_IDENTITY.is_distinct_from(labels["identity"])
    pin_identity_holds(connection, in_batch & (is_renamed | (has_moved & IS_UNLABELLED)))
    query = sa.select(images.c.track_id).where(in_batch, ~IS_UNLABELLED, is_renamed | has_moved)
    if track_ids := connection.scalars(query).all():
        pin_identity_holds(connection, images.c.track_id.in_(track_ids) & IS_UNLABELLED)


def _write_labels(
    connection: sa.Connection,
    locked_gallery: Gallery,
    ids: list[int],
    labels: Mapping[str, Any],
    *,
    is_camera_move: bool,
) -> None:
    """Set `labels` on the images `ids`. In a camera move, they stay in their tracks."""
    in_batch = images.c.id.in_(ids)
    update = images.update().values(**labels, revision=locked_gallery.revision)
    if is_camera_move:
        connection.execute(update.where(in_batch))
        move_tracks_to_camera(connection, locked_gallery, ids)
        return
    has_moved = sa.or_(
        sa.false(),
        *(images.c[name].is_distinct_from(labels[name]) for name in labels.keys() & _TRACK_LABELS),
    )
    moved_ids = connection.scalars(sa.select(images.c.id).where(in_batch, has_moved)).all()
    _pin_holds(connection, ids, labels, has_moved)
    for image_id in moved_ids:
        connection.execute(update.filter_by(id=image_id).values(track_start=None, track_end=None))
        reassign_image(connection, locked_gallery, image_id)
    update_images(connection, locked_gallery, in_batch & images.c.id.not_in(moved_ids), **labels)


def _relabel_batch(
    context: Context,
    old_location: BatchLocation,
    labels: Mapping[str, Any],
    lease: Lease | None,
    expected_labels: Mapping[str, Any] | None,
) -> bool:
    """Apply `labels` to a batch. Return False, with no change, if `old_location` is stale."""
    new_cameras = (
        dict.fromkeys(old_location.cameras, labels["camera"]) if "camera" in labels else {}
    )
    vector_update = VectorUpdate(
        context, old_location, BatchLocation(old_location.gallery, new_cameras)
    )
    with context.database.write() as connection:
        locked_gallery = lock_gallery(connection, old_location.gallery)
        if lease:
            lease.extend_expiry(connection)
        if not old_location.is_current(connection, locked_gallery):
            return False
        in_batch = images.c.id.in_(old_location.cameras)
        if expected_labels:
            _check_expected_labels(connection, in_batch, expected_labels)
        _write_labels(
            connection,
            locked_gallery,
            list(old_location.cameras),
            labels,
            is_camera_move=bool(lease),
        )
        vector_update.store_vectors(connection)
    return True


def relabel_images(
    context: Context,
    gallery: Gallery,
    condition: Condition,
    labels: Mapping[str, Any],
    lease: Lease | None = None,
    expected_labels: Mapping[str, Any] | None = None,
) -> None:
    """Set `labels` on the images that meet `condition`, in batches that renew `lease`.

    A batch raises `StaleStateError` unless each of its images has the `expected_labels` labels.
    """
    if "camera" in labels and not lease:  # A bulk operation has already been validated.
        current_gallery = context.reload_gallery(gallery)
        check_image_move(context, condition, current_gallery, current_gallery, labels)
    page_query = (
        sa.select(images.c.id, images.c.camera)
        .where(condition)
        .order_by(images.c.id)
        .limit(_BATCH_SIZE)
    )
    last_id = 0
    while True:
        with context.database.read() as connection:
            cameras = dict(connection.execute(page_query.where(images.c.id > last_id)).all())
        if not cameras:
            return
        location = BatchLocation(context.reload_gallery(gallery), cameras)
        if _relabel_batch(context, location, labels, lease, expected_labels):
            last_id = max(cameras)
