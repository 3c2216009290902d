"""Assigns pseudo-labels by DBSCAN, subject to the known identity labels and tracks."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from models.arrays import Doubles, Floats, Integers
from models.errors import TrainingError
from models.estimator import Metrics
from models.groups import intersect_groups
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN
from models.training.clustering.neighbors import compute_jaccard_distances, find_nearest_neighbors
from models.transitions.fitting import compute_weight, fit_transitions
from models.transitions.model import Observations, TransitionModel


@dataclass(frozen=True)
class _Neighborhood:
    """Clustering parameters that suit a certain number of images per identity."""

    k1: int
    k2: int
    min_samples: int
    radii: tuple[float, ...]


_WIDE = _Neighborhood(20, 6, 4, (0.4, 0.45, 0.5, 0.55, 0.6, 0.65))
_NARROW = _Neighborhood(6, 2, 2, (0.4, 0.45, 0.5, 0.55))
_MIN_FRACTION_OF_PEAK = 0.9
# A camera's mean has the same weight as the overall mean once it has this many images.
_SHRINKAGE_COUNT = 20
_MAX_CLUSTER_FRACTION = 0.9
_RESCORED_NEIGHBORS = 128
# At the weight of a search, travel times split a person into separate visits.
_TRAVEL_TIME_DISCOUNT = 2 / 3


@dataclass(frozen=True)
class Clusters:
    """`labels` (N,) are consecutive indices from 0, with -1 for an outlier.

    Attributes:
        camera_pair_count: the number of camera pairs whose travel times were used.
    """

    labels: Integers
    radius: float
    neighbor_count: int
    camera_pair_count: int = 0

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def outlier_count(self) -> int:
        return int((self.labels < 0).sum())

    @property
    def metrics(self) -> Metrics:
        counts = {"clusters": self.count, "outliers": self.outlier_count}
        if self.camera_pair_count:
            counts["camera_pairs"] = self.camera_pair_count
        return counts | {"radius": self.radius, "neighbours": self.neighbor_count}


def sum_by_group(vectors: Tensor, groups: Integers) -> Tensor:
    sums = vectors.new_zeros(int(groups.max()) + 1, vectors.shape[1])
    return sums.index_add_(0, torch.tensor(groups, device=vectors.device), vectors)


def center_by_camera(vectors: Tensor, cameras: Integers) -> Tensor:
    """Subtract each camera's mean, shrunk towards the overall mean, and normalize."""
    groups, centered = cameras + 1, vectors - vectors.mean(0)
    counts = torch.tensor(np.bincount(groups) + _SHRINKAGE_COUNT, device=vectors.device)
    means = sum_by_group(centered, groups) / counts[:, None]
    return functional.normalize(centered - means[groups])


def compact_labels(labels: Integers) -> Integers:
    """Renumber `labels` from 0 without gaps, and keep -1."""
    return np.unique(np.append(labels, -1), return_inverse=True)[1][:-1] - 1


def run_dbscan(distances: sparse.csr_array, radius: float, min_samples: int) -> Integers:
    """Return DBSCAN's labels, from the connected components of the core points.

    Every row of `distances` must store its own point. scikit-learn's per-row Python loop would
    leave a GPU idle for seconds in each round.
    """
    count, edges = distances.shape[0], distances.tocoo()
    rows, columns = (indices[edges.data <= radius] for indices in edges.coords)
    is_core = np.bincount(rows, minlength=count) >= min_samples
    rows, columns = rows[is_core[rows]], columns[is_core[rows]]
    core_edges = rows[is_core[columns]], columns[is_core[columns]]
    graph = sparse.coo_array((np.ones(len(core_edges[0])), core_edges), shape=(count, count))
    components = connected_components(graph, directed=False)[1]
    labels = np.full(count, count)
    np.minimum.at(labels, columns, components[rows])
    return compact_labels(np.where(labels < count, labels, -1))


def _cluster_at_radius(
    distances: sparse.csr_array, neighborhood: _Neighborhood, radius: float
) -> Clusters:
    return Clusters(
        run_dbscan(distances, radius, neighborhood.min_samples), radius, neighborhood.k1
    )


def _cluster_at_best_radius(distances: sparse.csr_array, neighborhood: _Neighborhood) -> Clusters:
    """Use the largest radius before chaining reduces the cluster count from its peak."""
    results = [_cluster_at_radius(distances, neighborhood, radius) for radius in neighborhood.radii]
    min_count = _MIN_FRACTION_OF_PEAK * max(clusters.count for clusters in results)
    return [clusters for clusters in results if clusters.count >= min_count][-1]


def _cluster_neighbors(
    neighbors: tuple[Integers, Floats], radius: float | None, previous_k1: float
) -> Clusters:
    neighbors, count = (neighbors[0][:, : _WIDE.k1], neighbors[1][:, : _WIDE.k1]), len(neighbors[0])
    wide_distances = compute_jaccard_distances(*neighbors, _WIDE.k1, _WIDE.k2)
    if radius:
        return _cluster_at_radius(wide_distances, _WIDE, radius)
    narrow_distances = compute_jaccard_distances(*neighbors, _NARROW.k1, _NARROW.k2)
    narrow = _cluster_at_best_radius(narrow_distances, _NARROW)
    # Training tightens the narrow clusters, after which wide neighborhoods would merge identities.
    if previous_k1 == _NARROW.k1:
        return narrow
    wide = _cluster_at_best_radius(wide_distances, _WIDE)
    # With few images per identity, wide neighborhoods give few clusters and many outliers, or
    # narrow ones give almost no outliers.
    is_too_wide = wide.count < narrow.count / 5 and wide.outlier_count > count / 4
    return narrow if is_too_wide or narrow.outlier_count < count / 50 else wide


def _rescore_neighbors(
    indices: Integers, cosines: Floats, observations: Observations, transitions: TransitionModel
) -> tuple[Integers, Floats]:
    """Add the evidence of travel times to `cosines`, and sort again. A row itself stays first."""
    scores = cosines + transitions.compute_edge_bonus(observations[:, None], observations[indices])
    scores[:, 0] = scores.max(axis=1)
    order = np.argsort(-scores, axis=1, kind="stable")
    return np.take_along_axis(indices, order, axis=1), np.take_along_axis(scores, order, axis=1)


def _cluster_vectors(
    vectors: Tensor, observations: Observations, radius: float | None, previous_k1: float
) -> Clusters:
    """Cluster by appearance, and again with the travel times of those clusters, if informative."""
    has_times = len(np.unique(observations.cameras[observations.is_complete])) > 1
    neighbors = find_nearest_neighbors(vectors, _RESCORED_NEIGHBORS if has_times else _WIDE.k1)
    clusters = _cluster_neighbors(neighbors, radius, previous_k1)
    if not has_times:
        return clusters
    weight = _TRAVEL_TIME_DISCOUNT * compute_weight(vectors.cpu().numpy())
    transitions = fit_transitions(observations, clusters.labels, weight=weight)
    if not (pair_count := sum(pair.first != pair.second for pair in transitions.pairs)):
        return clusters
    indices, scores = _rescore_neighbors(*neighbors, observations, transitions)
    # Times change the order of the neighbors, and not the number of images per identity.
    neighborhood = _NARROW if clusters.neighbor_count == _NARROW.k1 else _WIDE
    indices, scores = indices[:, : neighborhood.k1], scores[:, : neighborhood.k1]
    distances = compute_jaccard_distances(indices, scores, neighborhood.k1, neighborhood.k2)
    clusters = (
        _cluster_at_radius(distances, neighborhood, radius)
        if radius
        else _cluster_at_best_radius(distances, neighborhood)
    )
    return replace(clusters, camera_pair_count=pair_count)


def _assign_tracklets(vectors: Tensor, labels: LabelArrays) -> Integers:
    """Return an index that the frames of a track share, as do duplicates of an image."""
    # Rows are compared by a few random projections, which is far cheaper than sorting them whole.
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(3, vectors.shape[1], generator=generator).to(vectors.device)
    hashes = torch.stack([(vectors * row).sum(1, dtype=torch.float64) for row in directions], 1)
    duplicates = np.unique(hashes.float().cpu().numpy(), axis=0, return_inverse=True)[1]
    tracks = labels.tracks
    groups = np.where(tracks == UNKNOWN, tracks.max() + 1 + duplicates, tracks)
    return intersect_groups(groups, labels.identities)


def _apply_identities(vectors: Tensor, clusters: Integers, identities: Integers) -> Integers:
    """Assign labeled rows their identity, and the rest of their cluster that of the nearest one."""
    is_labeled = identities != UNKNOWN
    labels = np.where(is_labeled, identities, clusters + (clusters >= 0) * (identities.max() + 1))
    for cluster in np.intersect1d(clusters[is_labeled], clusters[~is_labeled & (clusters >= 0)]):
        labeled_rows = np.flatnonzero((clusters == cluster) & is_labeled)
        unlabeled_rows = np.flatnonzero((clusters == cluster) & ~is_labeled)
        for rows in np.array_split(unlabeled_rows, -(-len(unlabeled_rows) // 1024)):
            nearest = (vectors[rows] @ vectors[labeled_rows].T).argmax(1).cpu().numpy()
            labels[rows] = identities[labeled_rows[nearest]]
    return labels


def cluster_images(
    vectors: Tensor,
    labels: LabelArrays,
    radius: float | None = None,
    previous_k1: float = 0,
    times: Doubles | None = None,
) -> Clusters:
    """Cluster unit `vectors` (N, D). A track counts as one image, and is never an outlier.

    Args:
        previous_k1: the `neighbor_count` of the previous round's result.
        times: (N,) capture times in seconds, or NaN.
    """
    tracklets = _assign_tracklets(vectors, labels)
    means = functional.normalize(sum_by_group(vectors, tracklets))
    first_rows = np.unique(tracklets, return_index=True)[1]
    times = np.full(len(vectors), np.nan) if times is None else times
    observations = Observations(labels.cameras, times)[first_rows]
    initial = _cluster_vectors(means, observations, radius, previous_k1)
    assignments = _apply_identities(means, initial.labels, labels.identities[first_rows])
    is_lone_track = (assignments < 0) & (np.bincount(tracklets) > 1)
    assignments[is_lone_track] = assignments.max() + 1 + np.arange(is_lone_track.sum())
    cluster_labels = compact_labels(assignments)[tracklets]
    sizes = np.bincount(cluster_labels + 1)[1:]
    if not len(sizes):
        raise TrainingError(
            f"self-training found no cluster among {len(vectors)} images: it needs several images "
            "of each person. Add images, or use the method auto"
        )
    if sizes.max() > _MAX_CLUSTER_FRACTION * sizes.sum():
        raise TrainingError(
            f"self-training collapsed: {sizes.max()} of {len(vectors)} images fell into one "
            "cluster, so they may be duplicates, blank, or of one person. Use images of many people"
        )
    return replace(initial, labels=cluster_labels)
