"""k-reciprocal re-ranking (Zhong et al., CVPR 2017).

The two functions take square float32 matrices, either dense for search or sparse for training.
"""

from typing import Any

import numpy as np
from pydantic import Field

from models.arrays import Floats
from models.reranking.base import (
    Reranker,
    argsort_neighbours,
    build_knn_mask,
    build_mutual_knn_mask,
)


def expand_reciprocal_sets(full_sets: Any, half_sets: Any) -> Any:
    """Add each member's row of `half_sets` to a row of `full_sets` with two thirds of it (Eq. 4).

    Each row of both is a 0/1 set. The result is positive on the expanded sets.
    """
    is_accepted = 3 * (full_sets @ half_sets) * full_sets > 2 * half_sets.sum(axis=1) * full_sets
    return full_sets + is_accepted @ half_sets


def average_over_neighbours(knn_mask: Any, weights: Any) -> Any:
    """Normalise the rows of `weights`, and average them over each row of `knn_mask` (Eq. 11)."""
    scales = 1 / (knn_mask.sum(axis=1) * weights.sum(axis=1))  # Every row has k neighbours.
    return (knn_mask * scales) @ weights


class KReciprocal(Reranker):
    """Combines distance with the Jaccard distance between sets of reciprocal neighbours.

    The paper uses all probes and the whole gallery; here the nodes are one probe and its
    shortlist. `distance_share` is the paper's lambda.
    """

    k1: int = Field(default=20, ge=1)
    k2: int = Field(default=6, ge=1)
    distance_share: float = Field(default=0.3, gt=0, le=1)

    def _compute_node_bonus(self, cosines: Floats) -> Floats:
        order = argsort_neighbours(cosines)
        squared_distances = (2 - 2 * cosines).clip(0)
        max_distances = squared_distances.max(axis=1, keepdims=True) + 1e-12

        full_sets = build_mutual_knn_mask(order, self.k1).astype(np.float32)
        half_sets = build_mutual_knn_mask(order, round(self.k1 / 2)).astype(np.float32)
        weights = np.exp(-squared_distances / max_distances) * (
            expand_reciprocal_sets(full_sets, half_sets) > 0
        )
        knn_mask = build_knn_mask(order, self.k2 - 1).astype(np.float32)
        weights = average_over_neighbours(knn_mask, weights)

        overlap = np.minimum(weights[0], weights).sum(axis=1)
        # Cosine plus this bonus orders images as the paper's (1 - λ) d_J + λ d does.
        scale = max_distances[0] * (1 - self.distance_share) / (2 * self.distance_share)
        return np.asarray(scale * overlap / (2 - overlap), dtype=np.float32)
