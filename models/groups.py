"""Operations on arrays of group ids, in which elements with equal ids form a group."""

import numpy as np

from models.arrays import Integers


def rank_within_groups(groups: Integers) -> Integers:
    """Return, for each element, the number of earlier elements with the same group id."""
    order = np.argsort(groups, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return counts


def assign_singleton_groups(groups: Integers) -> Integers:
    """Renumber `groups` from 0, giving each element with a negative id a group of its own."""
    ids = np.where(groups < 0, -1 - np.arange(len(groups)), groups)
    return np.unique(ids, return_inverse=True)[1]


def intersect_groups(first_groups: Integers, second_groups: Integers) -> Integers:
    """Return ids from 0 for the distinct pairs of two group ids. Both must be at least -1."""
    joint_keys = (first_groups + 1) * (second_groups.max(initial=0) + 2) + second_groups + 1
    return np.unique(joint_keys, return_inverse=True)[1]


def get_group_indices(groups: Integers) -> dict[int, Integers]:
    """Map each group id to the ascending indices of its elements."""
    order = np.argsort(groups, kind="stable")
    ids, starts = np.unique(groups[order], return_index=True)
    return dict(zip(ids.tolist(), np.split(order, starts[1:]), strict=False))
