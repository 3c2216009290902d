"""Activates a model for a gallery. The old model serves until every image has a new vector."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from app.database.bulk import BULK_BATCH_SIZE
from app.database.bulk_operations import check_not_merging
from app.database.galleries import Gallery, lock_gallery, update_gallery
from app.database.images import Condition, is_visible_in
from app.database.review import comparisons
from app.database.tables import images, vectors
from app.errors import ConflictError, NotFoundError
from app.registry.embedder import Outputs
from app.registry.pipeline import Pipeline
from app.registry.registry import lock_model
from app.search.sync.preloading import announce_switch, wait_for_gateways
from app.services.context import Context
from app.services.models.crop_embedding import embed_stored_crops, insert_vectors
from app.services.models.vector_only import check_model_switch


def _build_missing_vector_condition(gallery: Gallery, model: str) -> Condition:
    has_vector = sa.exists().where(vectors.c.image_id == images.c.id, vectors.c.model == model)
    return is_visible_in(gallery) & ~has_vector


def _lock_for_activation(connection: sa.Connection, gallery: Gallery, model: str) -> Gallery:
    locked_gallery = lock_gallery(connection, gallery)
    if locked_gallery.next_model != model:
        raise ConflictError(f"a concurrent activation for {gallery.name!r} superseded this one")
    return locked_gallery


def _lock_when_embedded(connection: sa.Connection, gallery: Gallery, model: str) -> Gallery:
    locked_gallery = _lock_for_activation(connection, gallery, model)
    if connection.scalar(
        sa.select(sa.exists().where(_build_missing_vector_condition(locked_gallery, model)))
    ):
        raise ConflictError(
            f"gallery {gallery.name!r} has images with no vector for model {model!r} "
            "because of a concurrent activation; retry the activation"
        )
    return locked_gallery


@dataclass
class SwitchEmbedder:
    """Stores the vectors of `model` that `gallery` lacks. Concurrent writes add their own.

    Attributes:
        extracted_outputs: precomputed descriptors by image id.
        pipeline: an equivalent pipeline to use in place of the registry's.
    """

    context: Context
    gallery: Gallery
    model: str
    extracted_outputs: Mapping[int, Outputs] | None = None
    pipeline: Pipeline | None = None

    def _select_pending_ids(self) -> sa.Select[int]:
        has_no_vector = _build_missing_vector_condition(self.gallery, self.model)
        return sa.select(images.c.id).where(has_no_vector)

    def read_pending_ids(self) -> list[int]:
        """Return the sorted ids of the images with no vector."""
        with self.context.database.read() as connection:
            return sorted(connection.scalars(self._select_pending_ids()))

    def embed_images(
        self,
        condition: Condition,
        on_insert: Callable[[sa.Connection, int], None] = lambda connection, count: None,
    ) -> Iterator[int]:
        """Embed the pending images that match `condition`. Yield each committed batch's size.

        Args:
            on_insert: called with each batch's size, inside its transaction.
        """
        context, query = self.context, self._select_pending_ids()
        with context.database.read() as connection:
            rows = connection.execute(query.add_columns(images.c.camera).where(condition))
            cameras = dict(sorted((row.id, row.camera) for row in rows))
        # Read the gallery after the cameras, so that it includes any rename that they reflect.
        gallery = context.reload_gallery(self.gallery)
        for batch in embed_stored_crops(
            context, gallery, self.model, cameras, self.extracted_outputs, self.pipeline
        ):
            with context.database.write() as connection:
                _lock_for_activation(connection, gallery, self.model)
                pending_ids = connection.scalars(query.where(images.c.id.in_(batch)))
                pending_vectors = {image_id: batch[image_id] for image_id in pending_ids}
                insert_vectors(connection, self.model, pending_vectors)
                on_insert(connection, len(batch))
            yield len(batch)


def _embed_gallery(context: Context, model: str, gallery: Gallery) -> None:
    for _ in SwitchEmbedder(context, gallery, model).embed_images(sa.true()):
        pass


def _wait_for_index_preload(
    context: Context, gallery: Gallery, model: str, on_poll: Callable[[], None]
) -> None:
    if context.index_synchronizer.is_large(gallery):
        with context.database.write() as connection:
            announce_switch(connection, _lock_when_embedded(connection, gallery, model))
        wait_for_gateways(context.database, gallery, on_poll)


def _commit_activation(context: Context, gallery: Gallery, model: str) -> None:
    with context.database.write() as connection:
        locked_gallery = _lock_when_embedded(connection, gallery, model)
        changes = {"model": model, "previous_model": locked_gallery.model, "next_model": None}
        switches = locked_gallery.next_switches or locked_gallery.switches + 1
        update_gallery(connection, locked_gallery, **changes, switches=switches, next_switches=None)
        # Otherwise a rollback to their baseline would let these comparisons activate a model.
        update = comparisons.update().filter_by(gallery_id=gallery.id)
        connection.execute(update.values(auto_activate=False))
        connection.execute(update.filter_by(baseline=model).values(activation_job=None))


def _delete_unused_vectors(context: Context, gallery: Gallery) -> None:
    last_id = 0
    while True:
        with context.database.write() as connection:
            locked_gallery = lock_gallery(connection, gallery)
            batch = sa.select(images.c.id).where(
                is_visible_in(locked_gallery), images.c.id > last_id
            )
            ids = connection.scalars(batch.order_by(images.c.id).limit(BULK_BATCH_SIZE)).all()
            if not ids:
                return
            retained_models = locked_gallery.models_in_use | {
                locked_gallery.previous_model or locked_gallery.model
            }
            connection.execute(
                vectors.delete().where(
                    vectors.c.image_id.in_(ids), vectors.c.model.not_in(retained_models)
                )
            )
        last_id = ids[-1]


def switch_model(
    context: Context,
    *,
    gallery: Gallery,
    model: str,
    embed_gallery: Callable[[Gallery], None] | None = None,
    on_poll: Callable[[], None] = lambda: None,
) -> None:
    """Activate `model` while gateways serve. A retry reuses the vectors already stored.

    Args:
        gallery: the expected state. Raises `ConflictError` if its model has changed since.
        embed_gallery: stores the missing vectors. By default, this process embeds every image.
        on_poll: called repeatedly while gateways preload the new index.
    """
    # A model that does not load must fail before uploads use it.
    record = context.registry.get_pipeline(model).model
    with context.database.write() as connection:
        lock_model(connection, model)
        target_gallery = lock_gallery(connection, gallery)
        if target_gallery.model not in (gallery.model, model):
            raise ConflictError(
                f"{gallery.name!r} was switched to {target_gallery.model} concurrently"
            )
        check_model_switch(connection, target_gallery, record)
        if model != target_gallery.model:
            check_not_merging(connection, target_gallery)
        if model != target_gallery.next_model:
            next_model = None if model == target_gallery.model else model
            update_gallery(connection, target_gallery, next_model=next_model, next_switches=None)
    if model != target_gallery.model:
        try:
            (embed_gallery or partial(_embed_gallery, context, model))(target_gallery)
            _wait_for_index_preload(context, target_gallery, model, on_poll)
            _commit_activation(context, target_gallery, model)
        except BaseException as error:
            with suppress(ConflictError, NotFoundError), context.database.write() as connection:
                update_gallery(
                    connection,
                    _lock_for_activation(connection, target_gallery, model),
                    next_model=None,
                )
            # Another switch to the same model may have finished first.
            if not (
                isinstance(error, ConflictError)
                and context.reload_gallery(target_gallery).model == model
            ):
                raise
    _delete_unused_vectors(context, target_gallery)
