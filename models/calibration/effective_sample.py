"""Estimates the effective size of a sample of correlated images.

Frames of one person and duplicates of one crop are correlated, so the number of images overstates
it. Distances are cosine distances relative to the sample's own, so no constant is model-specific.
"""

import numpy as np
import scipy  # Submodules load on first use.

from models.arrays import Floats, Integers, Mask, l2_normalize
from models.groups import assign_singleton_groups, rank_within_groups
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN

_DIVERSE_IMAGE_COUNT = 32
_DUPLICATE_DISTANCE_RATIO = 0.15
_MAX_DUPLICATE_SEEDS = 256
_MIN_DUPLICATE_COUNT = 4
_MIN_OUTLIER_GROUPS = 8
_OUTLIER_GROUP_FRACTION = 0.1
_OUTLIER_SIZE_FACTOR = 3
_MIN_CLUSTER_COSINE = 0.3


def _estimate_impostor_distance(vectors: Floats) -> float:
    """Return the lower quartile of the distances within a farthest-first traversal.

    The traversal visits one image of each set of duplicates, however large the set is.
    """
    indices, max_cosines = [0], vectors @ vectors[0]
    for _ in range(min(len(vectors), _DIVERSE_IMAGE_COUNT) - 1):
        indices.append(int(max_cosines.argmin()))
        max_cosines = np.maximum(max_cosines, vectors @ vectors[indices[-1]])
    cosines = vectors[indices] @ vectors[indices].T
    return float(1 - np.quantile(cosines[np.triu_indices(len(indices), 1)], 0.75))


def _group_duplicates(vectors: Floats, cameras: Integers) -> Integers:
    """Return a group id for each of the unit vectors (N, D), which are in random order.

    Exact and noisy duplicates from one camera share an id. A group must be isolated: doubling
    its radius adds few images, which distinguishes it from a dense region of similar people.
    """
    groups = np.full(len(vectors), UNKNOWN)
    if len(vectors) >= _MIN_DUPLICATE_COUNT:
        radius = max(_DUPLICATE_DISTANCE_RATIO * _estimate_impostor_distance(vectors), 1e-4)
        cosines = vectors[:_MAX_DUPLICATE_SEEDS] @ vectors.T
        is_duplicate = (cosines >= 1 - radius) & (cameras[: len(cosines), None] == cameras)
        for seed in np.flatnonzero(is_duplicate.sum(axis=1) >= _MIN_DUPLICATE_COUNT):
            if groups[seed] != UNKNOWN:
                continue
            is_neighbour = (cosines[seed] >= 1 - 2 * radius) & (cameras == cameras[seed])
            if is_duplicate[seed].sum() >= 0.75 * is_neighbour.sum():
                groups[is_neighbour] = seed
    return assign_singleton_groups(groups)


def group_by_person(labels: LabelArrays) -> Integers:
    """Return a group id for each image: by identity, else by track, else a singleton."""
    identity_groups = labels.identities + len(labels.identities)
    is_labelled = labels.identities != UNKNOWN
    return assign_singleton_groups(
        np.where(is_labelled, identity_groups, assign_singleton_groups(labels.tracks))
    )


def _truncate_large_groups(groups: Integers) -> Mask:
    """Select the first images of each group, up to a multiple of the size of a large group.

    Only outliers are truncated, so a gallery in which all tracks are long keeps all its frames.
    """
    sizes = -np.sort(-np.unique(groups, return_counts=True)[1])
    rank = max(int(_OUTLIER_GROUP_FRACTION * len(sizes)), _MIN_OUTLIER_GROUPS)
    return rank_within_groups(groups) < _OUTLIER_SIZE_FACTOR * int(sizes[min(rank, len(sizes) - 1)])


def select_balanced(vectors: Floats, labels: LabelArrays) -> Integers:
    """Return the indices of a subsample in which no crop, track or identity dominates."""
    indices = np.arange(len(vectors))
    if len(indices):
        for groups in (_group_duplicates(vectors, labels.cameras), group_by_person(labels)):
            indices = indices[_truncate_large_groups(groups[indices])]
    return indices


def cluster_by_appearance(vectors: Floats) -> Integers:
    """Return cluster ids from average linkage of the centred vectors (N, D), for N > 1.

    Similar people share a cluster, so the clusters undercount a large population.
    """
    centred_vectors = l2_normalize(vectors - vectors.mean(axis=0))
    distances = (1 - centred_vectors @ centred_vectors.T)[np.triu_indices(len(vectors), 1)].clip(0)
    tree = scipy.cluster.hierarchy.linkage(distances, "average")
    clusters = scipy.cluster.hierarchy.fcluster(tree, 1 - _MIN_CLUSTER_COSINE, "distance")
    return np.asarray(clusters, dtype=np.int64)


def count_effective_groups(groups: Integers) -> float:
    """Return Kish's effective sample size: the number of groups, if their sizes are equal."""
    sizes = np.unique(groups, return_counts=True)[1]
    return len(groups) ** 2 / max(int(sizes @ sizes), 1)
