"""Cross-validates ridge factors, the pseudo-pair weight and fusion weights on the training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from models.arrays import Doubles, Floats, Integers, Mask
from models.learning.auto.bands import Band, PairScatter
from models.learning.auto.fusion import Hyperparameters
from models.learning.auto.pair_graphs import Graph
from models.learning.auto.tracklets import Tracklets

MIN_IDENTITIES = 20
_FOLDS = 4
_ROWS_PER_IDENTITY = 4
_ROWS_PER_FOLD = 240
# The first of each is the default, which another must beat by more than its standard error.
_RIDGE_FACTORS = (1.0, 0.3, 100.0)
_PSEUDO_WEIGHTS = (0.3, 0.0, 1.0)
# Strength, in probes, of the prior that keeps the fusion weights near their initial values.
_PRIOR_PROBES = 40.0
# The prior's variance is proportional to the weight, plus this floor, so that 0 can change.
_MIN_PRIOR_VARIANCE = 0.03


@dataclass(frozen=True)
class _Fold:
    """One cross-validation fold of held-out identities.

    Attributes:
        is_held_out: (tracklets,) true for the tracklets of those identities.
        rows: the tracklets that are ranked against each other.
        matches, is_eligible: (rows, rows) each row's true matches, and all its candidates.
    """

    is_held_out: Mask
    rows: Integers
    matches: Mask
    is_eligible: Mask


def _build_folds(tracklets: Tracklets) -> list[_Fold]:
    identities, views, folds = tracklets.identities, tracklets.views, []
    for fold_identities in np.array_split(tracklets.paired_identities, _FOLDS):
        selected_rows: list[int] = []
        for identity in fold_identities:
            members = np.flatnonzero(identities == identity)
            first_indices = np.sort(np.unique(views[members], return_index=True)[1])
            selected_rows.extend(members[first_indices[:_ROWS_PER_IDENTITY]])
            if len(selected_rows) >= _ROWS_PER_FOLD:
                break
        rows = np.array(selected_rows)
        is_eligible = views[rows, None] != views[rows]
        matches = is_eligible & (identities[rows, None] == identities[rows])
        folds.append(_Fold(np.isin(identities, identities[rows]), rows, matches, is_eligible))
    return folds


def _stack_padded[Scalar: np.generic](matrices: Sequence[NDArray[Scalar]]) -> NDArray[Scalar]:
    """Stack square `matrices` vertically, zero-padded to the same width."""
    width = max(map(len, matrices))
    return np.vstack([np.pad(matrix, ((0, 0), (0, width - len(matrix)))) for matrix in matrices])


class CrossValidator:
    """Scores hyperparameters by ranking held-out identities in subspaces fitted without them."""

    def __init__(self, tracklets: Tracklets, pairs: Graph) -> None:
        self._folds = folds = _build_folds(tracklets)
        self._pairs = [Graph(pairs * fold.is_held_out[:, None]) for fold in folds]
        self._matches = _stack_padded([fold.matches for fold in folds])
        self._is_eligible = _stack_padded([fold.is_eligible for fold in folds])

    def select_hyperparameters(
        self, bands: Sequence[Band], extractors: Integers, initial_weights: Doubles
    ) -> Hyperparameters:
        """Select hyperparameters, given each band's extractor index and initial weight."""
        pseudo_weights = (
            _PSEUDO_WEIGHTS if bands[0].pseudo_scatter.image_count else _PSEUDO_WEIGHTS[:1]
        )
        options = [(pseudo_weights[0], factor) for factor in _RIDGE_FACTORS]
        options += [(weight, _RIDGE_FACTORS[0]) for weight in pseudo_weights[1:]]
        cosines = np.stack([self._compute_fold_cosines(band, options) for band in bands], axis=1)
        indices = np.zeros(len(extractors), dtype=np.int64)
        for extractor in np.unique(extractors):
            mask = extractors == extractor
            indices[mask] = self._select_option(cosines[: len(_RIDGE_FACTORS), mask].mean(axis=1))
        weights = self._fit_weights(cosines[indices, np.arange(len(indices))], initial_weights)
        cosines_by_weight = cosines[[0, *range(len(_RIDGE_FACTORS), len(options))]]
        best_index = self._select_option(np.einsum("obpr,b->opr", cosines_by_weight, weights))
        return Hyperparameters(
            pseudo_weights[best_index], np.array(_RIDGE_FACTORS)[indices], weights
        )

    def _compute_fold_cosines(self, band: Band, options: Sequence[tuple[float, float]]) -> Floats:
        """Return the held-out cosines of `band`, with shape (options, probes, candidates)."""
        matrices_by_option: list[list[Floats]] = [[] for _ in options]
        for fold, pairs in zip(self._folds, self._pairs, strict=True):
            train_band = replace(
                band,
                labelled_scatter=band.labelled_scatter - PairScatter.from_graph(band.values, pairs),
            )
            for matrices, option in zip(matrices_by_option, options, strict=True):
                matrices.append(train_band.compute_cosines(fold.rows, *option))
        return np.stack([_stack_padded(matrices) for matrices in matrices_by_option])

    def _compute_losses(self, logits: NDArray[np.floating]) -> tuple[Doubles, Doubles]:
        """Return each probe's cross-entropy against its true matches, and the gradient."""
        log_probabilities = special.log_softmax(np.where(self._is_eligible, logits, -1e9), axis=1)
        targets = self._matches / self._matches.sum(axis=1, keepdims=True)
        return -(targets * log_probabilities).sum(axis=1), np.exp(log_probabilities) - targets

    def _fit_logit_scale(self, cosines: NDArray[np.floating]) -> float:
        result = optimize.minimize_scalar(
            lambda log_scale: self._compute_losses(np.exp(log_scale) * cosines)[0].sum(),
            bounds=(0, 5),
            options={"xatol": 0.03},
        )
        return float(np.exp(result.x))

    def _select_option(self, options: Floats) -> int:
        logits = (self._fit_logit_scale(cosines) * cosines for cosines in options)
        losses = np.array([self._compute_losses(values)[0] for values in logits])
        gains = losses[0] - losses
        # An identity gives about two probes, which are far from independent.
        return int(np.argmax(gains.mean(axis=1) - gains.std(axis=1) * np.sqrt(2 / gains.shape[1])))

    def _fit_weights(self, cosines: Floats, initial_weights: Doubles) -> Doubles:
        centre = initial_weights * self._fit_logit_scale(np.tensordot(initial_weights, cosines, 1))
        precision = _PRIOR_PROBES / (centre.mean() * (centre + _MIN_PRIOR_VARIANCE * centre.mean()))

        def compute_objective(weights: Doubles) -> tuple[float, Doubles]:
            losses, gradients = self._compute_losses(np.tensordot(weights, cosines, 1))
            offset = weights - centre
            total_loss = float(losses.sum() + precision * offset @ offset / 2)
            return total_loss, np.tensordot(cosines, gradients) + precision * offset

        bounds = [(1e-6, None)] * len(centre)
        solution = optimize.minimize(compute_objective, centre, jac=True, bounds=bounds, tol=1e-5).x
        return np.asarray(solution / solution.sum())
