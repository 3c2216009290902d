"""The re-ranker interface, and k-nearest-neighbour masks."""

from abc import ABC, abstractmethod

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from models.arrays import Floats, Integers, Mask


class Reranker(BaseModel, ABC):
    """A re-ranking algorithm and its settings.

    It adds a non-negative bonus to the cosines of the probe's `shortlist` nearest images. The
    remaining images keep their cosine, and therefore their order.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    shortlist: int = Field(default=200, ge=1, le=2000)

    def compute_bonus(
        self, probe: Floats, shortlist_vectors: Floats, edge_bonus: Floats | None = None
    ) -> Floats:
        """Return the bonus (N,) for a unit `probe` (D,) and sorted `shortlist_vectors` (N, D).

        Args:
            edge_bonus: (N + 1, N + 1), to add to the cosines of the graph. The probe comes first.
        """
        nodes = np.vstack([probe, shortlist_vectors])
        cosines = nodes @ nodes.T
        if edge_bonus is not None:
            cosines = np.minimum(cosines + edge_bonus, 1)
        return np.maximum(self._compute_node_bonus(cosines)[1:], 0, dtype=np.float32)

    @abstractmethod
    def _compute_node_bonus(self, cosines: Floats) -> Floats:
        """Return each node's bonus, given a cosine matrix whose first row is the probe's."""


def argsort_neighbours(cosines: Floats) -> Integers:
    """Return each row's indices by descending cosine, itself first even among duplicates."""
    distances = -cosines
    np.fill_diagonal(distances, -np.inf)
    return np.argsort(distances, axis=1)


def build_knn_mask(order: Integers, neighbour_count: int) -> Mask:
    """Return a mask of each node and its `neighbour_count` nearest neighbours in `order`."""
    mask = np.zeros(order.shape, dtype=bool)
    np.put_along_axis(mask, order[:, : neighbour_count + 1], True, axis=1)
    return mask


def build_mutual_knn_mask(order: Integers, neighbour_count: int) -> Mask:
    mask = build_knn_mask(order, neighbour_count)
    return mask & mask.T
