"""Recall of the quantized index against brute force, on several vector distributions."""

import numpy as np
import pytest

from app.search.labels.label_table import ImageLabels
from app.search.quantized.codes import DEFAULT_EXPONENT
from app.search.quantized.tuning import IndexTuner
from models.arrays import l2_normalize
from tests.app.search.galleries import (
    create_index,
    find_nearest_ids,
    generate_embeddings,
    to_label_columns,
)

VECTOR_COUNT, PROBE_COUNT = 24_000, 60


def generate_uniform_vectors(rng, count):
    return l2_normalize(rng.standard_normal((count, 256), dtype=np.float32))


def generate_track_vectors(rng, count):
    track_centres = generate_embeddings(rng, count // 6 + 1, 128).repeat(6, axis=0)[:count]
    return l2_normalize(
        track_centres + 0.01 * rng.standard_normal(track_centres.shape, dtype=np.float32)
    )


DISTRIBUTIONS = {
    "people": lambda rng, count: generate_embeddings(rng, count, 256),
    "odd dimension": lambda rng, count: generate_embeddings(rng, count, 13),
    "non-negative": lambda rng, count: l2_normalize(generate_embeddings(rng, count, 130).clip(0)),
    "non-zero mean": lambda rng, count: l2_normalize(generate_embeddings(rng, count, 128) + 0.5),
    "uniform": generate_uniform_vectors,
    "tracks": generate_track_vectors,
    "identical": lambda rng, count: l2_normalize(np.ones((count, 8))),
}


def add_vectors(index, vectors, start_offset=0):
    ids = range(start_offset + 1, start_offset + 1 + len(vectors))
    cameras = ["rare" if image_id % 1000 == 0 else str(image_id % 2) for image_id in ids]
    entries = [
        ImageLabels(image_id, None, cameras[offset], None, None, None)
        for offset, image_id in enumerate(ids)
    ]
    index.put(to_label_columns(entries), vectors)


def measure_recall(index, vectors, probes, selection=slice(None), **selector):
    cosines = probes @ vectors.T
    tenth_best_cosine = np.partition(cosines[:, selection], -10)[:, -10:].min(1, keepdims=True)
    result_rows = np.array(find_nearest_ids(index, probes, **selector)) - 1
    return np.mean(
        np.take_along_axis(cosines, result_rows, 1) >= tenth_best_cosine - 1e-4
    )  # Half precision.


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_recall_is_high_with_filters_and_after_removals(tmp_path, distribution):
    probes, vectors = np.split(
        DISTRIBUTIONS[distribution](np.random.default_rng(0), PROBE_COUNT + VECTOR_COUNT),
        [PROBE_COUNT],
    )
    index, ids = create_index(tmp_path, vectors.shape[1], 4000), np.arange(1, VECTOR_COUNT + 1)
    add_vectors(index, vectors[:4000])
    add_vectors(index, vectors[4000:], 4000)
    assert index.compressed
    assert measure_recall(index, vectors, probes) >= 0.99
    assert measure_recall(index, vectors, probes, ids % 2 == 1, camera=["1"]) >= 0.99
    assert measure_recall(index, vectors, probes, ids % 1000 == 0, camera=["rare"]) >= 0.99
    index.remove(ids[ids % 3 == 0])
    assert measure_recall(index, vectors, probes, ids % 3 != 0) >= 0.99


def test_recall_is_high_before_and_after_retraining_on_another_distribution(tmp_path):
    rng = np.random.default_rng(0)
    initial_vectors, shifted_vectors = (
        generate_embeddings(rng, 12_000, 128),
        generate_embeddings(rng, 12_000 + PROBE_COUNT, 128)[:, ::-1],
    )
    index, vectors = (
        create_index(tmp_path, 128, 4000),
        np.vstack([initial_vectors, shifted_vectors[PROBE_COUNT:]]),
    )
    add_vectors(index, initial_vectors)
    tuner = IndexTuner(index, index.store)
    add_vectors(index, shifted_vectors[PROBE_COUNT:], len(initial_vectors))
    assert index.store.codes.outlier_count > 10_000
    assert measure_recall(index, vectors, shifted_vectors[:PROBE_COUNT]) >= 0.99
    tuner.tune_index()
    assert index.store.codes.outlier_count < 100
    assert measure_recall(index, vectors, shifted_vectors[:PROBE_COUNT]) >= 0.99


def test_writes_during_retraining_are_applied_to_the_new_codes(tmp_path):
    vectors, index = (
        generate_embeddings(np.random.default_rng(0), 9000, 64),
        create_index(tmp_path, 64, 300),
    )
    add_vectors(index, vectors[:300])
    tuner, initial_codes, pending_offsets = (
        IndexTuner(index, index.store),
        index.store.codes,
        [8000, 8500],
    )
    add_vectors(index, vectors[300:8000], 300)

    def write_concurrently():
        if pending_offsets:
            start_offset = pending_offsets.pop()
            index.remove(np.arange(start_offset - 7999, start_offset - 7699))
            add_vectors(index, vectors[start_offset : start_offset + 500], start_offset)
        return False

    tuner.tune_index(write_concurrently)
    assert index.store.codes is not initial_codes
    assert find_nearest_ids(index, vectors[8000::10], k=1) == [
        [image_id] for image_id in range(8001, 9001, 10)
    ]


def test_calibration_lengthens_shortlists_when_recall_is_low(tmp_path, monkeypatch):
    monkeypatch.setattr("app.search.quantized.codes._MIN_SHORTLIST_LENGTH", 1)
    monkeypatch.setattr("app.search.quantized.codes._MAX_TAIL_FRACTION", 1)
    probes, vectors = np.split(
        generate_uniform_vectors(np.random.default_rng(0), PROBE_COUNT + 8000), [PROBE_COUNT]
    )
    index = create_index(tmp_path, 256, 4000)
    add_vectors(index, vectors)
    index.store.codes.exponent = DEFAULT_EXPONENT
    assert measure_recall(index, vectors, probes) < 0.9
    IndexTuner(index, index.store).tune_index()
    assert index.store.codes.exponent < DEFAULT_EXPONENT
    assert measure_recall(index, vectors, probes) >= 0.99
