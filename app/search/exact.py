"""Vector storage for a small index: in memory, with exhaustive search."""

from collections.abc import Iterator

import numpy as np
lazy import faiss  # Lazy, so that jobs never load it: beside PyTorch it can crash on macOS.

from app.search.growable_arrays import ensure_capacity
from app.search.labels.label_table import FilterMask
from models.arrays import Floats, Integers

# Extra candidates ensure that equal vectors at the result's cutoff are ordered by id.
_EXTRA_CANDIDATE_COUNT = 80
_MIN_PROBES_FOR_MATRIX_PRODUCT = 16
_ROWS_PER_BLOCK = 1024


class ExactStore:
    """Vectors by position. A flat faiss index only appends and deletes, so its rows are mapped."""

    QUERY_BATCH_SIZE = 128

    def __init__(self, dimension: int) -> None:
        # A scan is memory-bound. Half precision changes a cosine by under 0.0001.
        self._index = faiss.IndexScalarQuantizer(
            dimension, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        )
        self._position_by_row: Integers = np.zeros(0, dtype=np.int64)
        # The row plus 1, so that a position with no vector has 0.
        self._row_number_by_position: Integers = np.zeros(0, dtype=np.int64)

    @property
    def bytes_per_vector(self) -> int:
        return int(self._index.code_size)

    def _get_rows(self, positions: Integers) -> Integers:
        return self._row_number_by_position[positions] - 1

    def put(self, positions: Integers, vectors: Floats) -> None:
        codes = np.ascontiguousarray(vectors, dtype=np.float16)
        length = int(positions.max()) + 1
        self._row_number_by_position = ensure_capacity(self._row_number_by_position, length)
        if (is_stored := self._get_rows(positions) >= 0).any():
            # A label update reinserts the same vector, which needs no deletion.
            is_changed = ~is_stored | (self.read_vectors(positions) != codes).any(axis=1)
            positions, codes = positions[is_changed], codes[is_changed]
            self.remove(positions)
        first_row = len(self._position_by_row)
        self._index.add_sa_codes(codes.view(np.uint8))
        self._position_by_row = np.append(self._position_by_row, positions)
        self._row_number_by_position[positions] = first_row + 1 + np.arange(len(positions))

    def remove(self, positions: Integers) -> None:
        rows = self._get_rows(positions)
        if not len(rows := rows[rows >= 0]):
            return
        self._index.remove_ids(rows)  # The remaining rows keep their order.
        self._position_by_row = np.delete(self._position_by_row, rows)
        self._row_number_by_position[positions] = 0
        self._row_number_by_position[self._position_by_row] = 1 + np.arange(self._index.ntotal)

    def read_vectors(self, positions: Integers) -> Floats:
        """Return the vector at each of `positions`, or zeros where there is none."""
        faiss.omp_set_num_threads(1)  # Requests are already concurrent. This is per thread.
        rows = self._get_rows(positions)
        vectors: Floats
        if (is_stored := rows >= 0).all():
            vectors = self._index.reconstruct_batch(rows)
        else:
            vectors = np.zeros((len(rows), self._index.d), dtype=np.float32)
            vectors[is_stored] = self._index.reconstruct_batch(rows[is_stored])
        return vectors

    def find_candidates(
        self, probes: Floats, count: int, filter_mask: FilterMask
    ) -> Iterator[Integers]:
        """For each probe, yield positions that include its nearest `count`."""
        count += _EXTRA_CANDIDATE_COUNT
        if count >= filter_mask.count:
            yield from [filter_mask.positions] * len(probes)
        elif len(probes) >= _MIN_PROBES_FOR_MATRIX_PRODUCT:
            cosines = np.empty((len(probes), filter_mask.count), dtype=np.float32)
            for start in range(0, filter_mask.count, _ROWS_PER_BLOCK):
                block = slice(start, start + _ROWS_PER_BLOCK)
                cosines[:, block] = probes @ self.read_vectors(filter_mask.positions[block]).T
            for row in cosines:
                yield filter_mask.positions[np.argpartition(row, -count)[-count:]]
        else:
            parameters = None
            if filter_mask.count < len(self._position_by_row):
                bitmap = np.packbits(
                    filter_mask.mask.take(self._position_by_row), bitorder="little"
                )
                parameters = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))
            faiss.omp_set_num_threads(1)
            _, rows = self._index.search(probes, count, params=parameters)
            yield from self._position_by_row[rows]
