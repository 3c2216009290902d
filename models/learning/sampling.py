"""Selects training and held-out images when a gallery has more than a job can use."""

import math

import numpy as np
import scipy  # Its submodules load lazily, and most commands use none.

from models.arrays import Integers, Mask
from models.groups import assign_singleton_groups, intersect_groups, rank_within_groups
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN

MIN_VALIDATION_IDENTITIES = 20
_MIN_IDENTITIES_FOR_HOLDOUT, _MAX_HELD_OUT = 8, 250
_IMAGES_PER_ROUND = 16
_MAX_CAMERA_FRACTION = 0.99


def propagate_track_labels(identities: Integers, tracks: Integers) -> Integers:
    """Propagate each track's label to all its frames, unless the track has conflicting labels."""
    groups, is_labelled = assign_singleton_groups(tracks), identities != UNKNOWN
    max_labels = np.full(len(groups), UNKNOWN)
    min_labels = np.full(len(groups), np.iinfo(np.int64).max)
    np.maximum.at(max_labels, groups[is_labelled], identities[is_labelled])
    np.minimum.at(min_labels, groups[is_labelled], identities[is_labelled])
    return np.where((max_labels == min_labels)[groups], max_labels[groups], identities)


def propagate_pair_labels(
    labels: LabelArrays, must_link_pairs: Integers, cannot_link_pairs: Integers
) -> Integers:
    """Assign each connected component of `must_link_pairs` (P, 2) its existing label, or a new one.

    A component with conflicting labels, or with a pair in `cannot_link_pairs`, is left unchanged.
    """
    track_ids, image_count = assign_singleton_groups(labels.tracks), len(labels.tracks)
    if not len(must_link_pairs):
        return labels.identities
    links = scipy.sparse.csr_array(
        (np.ones(len(must_link_pairs)), tuple(track_ids[must_link_pairs].T)),
        (image_count, image_count),
    )
    _, components = scipy.sparse.csgraph.connected_components(links, directed=False)
    groups = components.astype(np.int64)[track_ids]
    conflicting_groups = groups[cannot_link_pairs[:, 0]][
        groups[cannot_link_pairs[:, 0]] == groups[cannot_link_pairs[:, 1]]
    ]
    is_linked = np.isin(groups, groups[must_link_pairs]) & ~np.isin(groups, conflicting_groups)
    identities = propagate_track_labels(labels.identities, np.where(is_linked, groups, UNKNOWN))
    is_unlabelled = is_linked & ~np.isin(groups, groups[identities != UNKNOWN])
    new_ids = np.unique(groups[is_unlabelled], return_inverse=True)[1]
    identities[is_unlabelled] = labels.identities.max() + 1 + new_ids
    return identities


def has_multiple_cameras(cameras: Integers) -> bool:
    """Return True unless one camera has at least 99% of the images."""
    return bool(np.bincount(cameras + 1).max(initial=0) < _MAX_CAMERA_FRACTION * len(cameras))


def get_evaluation_views(labels: LabelArrays, *, cross_camera: bool) -> Integers:
    """Return the ids that must differ in a true match: cameras if `cross_camera`, else tracks."""
    return labels.cameras if cross_camera else assign_singleton_groups(labels.tracks)


def find_multi_view_identities(identities: Integers, views: Integers) -> Integers:
    """Return the identities that appear in at least two `views`."""
    view_identities = identities[rank_within_groups(intersect_groups(identities, views)) == 0]
    unique_ids, counts = np.unique(view_identities, return_counts=True)
    return np.extract((counts > 1) & (unique_ids != UNKNOWN), unique_ids)


def compute_holdout_count(identity_count: int, fraction: float) -> int:
    """Return `fraction` of `identity_count`, raised to the validation minimum if enough remain."""
    if fraction == 0 or identity_count < _MIN_IDENTITIES_FOR_HOLDOUT:
        return 0
    min_count = MIN_VALIDATION_IDENTITIES if identity_count >= 2 * MIN_VALIDATION_IDENTITIES else 2
    return min(max(math.ceil(fraction * identity_count), min_count), _MAX_HELD_OUT)


def subsample_tracks(
    labels: LabelArrays, mask: Mask, max_per_track: int, rng: np.random.Generator
) -> Integers:
    """Return shuffled indices within `mask`, with at most `max_per_track` frames of each track."""
    indices = rng.permutation(np.flatnonzero(mask))
    return indices[
        rank_within_groups(assign_singleton_groups(labels.tracks[indices])) < max_per_track
    ]


def rank_round_robin(identities: Integers, views: Integers) -> Integers:
    """Return each image's rank within its identity, in round-robin order over `views`."""
    order = np.argsort(rank_within_groups(intersect_groups(identities, views)), kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = rank_within_groups(identities[order])
    return ranks


def sort_by_training_priority(
    labels: LabelArrays, hours: Integers, indices: Integers, rng: np.random.Generator
) -> Integers:
    """Sort `indices` so that every prefix is a good training set.

    A uniform sample would rarely contain two images of one identity. Labelled images are therefore
    grouped by identity and unlabelled ones by capture hour, and the two kinds are interleaved.
    """
    identities = labels.identities[indices]
    is_labelled = identities != UNKNOWN
    groups = np.where(is_labelled, identities, assign_singleton_groups(hours[indices]))
    random_keys = rng.random(groups.max(initial=0) + 1)[groups]
    ranks = rank_round_robin(identities, labels.cameras[indices]) * is_labelled
    order = np.lexsort((ranks, random_keys, ranks // _IMAGES_PER_ROUND))
    interleaved_order = np.argsort(
        rank_within_groups(is_labelled[order].astype(np.int64)), kind="stable"
    )
    return indices[order[interleaved_order]]
