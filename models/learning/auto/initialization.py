"""Initial ridge factors and fusion weights, estimated without labels.

The criterion is an extractor's tail skew: the sum of an image's maximum and minimum standardised
cosine. It is zero for random scores, and positive for an extractor that separates identities.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize

from models.arrays import Doubles, Floats, Integers, Mask
from models.learning.auto.bands import Band
from models.learning.auto.fusion import Hyperparameters

_MAX_ROWS = 1536
_MIN_CANDIDATES = 2
# Ridge factors, as in `Band.compute_within_covariance`. The last nearly disables learning.
_WEAK_RIDGE, _MEDIUM_RIDGE, _STRONG_RIDGE = 1.0, 6.0, 100.0
# Skew overestimates the test accuracy of a long descriptor relative to a short one.
_BANDED_DISCOUNT = 0.8
_MIN_SKEW = 0.15
# A weak ridge is clearly needed if its skew is this multiple of a medium ridge's.
_CLEAR_SKEW_RATIO = 1.25
_STANDARD_ERRORS = 3
# Shrinks the correlations towards 0, so that two similar extractors split one weight.
_SHRINKAGE = 0.25
# Makes the weights uniform if every extractor's skew is 0.
_SKEW_FLOOR = 0.005


@dataclass(frozen=True)
class _TailSkew:
    """The mean tail skew, its standard error, and the standardised cosines it is computed from."""

    mean: float
    error: float
    scores: Floats


def initialize_hyperparameters(
    bands: Sequence[Band], extractors: Integers, energies: Doubles, views: Integers
) -> tuple[Hyperparameters, Mask]:
    """Estimate hyperparameters without labels. `energies` split an extractor's weight by band.

    Also return which bands clearly need a weak ridge.
    """
    rows = np.arange(min(len(views), _MAX_ROWS))
    is_eligible = views[rows, None] != views[rows]
    is_eligible[is_eligible.sum(axis=1) < _MIN_CANDIDATES] = False
    if not is_eligible.any():
        params = Hyperparameters(1.0, np.full(len(bands), _STRONG_RIDGE), energies / energies.sum())
        return params, np.zeros(len(bands), dtype=bool)
    ridge_factors, skews, needs_weak_ridge = [], [], []
    for extractor in np.unique(extractors):
        indices = np.flatnonzero(extractors == extractor).tolist()
        members = [(bands[index].drop_pairs(), energies[index]) for index in indices]
        factors = _WEAK_RIDGE, _MEDIUM_RIDGE, _STRONG_RIDGE
        weak_skew, medium_skew, strong_skew = (
            _measure_skew(members, is_eligible, factor) for factor in factors
        )
        # Whitening helps only if the leading directions encode lighting and pose.
        if weak_skew.mean < max(_MIN_SKEW, _STANDARD_ERRORS * weak_skew.error):
            ridge_factors.append(_STRONG_RIDGE)
        else:
            ridge_factors.append(
                _MEDIUM_RIDGE if weak_skew.mean < strong_skew.mean else _WEAK_RIDGE
            )
        needs_weak_ridge.append(weak_skew.mean > _CLEAR_SKEW_RATIO * medium_skew.mean)
        # A weak ridge overfits these rows, and would overrate a poor extractor.
        discount = _BANDED_DISCOUNT if len(members) > 1 else 1
        skews.append(replace(medium_skew, mean=medium_skew.mean * discount))
    weights = _fit_fusion_weights(skews)[extractors] * energies
    params = Hyperparameters(1.0, np.array(ridge_factors)[extractors], weights)
    return params, np.array(needs_weak_ridge)[extractors]


def _measure_skew(
    bands: Sequence[tuple[Band, float]], is_eligible: Mask, ridge_factor: float
) -> _TailSkew:
    rows, counts = np.arange(len(is_eligible)), is_eligible.sum(axis=1)
    scores = np.zeros(counts.sum(), dtype=np.float32)
    for band, energy in bands:
        scores += np.float32(energy) * band.compute_cosines(rows, 1, ridge_factor)[is_eligible]
    scores -= scores.mean()
    scores /= max(float(scores.std()), 1e-3)
    starts = (np.cumsum(counts) - counts)[counts > 0]
    skews = np.maximum.reduceat(scores, starts) + np.minimum.reduceat(scores, starts)
    return _TailSkew(float(skews.mean()), float(skews.std() / len(skews) ** 0.5), scores)


def _fit_fusion_weights(skews: Sequence[_TailSkew]) -> Doubles:
    """Solve Fisher's discriminant over extractor scores, with `skews` as the class-mean gaps.

    An extractor that is correlated with others gets a lower weight.
    """
    gaps = np.array([max(skew.mean - skew.error, 0) + _SKEW_FLOOR for skew in skews])
    scores = np.array([skew.scores for skew in skews])
    correlations = (1 - _SHRINKAGE) * (scores @ scores.T).astype(np.float64) / scores.shape[1]
    np.fill_diagonal(correlations, 1)
    factor = linalg.cholesky(correlations)
    weights = optimize.nnls(factor, linalg.solve(factor.T, gaps))[0]
    return np.asarray(weights / weights.sum())
