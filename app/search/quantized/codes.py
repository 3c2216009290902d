"""Two-stage quantization that selects the candidates to rescore at full precision.

A coarse code has 4 bits per leading principal component, and all are scanned. A fine code
has 4 bits per dimension, and is read only for the shortlist from that scan.
"""

from collections.abc import Iterator

import numpy as np

from app.search.growable_arrays import ensure_capacity
from app.search.labels.label_table import FilterMask
from app.search.quantized import kernels
from app.search.quantized.kernels import (
    BLOCK_SIZE,
    CODE_HEADER_WORDS,
    OUTLIER,
    SCORE_BIN_WIDTH,
    UInt16Array,
)
from models.arrays import Floats, Integers, Mask

# For the top k of n filtered vectors, the shortlist has n * (k / n) ** exponent entries.
DEFAULT_EXPONENT = 0.5
_MIN_SHORTLIST_LENGTH = 2000
_EXTRA_CHECK_COUNT, _MAX_TAIL_FRACTION = 20, 0.04
_DEVIATIONS = 4

_TRAINING_VALUES = 2**23
_EXPLAINED_VARIANCE = 0.67
_MIN_COMPONENTS, _MAX_COMPONENTS = 32, 128
_GAUSSIAN_STEP = 0.3352  # The optimal step of 16 levels, in standard deviations (Max, 1960).


def _fit_pca(centred_vectors: Floats) -> tuple[Floats, Floats]:
    """Return the leading principal directions (columns) and variances, by subspace iteration."""
    count = min(_MAX_COMPONENTS, centred_vectors.shape[1])
    basis = np.random.default_rng(0).standard_normal(
        (centred_vectors.shape[1], count), dtype=np.float32
    )
    for _ in range(4):
        basis = np.linalg.qr(centred_vectors.T @ (centred_vectors @ basis))[0]
    projections = centred_vectors @ basis
    variances, rotation = np.linalg.eigh(projections.T @ projections / len(centred_vectors))
    return (basis @ rotation)[:, ::-1].astype(np.float32), variances[::-1].clip(0)


class _CoarseQuantizer:
    """A 4-bit PCA quantizer with an outlier threshold, fitted on a sample of vectors.

    Attributes:
        fidelity: the fraction of inner-product variance that the components explain.
    """

    def __init__(self, sample: Floats) -> None:
        self.mean: Floats = sample.mean(0)
        centred_vectors = sample - self.mean
        directions, variances = _fit_pca(centred_vectors)
        target_variance = (
            _EXPLAINED_VARIANCE * np.vdot(centred_vectors, centred_vectors) / len(centred_vectors)
        )
        count = max(_MIN_COMPONENTS, int(np.searchsorted(variances.cumsum(), target_variance)) + 1)
        self.word_count = -(-min(count, len(variances)) // 4)
        padding = (0, max(0, 4 * self.word_count - len(variances)))
        self._directions = np.pad(directions, ((0, 0), padding))[:, : 4 * self.word_count].copy()
        deviations = np.sqrt(np.pad(variances, padding)[: 4 * self.word_count])
        self._steps = np.maximum(_GAUSSIAN_STEP * deviations, 1e-9)
        subsample = centred_vectors[:: 1 + len(centred_vectors) // 512]
        projections = subsample @ self._directions
        total_energy, explained_energy = (
            np.square(np.triu(rows @ rows.T, 1)).sum() for rows in (subsample, projections)
        )
        self.fidelity = float(min(1, explained_energy / total_energy)) if total_energy else 0.0
        _, biases, losses = self._quantize_vectors(centred_vectors)
        self._min_bias = biases.min()
        self._bias_step = max(1.2 * float(np.ptp(biases)) / 255, 1e-9)
        self._outlier_threshold = 1.1 * np.quantile(losses, 0.999) + 1e-9

    def _quantize_vectors(self, centred_vectors: Floats) -> tuple[UInt16Array, Floats, Floats]:
        """Return the quantization levels, probe-independent score biases and squared errors."""
        projections = centred_vectors @ self._directions
        levels = np.floor(projections / self._steps + 8).clip(0, 15)
        reconstructions = (levels - 7.5) * self._steps
        energy, projected_energy = (
            np.vecdot(centred_vectors, centred_vectors),
            np.vecdot(projections, projections),
        )
        # Near neighbours have correlated residuals, so part of the residual energy is added.
        correction = 0.25 * (energy - projected_energy) + 0.5 * (
            projected_energy - np.vecdot(reconstructions, reconstructions)
        )
        losses = (
            energy
            - projected_energy
            + np.vecdot(projections - reconstructions, projections - reconstructions)
        )
        return levels.astype(np.uint16), centred_vectors @ self.mean + correction, losses

    def encode_vectors(self, centred_vectors: Floats) -> UInt16Array:
        levels, biases, losses = self._quantize_vectors(centred_vectors)
        bias_words = np.rint((biases - self._min_bias) / self._bias_step).clip(0)
        bias_words[(bias_words > 255) | (losses > self._outlier_threshold)] = OUTLIER
        fields = sum(levels[:, field::4] << (4 * field) for field in range(4))
        return np.column_stack([bias_words.astype(np.uint16), fields])

    def compute_weights(self, centred_vectors: Floats) -> UInt16Array:
        """Return the scan's weights, scaled so that scores lie between 0 and `OUTLIER`."""
        unscaled_weights = (centred_vectors @ self._directions) * self._steps
        score_range = OUTLIER - 256 - 8 * unscaled_weights.shape[1]
        scale = score_range / (15 * np.abs(unscaled_weights).sum(1) + 255 * self._bias_step)
        integer_weights = np.rint(unscaled_weights * scale[:, None]).astype(np.int64)
        weights = np.zeros((len(centred_vectors), 1 + self.word_count, 4), dtype=np.int64)
        weights[:, 0, 0] = np.rint(self._bias_step * scale)
        weights[:, 0, 1] = 1 - 15 * np.minimum(integer_weights, 0).sum(1)
        weights[:, 1:] = fields = integer_weights.reshape(len(centred_vectors), -1, 4)
        weights[:, 1:, 1:] -= 16 * fields[:, :, :-1]
        return weights.astype(np.uint16)


def sample_training_positions(positions: Integers, dimension: int) -> Integers:
    count = min(len(positions), max(4096, min(16384, _TRAINING_VALUES // dimension)))
    return np.sort(np.random.default_rng(0).choice(positions, count, replace=False))


def _select_top(scores: Floats, count: int) -> Integers:
    return np.argpartition(scores, -min(count, len(scores)))[-count:]


def _prune_candidates(positions: Integers, scores: Floats, errors: Floats, count: int) -> Integers:
    """Return the `positions` that may be in the top `count`, given their standard `errors`."""
    rank = max(0, len(scores) - count)
    is_candidate: Mask = scores + _DEVIATIONS * errors >= np.partition(scores, rank)[rank]
    return np.sort(positions[is_candidate])


class QuantizedCodes:
    """Coarse and fine codes, indexed by position.

    Attributes:
        exponent: the lower it is, the longer the shortlists. At 0 the coarse scan is skipped.
        outlier_count: the number of outliers, which are on every shortlist.
    """

    def __init__(self, sample: Floats, capacity: int) -> None:
        self._quantizer = _CoarseQuantizer(sample)
        self.dimension, self.outlier_count = sample.shape[1], 0
        self.exponent = DEFAULT_EXPONENT * float(
            np.interp(self._quantizer.fidelity, (0.6, 0.95), (0, 1))
        )
        self._coarse_codes = np.zeros(
            (0, 1 + self._quantizer.word_count, BLOCK_SIZE), dtype=np.uint16
        )
        self._codes = np.zeros(
            (0, CODE_HEADER_WORDS + 2 * -(-sample.shape[1] // 8)), dtype=np.uint16
        )
        self._reserve_capacity(capacity)

    @property
    def bytes_per_vector(self) -> int:
        return int(self._codes.itemsize * (self._codes.shape[1] + self._coarse_codes.shape[1]))

    def _reserve_capacity(self, length: int) -> None:
        self._coarse_codes = ensure_capacity(self._coarse_codes, -(-length // BLOCK_SIZE))
        self._codes = ensure_capacity(self._codes, length)

    def put(self, positions: Integers, vectors: Floats) -> None:
        self._reserve_capacity(int(positions.max(initial=0)) + 1)
        centred_vectors = vectors - self._quantizer.mean
        coarse_codes = self._quantizer.encode_vectors(centred_vectors)
        self._coarse_codes[positions // BLOCK_SIZE, :, positions % BLOCK_SIZE] = coarse_codes
        self.outlier_count += int(np.count_nonzero(coarse_codes[:, 0] == OUTLIER))
        kernels.write_codes(
            centred_vectors, centred_vectors @ self._quantizer.mean, positions, self._codes
        )

    def remove(self, positions: Integers) -> None:
        self._reserve_capacity(int(positions.max(initial=0)) + 1)
        self._coarse_codes[positions // BLOCK_SIZE, :, positions % BLOCK_SIZE] = 0
        self._codes[positions] = 0

    def find_candidates(
        self, probes: Floats, count: int, filter_mask: FilterMask, exponent: float | None = None
    ) -> Iterator[Integers]:
        """For each probe, yield sorted positions that include its nearest `count`."""
        centred_vectors = probes - self._quantizer.mean
        fraction = (count / filter_mask.count) ** (self.exponent if exponent is None else exponent)
        length = max(_MIN_SHORTLIST_LENGTH, 2 * count, int(fraction * filter_mask.count))
        # A scan costs as much as reading the codes of one vector in 40.
        if filter_mask.count <= 2 * length + len(filter_mask.mask) // 40:
            for probe in centred_vectors:
                scores_and_errors = kernels.score_codes(self._codes, filter_mask.positions, probe)
                yield _prune_candidates(filter_mask.positions, *scores_and_errors, count)
            return
        coarse_scores = np.empty((len(probes), len(filter_mask.mask)), dtype=np.uint16)
        kernels.scan_coarse_codes(
            self._coarse_codes,
            self._quantizer.compute_weights(centred_vectors),
            filter_mask.mask,
            coarse_scores,
        )
        for probe, row in zip(centred_vectors, coarse_scores, strict=True):
            yield _prune_candidates(*self._build_shortlist(probe, row, count, length), count)

    def _build_shortlist(
        self, probe: Floats, coarse_scores: UInt16Array, count: int, length: int
    ) -> tuple[Integers, Floats, Floats]:
        """Triple the shortlist's `length` until its second half has few of the top scores."""
        ranks = kernels.estimate_score_ranks(coarse_scores)
        parts, upper_bound, check_count = [], OUTLIER + 1, count + _EXTRA_CHECK_COUNT
        while True:
            lower_bound, middle_score = SCORE_BIN_WIDTH * (
                len(ranks) - 1 - ranks.searchsorted((length, length // 2))
            )
            new_positions = kernels.find_scores_in_range(
                coarse_scores, max(1, lower_bound), upper_bound
            )
            parts.append((new_positions, *kernels.score_codes(self._codes, new_positions, probe)))
            positions, scores, errors = map(np.concatenate, zip(*parts, strict=True))
            if (upper_bound := lower_bound) <= 1:
                return positions, scores, errors
            if len(positions) >= check_count:
                in_tail = (
                    coarse_scores[positions[_select_top(scores, check_count)]]
                    < middle_score + SCORE_BIN_WIDTH
                )
                if np.count_nonzero(in_tail) <= _MAX_TAIL_FRACTION * check_count:
                    return positions, scores, errors
            length *= 3
