"""Pairwise constrained k-means (Basu et al. 2004), without listing the pairs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from models.arrays import Integers, Mask
from models.groups import assign_singleton_groups
from models.kernels.pck_means import assign_clusters
from models.training.clustering.pseudo_labels import compact_labels, sum_by_group

_POINTS_PER_BLOCK = 1024
_TOLERANCE = 1e-6
# A point's kind is twice its domain, plus one if it is labeled.
_CANNOT_LINK = np.array([[0, 0, 1, 1], [0, 1, 1, 1], [1, 1, 0, 0], [1, 1, 0, 1]], np.float32)


@dataclass(frozen=True)
class Constraints:
    """Arrays (N,). Points of one group must link, and -1 is no group.

    Points of two groups cannot link if both are `is_labeled`, or if only one is `in_source`.
    """

    groups: Integers
    is_labeled: Mask
    in_source: Mask


def run_pck_means(
    vectors: Tensor,
    initial_labels: Integers,
    constraints: Constraints,
    rng: np.random.Generator,
    *,
    weight: float = 1.0,
    max_iterations: int = 100,
) -> Integers:
    """Minimize ½ Σ |x - μ|², plus `weight` for each constraint that is violated.

    `initial_labels` are consecutive indices from 0. Clusters that become empty are dropped.
    """
    clusters, groups = initial_labels.astype(np.int64), assign_singleton_groups(constraints.groups)
    offsets = np.concatenate([[0], np.bincount(groups).cumsum()])
    members = groups, offsets, np.argsort(groups, kind="stable")
    kinds = 2 * constraints.in_source.astype(np.int64) + constraints.is_labeled
    centers = vectors[:0]
    for _ in range(max_iterations):
        counts = np.zeros((len(_CANNOT_LINK), clusters.max() + 1), np.float32)
        np.add.at(counts, (kinds, clusters), 1)
        previous_centers, sizes = centers, torch.tensor(counts.sum(0), device=vectors.device)
        centers = sum_by_group(vectors, clusters) / sizes[:, None]
        if (
            centers.shape == previous_centers.shape
            and (centers - previous_centers).abs().max() <= _TOLERANCE
        ):
            break
        half_norms, order = centers.square().sum(1) / 2, rng.permutation(len(vectors))
        for points in np.array_split(order, -(-len(order) // _POINTS_PER_BLOCK)):
            costs = (half_norms - vectors[points] @ centers.T).cpu().numpy()
            assign_clusters(points, costs, kinds, _CANNOT_LINK, members, weight, clusters, counts)
        clusters = compact_labels(clusters)
    return clusters
