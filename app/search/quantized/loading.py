"""Builds a quantized store from an exact index or from a snapshot."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np

from app.database.tables import unpack_vectors
from app.runtime.batching import iterate_batches
from app.search.index import Index
from app.search.labels.id_map import ABSENT, IdMap
from app.search.labels.label_table import FilterMask, LabelTable
from app.search.quantized import kernels
from app.search.quantized.codes import QuantizedCodes, sample_training_positions
from app.search.quantized.index import QuantizedStore, VectorFetcher
from app.search.quantized.kernels import UInt64Array
from app.search.quantized.vector_file import CORRUPT_STAMP, EMPTY_STAMP, VectorFile
from app.search.snapshots import SnapshotDirectory, SnapshotSpec
from app.search.sync.database_reader import GalleryReader
from models.arrays import Integers, l2_normalize


def compress_index(
    index: Index, file: VectorFile, fetch_vectors: VectorFetcher, dimension: int
) -> QuantizedStore:
    """Build a quantized store from an exact `index`, without blocking searches."""
    live_positions, exact_store = index.labels.live.positions, index.store
    codes = QuantizedCodes(
        exact_store.read_vectors(sample_training_positions(live_positions, dimension)),
        len(live_positions),
    )
    store = QuantizedStore(index.labels, codes, file, fetch_vectors)
    for batch in iterate_batches(live_positions):
        store.put(batch, exact_store.read_vectors(batch))
    return store


def _encode_records(
    file: VectorFile, ids: Integers, dimension: int
) -> tuple[QuantizedCodes | None, UInt64Array]:
    """Return the codes of the valid records in `file`, and the stamp of every record."""
    record_stamps, sample = file.read(sample_training_positions(np.flatnonzero(ids), dimension))
    sample, stamps = sample[record_stamps > CORRUPT_STAMP], np.zeros(len(ids), dtype=np.uint64)
    if len(sample) <= len(record_stamps) // 2:
        return None, stamps
    codes = QuantizedCodes(sample, len(ids))
    for batch in iterate_batches(np.arange(len(ids)), 1024):
        record_stamps, vectors = file.read(batch)
        stamps[batch], is_valid = record_stamps, record_stamps > CORRUPT_STAMP
        codes.put(*((batch, vectors) if is_valid.all() else (batch[is_valid], vectors[is_valid])))
    return codes, stamps


def _read_labels(reader: GalleryReader, ids: Integers) -> tuple[LabelTable, Integers]:
    """Return the labels of `ids` at their positions, and the ids of the gallery's other images."""
    labels, id_map, missing_ids = LabelTable(), IdMap(), [ids[:0]]
    id_map.put(*np.unique(ids, return_index=True))
    for rows in reader.read_labels():
        positions = id_map.get_positions(rows.ids)
        is_listed = positions != ABSENT
        labels.put(positions[is_listed], rows.select_rows(is_listed))
        missing_ids.append(rows.ids[~is_listed])
    return labels, np.concatenate(missing_ids)


def restore_snapshot(
    reader: GalleryReader, snapshots: SnapshotDirectory, spec: SnapshotSpec
) -> tuple[LabelTable, QuantizedStore, Integers] | None:
    """Load a snapshot, validated against the database. Also return the ids missing from it."""
    file = VectorFile(snapshots, spec)
    file.open_existing()
    if not file.snapshot:
        return None
    ids = file.snapshot.read_ids()
    ids = np.pad(ids, (0, max(0, len(file) - len(ids))))
    with ThreadPoolExecutor(1) as pool:
        encoding_future = pool.submit(_encode_records, file, ids, spec.dimension)
        labels, missing_ids = _read_labels(reader, ids)
    codes, stamps = encoding_future.result()
    live_positions = labels.live.positions
    stale_positions = live_positions[labels.stamps[live_positions] != stamps[live_positions]]
    if codes is None or len(stale_positions) == len(live_positions):
        file.delete()
        return None
    missing_ids = np.union1d(missing_ids, labels.ids[stale_positions])
    labels.remove(stale_positions)
    is_orphaned = (stamps != EMPTY_STAMP) | (ids != 0)
    is_orphaned[labels.live.positions] = False
    store = QuantizedStore(labels, codes, file, partial(reader.read_vectors, spec.dimension))
    store.remove(np.flatnonzero(is_orphaned))
    return labels, store, missing_ids


@cache
def compile_kernels() -> None:
    """Compile the kernels before the first search. Numba caches the result."""
    vectors = l2_normalize(np.random.default_rng(0).standard_normal((5120, 8), dtype=np.float32))
    codes = QuantizedCodes(vectors, len(vectors))
    codes.put(np.arange(len(vectors)), vectors)
    list(
        codes.find_candidates(
            vectors[:1], 1, FilterMask.from_mask(np.ones(len(vectors), dtype=np.bool_))
        )
    )
    records = np.zeros((0, 4), dtype=np.uint64)
    kernels.read_records(-1, np.arange(0), records)
    kernels.compute_checksums(records)
    kernels.decode_float16(records.view(np.uint16), 0, 0)
    # Vectors from the database are read-only, which is a separate signature.
    for floats in (vectors, unpack_vectors([bytes(4)])):
        kernels.encode_float16(floats[:0], records.view(np.uint16), 0)
