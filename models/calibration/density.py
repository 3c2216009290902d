"""Adjusts a threshold to how common a probe's appearance is at the site.

An impostor with a common appearance scores high against many people, and one with a rare one does
not. This is adaptive score normalisation (Matejka et al. 2017), on the probe's side only, so
that it moves the threshold and leaves scores and their order unchanged.
"""

from dataclasses import dataclass

import numpy as np

from models.arrays import Floats, Mask
from models.calibration.impostor_scores import compute_fisher_z

_COHORT_SIZE = 1024
# The nearest cohort vectors may be the probe's own person, so this many people's are skipped.
_SKIPPED_PERSON_COUNT = 1.5
_MIN_SKIPPED_COUNT = 4
_RANK_RANGE_FACTOR = 4
_WEIGHT = 0.7


def _compute_levels(cosines: Floats, first_rank: int) -> Floats:
    top_cosines = -np.sort(-cosines, axis=-1)[..., first_rank : _RANK_RANGE_FACTOR * first_rank]
    return np.asarray(_WEIGHT * compute_fisher_z(top_cosines).mean(axis=-1), dtype=np.float32)


@dataclass(frozen=True)
class Density:
    """A cohort (N, D) of gallery vectors. Erasure must discard it."""

    cohort: Floats
    first_rank: int
    mean_level: float

    @classmethod
    def fit(
        cls, vectors: Floats, cosines: Floats, is_impostor: Mask, person_count: float
    ) -> tuple[Density, Floats]:
        """Fit to `vectors` (N, D) in random order, and the `cosines` (Q, N) of queries to them.

        Also return the offset of each query, as if its own person were absent.
        """
        cohort, columns = vectors[:_COHORT_SIZE].copy(), np.s_[:, :_COHORT_SIZE]
        rank = max(round(_SKIPPED_PERSON_COUNT * len(cohort) / person_count), _MIN_SKIPPED_COUNT)
        fill_value = np.median(cosines[columns])
        levels = _compute_levels(np.where(is_impostor[columns], cosines[columns], fill_value), rank)
        return cls(cohort, rank, float(levels.mean())), levels - levels.mean()

    def compute_offset(self, vector: Floats) -> float:
        """Return the amount that is added to artanh(threshold) for the probe `vector`."""
        return float(_compute_levels(self.cohort @ vector, self.first_rank)) - self.mean_level
