"""One gallery's vectors under one model, stored exactly or quantized according to their count."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from fasteners import ReaderWriterLock

from app.runtime.batching import iterate_batches
from app.search.exact import ExactStore
from app.search.labels.label_table import FilterMask, LabelColumns, LabelTable
from models.arrays import Floats, Integers, Mask
lazy from app.search.quantized.index import (
    QuantizedStore,  # It imports Numba, which is slow to load.
)

type VectorStore = ExactStore | QuantizedStore

# The approximate size at which an exhaustive scan takes as long as the rest of a request.
COMPRESSION_THRESHOLD = 32_768
# The ids, stamp, time and name codes of one image, with a short `external_id`.
_LABEL_BYTES = 120


class Neighbours(NamedTuple):
    """Positions and their cosines, nearest first."""

    positions: Integers
    cosines: Floats

    def select_rows(self, selection: Mask | Integers | slice) -> Neighbours:
        return Neighbours(self.positions[selection], self.cosines[selection])

    def merge_neighbours(self, other: Neighbours) -> Neighbours:
        if not len(self.positions):
            return other
        all_neighbours = Neighbours(
            np.append(self.positions, other.positions), np.append(self.cosines, other.cosines)
        )
        return all_neighbours.select_rows(np.argsort(-all_neighbours.cosines, kind="stable"))


class Index:
    """Vectors and labels, by position.

    Mutating methods acquire the write lock, and must not run concurrently. A reader holds
    `lock.read_lock()` for as long as it uses positions. Waiting writers have priority.

    Attributes:
        result_cache: for results computed from the current contents. Each change replaces it.

    Args:
        compress: builds the quantized store once the index has `compression_threshold` vectors.
    """

    def __init__(
        self,
        labels: LabelTable,
        store: VectorStore,
        compress: Callable[[Index], QuantizedStore],
        compression_threshold: int = COMPRESSION_THRESHOLD,
    ) -> None:
        self.lock = ReaderWriterLock()
        self.labels, self.store, self.compression_threshold = labels, store, compression_threshold
        self._compress = compress
        self.result_cache: dict[Hashable, Any] = {}

    @property
    def compressed(self) -> QuantizedStore | None:
        return None if isinstance(self.store, ExactStore) else self.store

    @property
    def byte_count(self) -> int:
        """An estimate of the memory in use."""
        return self.labels.extent * (_LABEL_BYTES + self.store.bytes_per_vector)

    def put(self, rows: LabelColumns, vectors: Floats) -> None:
        """Insert images, replacing any with the same ids."""
        if not len(rows.ids):
            return
        with self.lock.write_lock():
            positions = self.labels.allocate_positions(rows.ids)
            self.labels.put(positions, rows)
            self.store.put(positions, vectors)
            self.result_cache = {}
        if not self.compressed and len(self.labels) >= self.compression_threshold:
            store = self._compress(self)
            with self.lock.write_lock():
                self.store = store

    def remove(self, ids: Integers) -> None:
        for batch in iterate_batches(np.unique(self.labels.get_positions(ids)), 16_384):
            with self.lock.write_lock():
                self.labels.remove(batch)
                self.store.remove(batch)
                self.result_cache = {}

    def find_nearest(self, probes: Floats, count: int, filter_mask: FilterMask) -> list[Neighbours]:
        """Return each probe's `count` nearest neighbours in the non-empty `filter_mask`."""
        count = min(count, filter_mask.count)
        candidates = self.store.find_candidates(probes, count, filter_mask)
        return [
            self.rescore_candidates(*pair, count) for pair in zip(probes, candidates, strict=True)
        ]

    def rescore_candidates(self, probe: Floats, positions: Integers, count: int) -> Neighbours:
        # Unlike BLAS, einsum gives equal vectors equal scores at any row offset.
        cosine_batches = [
            np.einsum("ij,j->i", self.store.read_vectors(batch), probe)
            for batch in iterate_batches(positions)
        ]
        cosines = np.concatenate(cosine_batches)
        order = np.lexsort((self.labels.ids[positions], -cosines))[:count]
        order = order[~np.isnan(cosines[order])]  # Erased since the search began.
        return Neighbours(positions[order], np.minimum(cosines[order], 1))
