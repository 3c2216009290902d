"""The shared dependencies of the services, opened once per process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from app.database.connection import Database
from app.database.galleries import Gallery, find_gallery, read_gallery_by_id
from app.registry.embedder import Embedder
from app.registry.registry import Registry
from app.search.index import Index
from app.search.sync.synchronizer import IndexSynchronizer
from app.services.gallery_cache import GalleryCache
from app.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    database: Database
    registry: Registry
    embedder: Embedder
    index_synchronizer: IndexSynchronizer
    calibrations: GalleryCache[Any]
    similarities: GalleryCache[Any]

    def get_gallery(self, name: str) -> Gallery:
        with self.database.read() as connection:
            return find_gallery(connection, name)

    def get_gallery_by_id(self, gallery_id: int) -> Gallery:
        with self.database.read() as connection:
            return read_gallery_by_id(connection, gallery_id)

    def reload_gallery(self, gallery: Gallery) -> Gallery:
        return self.get_gallery_by_id(gallery.id)

    def get_index(self, gallery: Gallery) -> Index:
        return self.index_synchronizer.get_index(gallery)


@contextmanager
def open_context(settings: Settings, database: Database | None = None) -> Iterator[Context]:
    """Open the services' dependencies, and apply pending database migrations."""
    # Matrices here are small, so BLAS threads would only busy-wait on cores that requests need.
    with (
        threadpool_limits(1, "blas"),
        closing(database or Database(settings)) as database,
        closing(Embedder()) as embedder,
    ):
        database.migrate_schema()
        yield Context(
            settings,
            database,
            Registry(database, settings),
            embedder,
            IndexSynchronizer(database, settings.data_dir, max_bytes=settings.max_index_bytes),
            GalleryCache(database),
            GalleryCache(database),
        )
