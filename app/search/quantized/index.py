"""Vector storage for a large index: codes in memory, and vectors in a file for rescoring."""

from collections.abc import Callable, Iterator

import numpy as np

from app.runtime.batching import iterate_batches
from app.search.labels.label_table import FilterMask, LabelTable
from app.search.quantized.codes import QuantizedCodes
from app.search.quantized.vector_file import VectorFile
from models.arrays import Floats, Integers

# Reads vectors from the database by image id, with NaN for a deleted image.
VectorFetcher = Callable[[Integers], Floats]


class QuantizedStore:
    """Quantized vector storage. A record with an unexpected stamp is read from the database.

    Attributes:
        damaged_positions: positions whose records are missing or corrupt, and need rewriting.
        change_count: the number of insertions and removals.
        dirty_positions: the positions modified during retraining, or None outside it.
    """

    QUERY_BATCH_SIZE = 8

    def __init__(
        self,
        labels: LabelTable,
        codes: QuantizedCodes,
        file: VectorFile,
        fetch_vectors: VectorFetcher,
    ) -> None:
        self._labels, self._fetch_vectors = labels, fetch_vectors
        self.codes, self.file = codes, file
        self.damaged_positions: set[int] = set()
        self.change_count = 0
        self.dirty_positions: list[Integers] | None = None

    @property
    def bytes_per_vector(self) -> int:
        return self.codes.bytes_per_vector

    def _record_change(self, positions: Integers) -> None:
        self.change_count += len(positions)
        if self.dirty_positions is not None:
            self.dirty_positions.append(positions)

    def put(self, positions: Integers, vectors: Floats) -> None:
        labels = self._labels
        self.codes.put(positions, vectors)
        self.file.write(positions, labels.ids[positions], labels.stamps[positions], vectors)
        if self.file.write_failed:
            self.damaged_positions.update(positions.tolist())
        self._record_change(positions)

    def remove(self, positions: Integers) -> None:
        self.codes.remove(positions)
        self.file.zero_records(positions)
        self._record_change(positions)

    def read_vectors(self, positions: Integers) -> Floats:
        stamps, vectors = self.file.read(positions)
        stale_indices = np.flatnonzero(stamps != self._labels.stamps[positions])
        for batch in iterate_batches(stale_indices):
            vectors[batch] = self._fetch_vectors(self._labels.ids[positions[batch]]).astype(
                np.float16
            )
            self.damaged_positions.update(positions[batch].tolist())
        return vectors

    def find_candidates(
        self, probes: Floats, count: int, filter_mask: FilterMask
    ) -> Iterator[Integers]:
        return self.codes.find_candidates(probes, count, filter_mask)
