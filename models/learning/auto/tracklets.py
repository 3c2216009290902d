"""Groups images into tracklets, so that a sequence of near-duplicate frames counts once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.arrays import Floats, Integers, l2_normalize
from models.learning.auto.pair_graphs import assign_unique_ids, group_near_duplicates
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN

_COMPARED_COORDINATES = 128


def factorize_keys(*keys: Integers) -> Integers:
    """Return an id for each row's combination of `keys`, numbered in order of first occurrence."""
    _, first_indices, inverse = np.unique(
        np.column_stack(keys), axis=0, return_index=True, return_inverse=True
    )
    return np.argsort(np.argsort(first_indices))[inverse]


@dataclass(frozen=True)
class Tracklets:
    """Image groups: each is a track, a set of untracked near-duplicates, or a single image.

    Attributes:
        tracklet_ids: (N,) each image's tracklet.
        identities, cameras: (tracklets,). With only one camera, `cameras` is all `UNKNOWN`.
        different: (P, 2) cannot-link pairs of tracklets.
    """

    tracklet_ids: Integers
    identities: Integers
    cameras: Integers
    different: Integers

    @classmethod
    def from_images(
        cls, labels: LabelArrays, coordinates: Sequence[Floats], rng: np.random.Generator
    ) -> Tracklets:
        untracked_rows = np.flatnonzero(labels.tracks == UNKNOWN)
        vectors = l2_normalize(
            np.hstack([_whiten_partially(band)[untracked_rows] for band in coordinates])
        )
        groups = labels.tracks.copy()
        groups[untracked_rows] = -1 - group_near_duplicates(
            vectors, labels.cameras[untracked_rows], rng
        )
        groups = factorize_keys(groups)
        # A frame's label propagates to its group. A group with two labels is split.
        group_labels = np.full(len(groups), UNKNOWN)
        labelled_rows = np.flatnonzero(labels.identities != UNKNOWN)
        group_ids, first_indices = np.unique(groups[labelled_rows], return_index=True)
        group_labels[group_ids] = labels.identities[labelled_rows[first_indices]]
        identities = np.where(labels.identities == UNKNOWN, group_labels[groups], labels.identities)
        ids = factorize_keys(groups, identities, labels.cameras)
        rows = np.unique(ids, return_index=True)[1]
        cameras = labels.cameras[rows] if np.ptp(labels.cameras) else np.full(len(rows), UNKNOWN)
        return cls(ids, identities[rows], cameras, ids[labels.different])

    @cached_property
    def views(self) -> Integers:
        """Each tracklet's view id. Only tracklets with different view ids form a training pair."""
        return assign_unique_ids(self.cameras)

    @cached_property
    def paired_identities(self) -> Integers:
        """The identities that are labelled in at least two views, in order of first occurrence."""
        pairs = np.unique(np.column_stack([self.identities, self.views]), axis=0)
        identities, counts = np.unique(pairs[:, 0], return_counts=True)
        multi_view_ids = identities[(counts > 1) & (identities != UNKNOWN)]
        paired_ids = self.identities[np.isin(self.identities, multi_view_ids)]
        return paired_ids[np.sort(np.unique(paired_ids, return_index=True)[1])]


def _whiten_partially(coordinates: Floats) -> Floats:
    """Partly whiten `coordinates`, since two identities can agree in the leading directions."""
    leading_coordinates = coordinates[:, :_COMPARED_COORDINATES]
    variances = leading_coordinates.var(axis=0)
    return l2_normalize(leading_coordinates / np.sqrt(variances + variances.mean() + 1e-12))
