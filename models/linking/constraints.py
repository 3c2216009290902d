"""Must-link and cannot-link constraints between tracks."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from models.arrays import Doubles, Integers


@dataclass(frozen=True)
class Constraints:
    """Linking constraints on T tracks, independent of appearance. Must-links take precedence.

    Attributes:
        cameras: camera numbers, with -1 for none.
        starts: the time of each track's first frame in seconds, or NaN. `ends` is that of its
            last. Two tracks that are in one camera at the same moment are two people.
        identities: identity numbers, with -1 for none. Equal ones must link, others cannot.
        must_link: (P, 2) pairs of track indices that are one person.
        cannot_link: (P, 2) pairs of track indices that are two people.
    """

    cameras: Integers
    starts: Doubles
    ends: Doubles
    identities: Integers
    must_link: Integers = field(default_factory=lambda: np.empty((0, 2), dtype=np.int64))
    cannot_link: Integers = field(default_factory=lambda: np.empty((0, 2), dtype=np.int64))

    @cached_property
    def _intervals(self) -> tuple[Integers, Integers]:
        """Each track's interval on one integer axis, on which cameras are disjoint ranges."""
        is_timed = (self.cameras >= 0) & ~np.isnan(self.starts)
        ranks = np.unique([self.starts, self.ends], return_inverse=True)[1].reshape(2, -1)
        keys = np.where(is_timed, self.cameras * ranks.size + ranks, -1 - np.arange(len(is_timed)))
        return keys[0], keys[1]

    def are_concurrent(self, first_tracks: Integers, second_tracks: Integers) -> bool:
        """Return whether any of `first_tracks` overlaps one of `second_tracks` in one camera."""
        starts, ends = self._intervals
        if len(first_tracks) > len(second_tracks):
            first_tracks, second_tracks = second_tracks, first_tracks
        first_tracks = first_tracks[starts[first_tracks].argsort()]
        latest_ends = np.maximum.accumulate(ends[first_tracks])
        previous_indices = starts[first_tracks].searchsorted(ends[second_tracks], "right") - 1
        return bool(
            (
                (previous_indices >= 0) & (latest_ends[previous_indices] >= starts[second_tracks])
            ).any()
        )


def build_chain_pairs(groups: Integers) -> Integers:
    """Return pairs (P, 2) of indices that connect the elements of each non-negative group."""
    order = np.argsort(groups, kind="stable")
    order = order[groups[order] >= 0]
    pairs = np.column_stack([order[:-1], order[1:]])
    return np.asarray(pairs[groups[pairs[:, 0]] == groups[pairs[:, 1]]])
