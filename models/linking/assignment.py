"""Matches new clusters of tracks to existing people, so that person ids stay stable."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from models.arrays import Integers, Mask
from models.groups import get_group_indices


@dataclass(frozen=True)
class Assignment:
    """One cluster.

    Attributes:
        tracks: the indices of its tracks.
        person_ids: the existing people that it continues, or none for a new person. The first
            keeps its id, and the others merge into it.
    """

    tracks: Integers
    person_ids: list[int]


def assign_people(clusters: Integers, person_ids: Integers, is_pinned: Mask) -> list[Assignment]:
    """Return an assignment for each cluster, in order of their first tracks.

    A person continues in the cluster that has its pinned tracks, or else most of its tracks. Of
    several people in one cluster, the one with most tracks there keeps its id, and then the oldest.

    Args:
        person_ids: (T,) each track's current person, or -1.
    """
    has_person = person_ids >= 0
    pairs = np.column_stack([person_ids, clusters])
    overlaps = Counter(map(tuple, pairs[has_person].tolist()))
    pinned_pairs = set(map(tuple, pairs[has_person & is_pinned].tolist()))
    person_ids_by_cluster: defaultdict[int, list[int]] = defaultdict(list)
    main_clusters: dict[int, int] = {}
    for person_id, cluster in sorted(
        overlaps, key=lambda pair: (pair not in pinned_pairs, -overlaps[pair])
    ):
        main_clusters.setdefault(person_id, cluster)
    for person_id, cluster in sorted(
        main_clusters.items(), key=lambda pair: (-overlaps[pair], pair)
    ):
        person_ids_by_cluster[cluster].append(person_id)
    groups = sorted(get_group_indices(clusters).items(), key=lambda item: item[1][0])
    return [Assignment(tracks, person_ids_by_cluster[cluster]) for cluster, tracks in groups]
