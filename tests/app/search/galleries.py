"""Builds test indexes and galleries from arrays."""

from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa

from app.database.galleries import find_gallery, lock_gallery, update_gallery
from app.database.images import record_removals
from app.database.tables import galleries, images, models, pack_vector, vectors
from app.schemas.values import Selector
from app.search.exact import ExactStore
from app.search.index import Index
from app.search.labels.label_table import LabelColumns, LabelTable
from app.search.quantized.loading import compress_index
from app.search.quantized.vector_file import VectorFile
from app.search.ranking import Query, SearchOptions, search_index
from app.search.snapshots import SnapshotDirectory, SnapshotSpec
from models.arrays import l2_normalize

SMALL_DIMENSION, SMALL_THRESHOLD = 24, 100


def create_index(directory, dimension, compression_threshold):
    def build_compressed_store(index):
        file = VectorFile(SnapshotDirectory(directory), SnapshotSpec(1, "0", dimension))
        return compress_index(index, file, None, dimension)

    return Index(LabelTable(), ExactStore(dimension), build_compressed_store, compression_threshold)


def to_label_columns(entries):
    ids, identities, cameras, tracks, times, external_ids = zip(*entries, strict=True)
    times = np.array([time and time.replace(tzinfo=None) for time in times], dtype="datetime64[us]")
    names = np.array([identities, cameras, tracks, external_ids], dtype=object)
    track_ids = np.array([abs(hash(key)) for key in zip(cameras, tracks, strict=True)])
    return LabelColumns(
        np.array(ids),
        np.array(ids, dtype=np.uint64) * 2 + 3,
        times.view(np.int64),
        names,
        track_ids,
    )


def generate_embeddings(rng, count, dimension):
    """Generate about ten views per identity, with a realistically decaying variance spectrum."""
    identity_centroids = rng.standard_normal((count // 10 + 1, dimension), dtype=np.float32)
    view_offsets = rng.standard_normal((count, dimension), dtype=np.float32)
    dimension_scales = np.arange(8, 8 + dimension, dtype=np.float32) ** -0.8
    return l2_normalize(
        (identity_centroids[rng.integers(len(identity_centroids), size=count)] + view_offsets)
        * dimension_scales
    )


def generate_vectors(seed, count):
    return generate_embeddings(np.random.default_rng(seed), count, SMALL_DIMENSION)


def count_saved_vectors(directory, expected_vectors):
    """Count the occurrences of `expected_vectors` in the files of `directory`."""
    data = b"".join(path.read_bytes() for path in directory.glob("*"))
    return sum(data.count(vector.astype(np.float16).tobytes()) for vector in expected_vectors)


def find_nearest_ids(index, probes, k=10, **selector):
    results = search_index(
        index, list(map(Query, probes)), Selector(**selector), (), SearchOptions(k, k)
    )
    return [[match.entry.id for match in search_result.matches] for search_result in results]


class GalleryFixture:
    """A gallery in a database, with its expected vectors by image id."""

    def __init__(self, database, dimension):
        self.database, self.dimension, self.vectors = database, dimension, {}
        database.migrate_schema()
        timestamp_column = {"created_at": datetime.now(UTC)}
        with database.write() as connection:
            for name in "ab":
                model = {"name": name, "extractors": [], "cameras": [], "dimension": dimension}
                connection.execute(models.insert(), model | timestamp_column)
            connection.execute(galleries.insert(), {"name": "g", "model": "a"} | timestamp_column)

    @property
    def gallery(self):
        with self.database.read() as connection:
            return find_gallery(connection, "g")

    def add_vectors(self, new_vectors, **labels):
        """Insert `new_vectors` under model `a`, and their negations under model `b`."""
        with self.database.write() as connection:
            locked_gallery = lock_gallery(connection, "g")
            first_id = 1 + (connection.scalar(sa.select(sa.func.max(images.c.id))) or 0)
            ids = list(range(first_id, first_id + len(new_vectors)))
            row = {
                "gallery_id": locked_gallery.id,
                "role": "gallery",
                "revision": locked_gallery.revision,
            }
            row |= {"filename": "", "width": 1, "height": 2, "blank": False}
            row |= {"received_at": datetime.now(UTC), **labels}
            connection.execute(images.insert(), [row | {"id": image_id} for image_id in ids])
            for model, sign in (("a", 1), ("b", -1)):
                packed_vectors = zip(ids, map(pack_vector, sign * new_vectors), strict=True)
                rows = [
                    {"image_id": image_id, "model": model, "data": data}
                    for image_id, data in packed_vectors
                ]
                connection.execute(vectors.insert(), rows)
        self.vectors |= dict(zip(ids, new_vectors, strict=True))
        return ids

    def remove_images(self, ids):
        """Delete the images `ids` and return their vectors."""
        with self.database.write() as connection:
            connection.execute(images.delete().where(images.c.id.in_(ids)))
            record_removals(connection, lock_gallery(connection, "g"), ids)
        return [self.vectors.pop(image_id) for image_id in ids]

    def update_gallery(self, **values):
        with self.database.write() as connection:
            update_gallery(connection, lock_gallery(connection, "g"), **values)

    def assert_index_matches(self, synchronizer):
        """Assert that a search returns every image with the expected cosine. Return the index."""
        probe = l2_normalize(np.arange(1, self.dimension + 1))
        index, search_options = synchronizer.get_index(self.gallery), SearchOptions(10**6, 1)
        [search_result] = search_index(index, [Query(probe)], Selector(), (), search_options)
        assert sorted(match.entry.id for match in search_result.matches) == sorted(self.vectors)
        expected_cosines = [self.vectors[match.entry.id] @ probe for match in search_result.matches]
        np.testing.assert_allclose(
            [match.cosine for match in search_result.matches], expected_cosines, atol=1e-3
        )
        return index
