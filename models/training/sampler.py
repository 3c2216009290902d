"""Samples batches that have a fixed number of images of each group."""

import numpy as np

from models.arrays import Integers


class GroupSampler:
    """Samples groups uniformly, whatever their size, and `images_per_group` rows of each.

    Args:
        groups: (N,) consecutive indices from 0, with -1 for an image that is excluded.
    """

    def __init__(self, groups: Integers, images_per_group: int) -> None:
        rows = np.flatnonzero(groups >= 0)
        rows = rows[np.argsort(groups[rows], kind="stable")]
        self._members = np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1)
        self._images_per_group = images_per_group
        self._pending_groups: list[int] = []

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> Integers:
        """Sample each group once before any is repeated. A small group repeats its rows."""
        group_count = -(-batch_size // self._images_per_group)
        while len(self._pending_groups) < group_count:
            self._pending_groups += rng.permutation(len(self._members)).tolist()
        groups = self._pending_groups[:group_count]
        del self._pending_groups[:group_count]
        shuffled = (rng.permutation(self._members[group]) for group in groups)
        rows = [np.resize(members, self._images_per_group) for members in shuffled]
        return np.concatenate(rows)[:batch_size]
