"""Manifold ranking (Zhou et al., NIPS 2003; Loy, Liu and Gong, ICIP 2013)."""

import numpy as np
from pydantic import Field

from models.arrays import Floats
from models.reranking.base import Reranker, argsort_neighbours, build_mutual_knn_mask


class Manifold(Reranker):
    """Propagates the probe's score over a graph of mutual neighbours: f = (I - alpha S)⁻¹ y.

    The papers use a dense graph of the whole gallery. This one is sparse and spans the shortlist,
    and y also holds the probe's `seeds` nearest images.
    """

    neighbours: int = Field(default=8, ge=1)
    seeds: int = Field(default=2, ge=0)
    alpha: float = Field(default=0.95, gt=0, lt=1)
    power: float = Field(default=6, gt=0)

    def _compute_node_bonus(self, cosines: Floats) -> Floats:
        edges = build_mutual_knn_mask(argsort_neighbours(cosines), self.neighbours)
        np.fill_diagonal(edges, False)
        affinity = np.zeros_like(cosines)
        affinity[edges] = cosines[edges].clip(0) ** self.power
        scale = 1 / np.sqrt(affinity.sum(axis=1) + 1e-12)
        system = np.eye(len(cosines), dtype=np.float32)
        system -= self.alpha * scale[:, None] * affinity * scale
        seed_scores = np.zeros(len(cosines), dtype=np.float32)
        seed_scores[: self.seeds + 1] = cosines[0, : self.seeds + 1].clip(0) ** self.power
        return np.asarray(np.linalg.solve(system, seed_scores), dtype=np.float32)
