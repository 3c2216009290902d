"""Constrained average linkage over a sparse graph of candidates, by nearest-neighbor chains.

The mean inner product between two clusters is the inner product of their means, so every score is
exact, and only the choice of candidates is approximate.
"""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from models.arrays import Floats, Integers
from models.linking.constraints import Constraints, build_chain_pairs
from models.linking.neighbors import ProgressCallback, find_neighbors

# Maps two arrays of track indices to an amount that is added to each pair's similarity.
type PairScore = Callable[[Integers, Integers], Floats]

_NEIGHBOR_COUNT = 32
_MAX_CANDIDATES = 64
# Up to this many tracks, every pair is a candidate.
_MAX_DENSE_COUNT = 256
# Another round of candidates follows one that merged more than this fraction of the clusters.
_MIN_MERGED_FRACTION = 0.01


class _Clusters:
    """A partition of tracks. A cluster is identified by the index of one of its tracks."""

    def __init__(self, vectors: Floats, constraints: Constraints, threshold: float) -> None:
        track_count = len(vectors)
        self.labels = np.arange(track_count)
        self.means = vectors.copy()
        self.candidates: dict[int, Integers] = {}
        self._constraints, self._threshold = constraints, threshold
        self._members = dict(enumerate(np.arange(track_count)[:, None]))
        self._identities = constraints.identities.copy()
        self._excluded_tracks: defaultdict[int, list[int]] = defaultdict(list)
        self._pair_scores: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._sizes = np.ones(track_count, dtype=np.int64)
        for first_track, second_track in constraints.cannot_link.tolist():
            self._excluded_tracks[first_track].append(second_track)
            self._excluded_tracks[second_track].append(first_track)

    def add_pair_scores(
        self, first_tracks: Integers, second_tracks: Integers, scores: Floats
    ) -> None:
        """Add the `scores` of distinct pairs of tracks. Call it before any merge."""
        for first_track, second_track, score in zip(
            first_tracks.tolist(), second_tracks.tolist(), scores.tolist(), strict=True
        ):
            if score:
                self._pair_scores[first_track][second_track] = self._pair_scores[second_track][
                    first_track
                ] = score

    def apply_must_links(self) -> None:
        identity_pairs = build_chain_pairs(self._constraints.identities)
        for pair in np.concatenate([identity_pairs, self._constraints.must_link]):
            first_cluster, second_cluster = self.labels[pair].tolist()
            identities = self._identities[[first_cluster, second_cluster]]
            if first_cluster != second_cluster and (
                identities.min() < 0 or identities[0] == identities[1]
            ):
                self._merge_clusters(first_cluster, second_cluster)

    def _merge_clusters(self, target: int, source: int) -> int:
        """Merge two clusters, and return the resulting one."""
        if self._sizes[target] < self._sizes[source]:
            target, source = source, target
        self._sizes[target] += self._sizes[source]
        weight = self._sizes[source] / self._sizes[target]
        self.means[target] += weight * (self.means[source] - self.means[target])
        self._identities[target] = max(self._identities[target], self._identities[source])
        self.labels[self._members[source]] = target
        self._members[target] = np.append(self._members[target], self._members.pop(source))
        if source in self.candidates:
            self.candidates[target] = np.append(
                self.candidates[target], self.candidates.pop(source)
            )
        if source in self._excluded_tracks:
            self._excluded_tracks[target] += self._excluded_tracks.pop(source)
        for other_cluster, score in self._pair_scores.pop(source, Counter()).items():
            del self._pair_scores[other_cluster][source]
            if other_cluster != target:
                self._pair_scores[target][other_cluster] += score
                self._pair_scores[other_cluster][target] += score
        return target

    def _find_nearest_cluster(self, cluster: int, previous_clusters: list[int]) -> int | None:
        """Return the most similar cluster that `cluster` may join, `previous_clusters` included."""
        candidates = np.unique(
            self.labels[np.append(self.candidates[cluster], [cluster, *previous_clusters])]
        )
        is_allowed = candidates != cluster
        if (identity := self._identities[cluster]) >= 0:
            is_allowed &= np.isin(self._identities[candidates], (-1, identity))
        if excluded_tracks := self._excluded_tracks.get(cluster):
            is_allowed &= ~np.isin(candidates, self.labels[excluded_tracks])
        candidates = candidates[is_allowed]
        scores = self.means[candidates] @ self.means[cluster]
        if totals := self._pair_scores.get(cluster):
            pair_counts = self._sizes[candidates] * self._sizes[cluster]
            scores += (
                np.array([totals[other_cluster] for other_cluster in candidates.tolist()])
                / pair_counts
            )
        order = np.argsort(-scores, kind="stable")
        self.candidates[cluster] = candidates[order[:_MAX_CANDIDATES]]
        for other_cluster in candidates[
            order[: np.count_nonzero(scores >= self._threshold)]
        ].tolist():
            if not self._constraints.are_concurrent(
                self._members[cluster], self._members[other_cluster]
            ):
                return int(other_cluster)
        return None

    def merge_candidates(self, report_progress: ProgressCallback) -> None:
        """Merge mutually nearest clusters until no candidate reaches the threshold."""
        pending_clusters = sorted(self.candidates, reverse=True)
        total_count = len(pending_clusters)
        while pending_clusters:
            report_progress(total_count - len(pending_clusters), total_count)
            chain = [cluster] if (cluster := pending_clusters.pop()) in self.candidates else []
            while chain:
                nearest_cluster = self._find_nearest_cluster(chain[-1], chain[-2:-1])
                if nearest_cluster is None:
                    chain.pop()
                elif nearest_cluster in chain:
                    merged_cluster = self._merge_clusters(chain[-1], nearest_cluster)
                    pending_clusters += [*chain[chain.index(nearest_cluster) :], merged_cluster]
                    del chain[chain.index(nearest_cluster) :]
                else:
                    chain.append(nearest_cluster)


def _find_candidates(vectors: Floats, report_progress: ProgressCallback) -> Integers:
    """Return the indices (N, K) of the vectors that each one is compared with."""
    vector_count = len(vectors)
    if vector_count <= _MAX_DENSE_COUNT:
        return np.tile(np.arange(vector_count), (vector_count, 1))
    indices = find_neighbors(vectors, _NEIGHBOR_COUNT, report_progress)
    return np.where(indices < 0, np.arange(vector_count)[:, None], indices)


def cluster_tracks(
    vectors: Floats,
    constraints: Constraints,
    threshold: float,
    pair_score: PairScore | None = None,
    report_progress: ProgressCallback = lambda completed_count, total_count: None,
) -> Integers:
    """Return a cluster number from 0 for each track.

    Args:
        vectors: (T, D), whose inner products are similarities.
        threshold: the lowest mean similarity at which two clusters merge.
        pair_score: evaluated for the candidate pairs of tracks. Other pairs count as 0.
    """
    clusters = _Clusters(vectors, constraints, threshold)
    progress = 0.0

    def start_step() -> ProgressCallback:
        """Assign the next step 40% of the remaining progress, as the step count is unknown."""
        nonlocal progress
        start, span = progress, 0.4 * (1 - progress)
        progress += span
        return lambda completed_count, total_count: report_progress(
            start + span * completed_count / total_count, 1
        )

    if pair_score:
        candidates = _find_candidates(vectors, start_step())
        rows = np.arange(len(vectors))[:, None]
        keys = np.unique(np.minimum(rows, candidates) * len(rows) + np.maximum(rows, candidates))
        first_tracks, second_tracks = np.divmod(keys[keys % (len(rows) + 1) > 0], len(rows))
        clusters.add_pair_scores(
            first_tracks, second_tracks, pair_score(first_tracks, second_tracks)
        )
    clusters.apply_must_links()
    while len(roots := np.unique(clusters.labels)) > 1:
        candidates = roots[_find_candidates(clusters.means[roots], start_step())]
        clusters.candidates = dict(zip(roots.tolist(), candidates, strict=True))
        clusters.merge_candidates(start_step())
        if len(clusters.candidates) >= (1 - _MIN_MERGED_FRACTION) * len(roots):
            break
    return np.unique(clusters.labels, return_inverse=True)[1]
