"""The greedy assignment of PCK-Means, which processes points sequentially."""

import numpy as np

from models.arrays import Floats, Integers
from models.kernels.jit import kernel


@kernel
def assign_clusters(
    points: Integers,
    costs: Floats,
    kinds: Integers,
    cannot_link: Floats,
    groups: tuple[Integers, Integers, Integers],
    weight: float,
    clusters: Integers,
    counts: Floats,
) -> None:
    """Move each of `points` to its minimum-cost cluster, and update `counts` (kinds, K).

    Args:
        costs: (points, K) before the penalties.
        cannot_link: (kinds, kinds) has a 1 where points of two kinds, in two groups, cannot link.
        groups: each point's must-link group, each group's offset, and the concatenated members.
    """
    group_ids, starts, members = groups
    for index, point in enumerate(points):
        kind, group = kinds[point], group_ids[point]
        counts[kind, clusters[point]] -= 1
        violations = np.zeros(costs.shape[1], np.float32)
        for other_kind in range(len(counts)):
            violations += cannot_link[kind, other_kind] * counts[other_kind]
        for member in members[starts[group] : starts[group + 1]]:
            if member != point:  # Joining it satisfies a must-link, and violates no cannot-link.
                violations[clusters[member]] -= 1 + cannot_link[kind, kinds[member]]
        clusters[point] = np.argmin(costs[index] + weight * violations)
        counts[kind, clusters[point]] += 1
