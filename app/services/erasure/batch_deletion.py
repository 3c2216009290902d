"""Removes images in short transactions, so that other writers are not starved."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from app.database.bulk import begin_bulk_write
from app.database.bulk_operations import Lease
from app.database.connection import Database
from app.database.galleries import Gallery, lock_gallery
from app.database.images import ROLES, is_expired, remove_if_expired
from app.database.tables import images
from app.runtime.batching import iterate_batches
from app.services.context import Context
from app.settings import MEGABYTE

_BATCH_SIZE, _MAX_BATCH_SIZE = 1000, 8000
_MAX_HALVINGS = 6
_TARGET_BATCH_SECONDS = 0.8
_MIN_FREE_BYTES_FOR_GROWTH = 2000 * MEGABYTE
# Other writers get the lock only if they wake or poll before it is acquired again.
_YIELD_SECONDS = 0.005


def _choose_max_batch_size(database: Database, image_count: int) -> int:
    """Allow large batches on SQLite, where each commit rewrites most pages of some indexes."""
    if database.file is None or image_count <= _MAX_BATCH_SIZE:
        return _BATCH_SIZE
    has_space = shutil.disk_usage(database.file).free > _MIN_FREE_BYTES_FOR_GROWTH
    return _MAX_BATCH_SIZE if has_space else _BATCH_SIZE


def remove_in_batches(
    context: Context,
    gallery: Gallery,
    ids: Sequence[int],
    remove_batch: Callable[[sa.Connection, Gallery, Sequence[int]], list[int]],
    lease: Lease | None = None,
) -> list[int]:
    """Call `remove_batch` on each batch of `ids` with `gallery` locked. Return the deleted ids."""
    # Each retry halves the batch size, since a full disk may lack space to log a full batch.
    halving_count = min(lease.attempt - 1 if lease else 0, _MAX_HALVINGS)
    database, min_size = context.database, max(1, _BATCH_SIZE >> halving_count)
    max_size = min_size if halving_count else _choose_max_batch_size(database, len(ids))
    sorted_ids, deleted_ids, offset, batch_size = sorted(ids), [], 0, min_size
    while batch := sorted_ids[offset : offset + batch_size]:
        with begin_bulk_write(database) if max_size > min_size else database.write() as connection:
            start_time, locked_gallery = time.monotonic(), lock_gallery(connection, gallery)
            if lease:
                lease.extend_expiry(connection)
            deleted_ids += remove_batch(connection, locked_gallery, batch)
        scale = _TARGET_BATCH_SECONDS / (time.monotonic() - start_time)
        batch_size = max(min_size, min(int(scale * batch_size), 2 * batch_size, max_size))
        offset += len(batch)
        time.sleep(_YIELD_SECONDS)
    return deleted_ids


def _list_expired_ids(connection: sa.Connection, gallery: Gallery) -> list[int]:
    queries = (sa.select(images.c.id).where(is_expired(gallery, role)) for role in ROLES)
    return list(connection.scalars(sa.union_all(*queries))) if gallery.has_retention else []


def remove_expired_images(context: Context, gallery: Gallery) -> None:
    with context.database.read() as connection:
        ids = _list_expired_ids(connection, gallery)
    remove_in_batches(context, gallery, ids, remove_if_expired)


def remove_expired_in_transaction(connection: sa.Connection, locked_gallery: Gallery) -> list[int]:
    """Delete the images that have expired since `remove_expired_images`, and return their ids."""
    ids = _list_expired_ids(connection, locked_gallery)
    for batch in iterate_batches(ids, _BATCH_SIZE):
        remove_if_expired(connection, locked_gallery, batch)
    return ids


@contextmanager
def write_without_expired(
    context: Context, gallery: Gallery
) -> Iterator[tuple[sa.Connection, Gallery]]:
    """Open a transaction with no expired image, which a new hold or retention would restore."""
    remove_expired_images(context, gallery)
    with context.database.write() as connection:
        locked_gallery = lock_gallery(connection, gallery)
        remove_expired_in_transaction(connection, locked_gallery)
        yield connection, locked_gallery
