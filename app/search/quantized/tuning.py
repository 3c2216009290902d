"""Retrains and calibrates a compressed index, concurrently with searches and writes."""

import logging
from collections.abc import Callable

import numpy as np

from app.runtime.batching import iterate_batches
from app.search.index import Index
from app.search.quantized.codes import DEFAULT_EXPONENT, QuantizedCodes, sample_training_positions
from app.search.quantized.index import QuantizedStore
from models.arrays import Floats, Integers, l2_normalize

_K = 10
_PROBES_PER_KIND = 40
_BLEND_SIZE = 16
_TARGET_RECALL = 0.995
_EXPONENTS = (DEFAULT_EXPONENT, 0.44, 0.38, 0.3, 0.2, 0.1, 0.0)

log = logging.getLogger(__name__)


class IndexTuner:
    def __init__(self, index: Index, store: QuantizedStore) -> None:
        self._index, self._store = index, store
        self._rng = np.random.default_rng(0)
        self._trained_at = self._last_change_count = store.change_count
        self._checked_at: int | None = None
        self._retrained = False

    def tune_index(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Retrain or recalibrate if due. Most of this is deferred during a bulk ingest."""
        store, size = self._store, len(self._index.labels)
        is_ingesting, self._last_change_count = (
            store.change_count - self._last_change_count > size / 500,
            store.change_count,
        )
        if size <= 2 * _K:
            return
        drift = (store.change_count - self._trained_at) / size
        # An index that was built from the database learned its codes from the oldest images.
        has_excess_outliers = store.codes.outlier_count > size / 100 and (
            drift > 0.05 or not self._retrained
        )
        if drift > (0.9 if is_ingesting else 0.5) or has_excess_outliers:
            self._retrain_quantizer(should_stop)
        unchecked_count = (
            size if self._checked_at is None else store.change_count - self._checked_at
        )
        if not is_ingesting and unchecked_count > size / 10:
            self._calibrate_exponent(should_stop)

    def _read_vectors(self, positions: Integers) -> tuple[Integers, Floats]:
        """Return the `positions` that still hold an image, and their vectors."""
        with self._index.lock.read_lock():
            positions = positions[self._index.labels.ids[positions] != 0]
            vectors = self._store.read_vectors(positions)
        is_present = ~np.isnan(vectors[:, 0])
        return (
            (positions, vectors)
            if is_present.all()
            else (positions[is_present], vectors[is_present])
        )

    def _get_live_positions(self) -> Integers:
        with self._index.lock.read_lock():
            return self._index.labels.live.positions

    def _retrain_quantizer(self, should_stop: Callable[[], bool]) -> None:
        store, lock = self._store, self._index.lock
        dirty_positions: list[Integers] = []
        with lock.write_lock():
            store.dirty_positions, initial_change_count = dirty_positions, store.change_count
        try:
            live_positions = self._get_live_positions()
            sample = self._read_vectors(
                sample_training_positions(live_positions, store.codes.dimension)
            )[1]
            if not len(sample):
                return
            codes = QuantizedCodes(sample, self._index.labels.extent)
            codes.exponent = min(codes.exponent, store.codes.exponent)

            def encode_positions(positions: Integers) -> None:
                codes.remove(positions)
                codes.put(*self._read_vectors(positions))

            for batch in iterate_batches(live_positions):
                if should_stop():
                    return
                encode_positions(batch)
            for _ in range(len(dirty_positions)):
                encode_positions(dirty_positions.pop())
            with lock.write_lock():
                for batch in dirty_positions:
                    encode_positions(batch)
                store.codes = codes
            self._trained_at, self._checked_at, self._retrained = initial_change_count, None, True
        finally:
            with lock.write_lock():
                store.dirty_positions = None

    def _sample_probes(self) -> list[Floats]:
        """Sample probes: stored vectors, recent vectors, and blends without near-duplicates."""
        live_positions = self._get_live_positions()
        newest_positions = live_positions[
            np.argsort(self._index.labels.ids[live_positions])[-len(live_positions) // 20 :]
        ]
        stored_probes, recent_probes, blend_inputs = (
            self._read_vectors(self._rng.choice(population, count * _PROBES_PER_KIND))[1]
            for population, count in (
                (live_positions, 1),
                (newest_positions, 1),
                (live_positions, _BLEND_SIZE),
            )
        )
        if not len(blend_inputs):
            return []
        mean = blend_inputs.mean(0)
        blend_weights = self._rng.standard_normal((_PROBES_PER_KIND, len(blend_inputs))) / np.sqrt(
            len(blend_inputs)
        )
        return [
            stored_probes,
            recent_probes,
            l2_normalize(mean + blend_weights @ (blend_inputs - mean)),
        ]

    def _measure_miss_rates(self, probe: Floats) -> list[float]:
        """Return the fraction of the true neighbours of `probe` that each exponent misses."""
        index, probes = self._index, probe[None]
        with index.lock.read_lock():
            live_mask, miss_rates = index.labels.live, [0.0] * len(_EXPONENTS)
            if live_mask.count <= _K:
                return miss_rates
            # Use `_K + 1`, since a stored vector is its own nearest neighbour.
            [all_candidates] = self._store.codes.find_candidates(
                probes, _K + 1, live_mask, exponent=0
            )
            expected_positions = index.rescore_candidates(probe, all_candidates, _K + 1).positions
            for step in range(len(_EXPONENTS) - 1):
                [candidates] = self._store.codes.find_candidates(
                    probes, _K + 1, live_mask, _EXPONENTS[step]
                )
                miss_rates[step] = np.count_nonzero(~np.isin(expected_positions, candidates)) / _K
                if not miss_rates[step]:
                    break
        return miss_rates

    def _calibrate_exponent(self, should_stop: Callable[[], bool]) -> None:
        """Select the largest exponent that reaches `_TARGET_RECALL` against a full scan."""
        initial_change_count, recalls = self._store.change_count, np.ones(len(_EXPONENTS))
        for probes in self._sample_probes():
            miss_rates = [self._measure_miss_rates(probe) for probe in probes if not should_stop()]
            if miss_rates:
                recalls = np.minimum(recalls, 1 - np.mean(miss_rates, axis=0))
        best_index = int(np.argmax(recalls >= _TARGET_RECALL - 1e-9))
        self._store.codes.exponent, self._checked_at = _EXPONENTS[best_index], initial_change_count
        log.debug(
            "An index measured recall@10 %.3f at exponent %s.",
            recalls[best_index],
            _EXPONENTS[best_index],
        )
