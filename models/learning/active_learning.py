"""Active learning: selects the pairs for a reviewer to label. See docs/training.md.

A subspace gains most from hard positive pairs, so this selects the hardest pairs of which a
majority are still positive.
"""

from collections.abc import Iterable

import numpy as np

from models.arrays import Floats, Integers, Mask

_NEIGHBOURS = 10
# A "different" answer moves twice as far as a "same", so two thirds converge to "same".
_SKIP_STEP, _MAX_SKIP_FRACTION = 0.01, 0.8


def compute_skip_fraction(answers: Iterable[bool]) -> float:
    """Return the fraction of top-scoring pairs to skip. `answers` is True for each "same"."""
    skip_fraction = 0.0
    for is_same in answers:
        step = _SKIP_STEP if is_same else -2 * _SKIP_STEP
        skip_fraction = min(max(skip_fraction + step, 0), _MAX_SKIP_FRACTION)
    return skip_fraction


def select_review_pairs(
    vectors: Floats, views: Integers, is_unanswered: Mask, skip_fraction: float
) -> Integers:
    """Return disjoint row pairs (P, 2) in review order, starting after the top `skip_fraction`.

    `vectors` (N, D) have unit length, and `is_unanswered` (N, N) masks the pairs with no answer.
    """
    is_candidate = is_unanswered & (views[:, None] != views)
    if not is_candidate.any():
        return np.empty((0, 2), dtype=np.int64)
    cosines = np.where(is_candidate, vectors @ vectors.T, np.float32(-1))
    # Local scaling (Conneau et al., 2018) corrects for hubs, which are near to many images.
    neighbour_count = min(_NEIGHBOURS, len(vectors))
    hubness = np.partition(cosines, -neighbour_count, axis=1)[:, -neighbour_count:].mean(axis=1)
    scores = np.where(is_candidate, 2 * cosines - hubness[:, None] - hubness, -np.inf)
    partners = scores.argmax(axis=1)
    best_scores = scores.max(axis=1)
    used_rows, pairs = set[int](), []
    for row in np.argsort(-best_scores, kind="stable")[: np.isfinite(best_scores).sum()].tolist():
        if used_rows.isdisjoint(pair := (row, int(partners[row]))):
            used_rows.update(pair)
            pairs.append(pair)
    start = int(skip_fraction * len(pairs))
    return np.array(pairs[start:] + pairs[:start][::-1], dtype=np.int64)
