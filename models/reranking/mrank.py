"""Dense manifold ranking (Loy, Liu and Gong, ICIP 2013), the re-ranking step of MKSSL-MRank."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from models.arrays import Doubles, Floats

# The minimum local scale, as a fraction of the median distance.
_MIN_SCALE = 0.004


class MRank(BaseModel):
    """Propagates each probe's score over a graph of the probe and the whole gallery.

    A probe costs a solve of the gallery's size, so this is for benchmarks and not for search.

    Attributes:
        neighbour: the rank of the neighbour whose distance is a node's local scale.
        normalised: f = (I - α D^-½ A D^-½)⁻¹ y, or else f = ((1 - α) / α I + D - A)⁻¹ y.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    alpha: float = Field(default=0.5, gt=0, lt=1)
    neighbour: int = Field(default=7, ge=1)
    normalised: bool = True

    def scores(self, probe_gallery_distances: Floats, gallery_distances: Floats) -> Doubles:
        """Return similarities from squared distances (probes, gallery) and (gallery, gallery)."""
        scores = np.empty(probe_gallery_distances.shape)
        distances = np.zeros((len(gallery_distances) + 1,) * 2)
        distances[1:, 1:] = np.sqrt(gallery_distances.clip(0))
        np.fill_diagonal(distances, 0)
        min_scale = _MIN_SCALE * (np.median(distances[1:, 1:]) or 1.0)
        for row, squared_distances in zip(scores, probe_gallery_distances, strict=True):
            distances[0, 1:] = distances[1:, 0] = np.sqrt(squared_distances.clip(0))
            row[:] = self._propagate_scores(distances, min_scale)[1:]
        return scores

    def _propagate_scores(self, distances: Doubles, min_scale: float) -> Doubles:
        """Return the score of each node of a graph whose first node is the probe."""
        size = len(distances)
        rank = min(self.neighbour, size - 1)
        roots = np.sqrt(np.partition(distances, rank, axis=1)[:, rank])
        affinity = np.exp(-distances / np.maximum(np.outer(roots, roots), min_scale))
        np.fill_diagonal(affinity, 0)
        degrees = affinity.sum(axis=1)
        if self.normalised:
            scale = 1 / np.sqrt(np.maximum(degrees, np.finfo(float).tiny))
            system = np.eye(size) - self.alpha * scale[:, None] * affinity * scale
        else:
            system = np.diag(degrees + (1 - self.alpha) / self.alpha) - affinity
        return np.asarray(np.linalg.solve(system, np.eye(1, size)[0]), dtype=np.float64)
