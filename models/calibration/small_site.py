"""Calibration for a site with few people, from pairs of people who are known to differ.

Two identities are two people, and so are two tracks in one camera at the same moment. Tracks are
clustered into people, so that this knowledge extends to their tracks in other cameras. The tail of
the impostor scores is parametric, as a few dozen pairs cannot show it. See docs/matching.md.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # Submodules load on first use.
from scipy import special

from models.arrays import Doubles, Floats, Integers, Mask, l2_normalize
from models.calibration.effective_sample import count_effective_groups
from models.calibration.impostor_scores import GRID, TINY, Tails, compute_fisher_z
from models.calibration.site_statistics import (
    SiteStatistics,
    Tracks,
    compute_group_means,
    fit_site_statistics,
)
from models.calibration.thresholds import Calibration, Dependence, SearchScope
from models.groups import get_group_indices, rank_within_groups

MIN_DISTINCT_PEOPLE = 4
_MAX_PEOPLE = 40
_MIN_PAIRS = 6
_MIN_CLUSTER_SIMILARITY = 0.25
_CANNOT_LINK_DISTANCE = 1e7
_FOLD_COUNT = 6
_QUERY_FRAMES_PER_TRACK = 8
# How far a rate may be extrapolated below one false match among the known pairs.
_MAX_EXTRAPOLATION_FACTOR = 45
# The Student's t tail has the first number of degrees of freedom with the first number of pairs.
_PAIR_COUNTS = (6, 20, 45)
_DEGREES_OF_FREEDOM = (6, 9, 10)
# Among more people, more similar pairs never share a frame and are clustered as one person.
_PERSON_COUNTS = (10, 14, 30)
_MAX_DEGREES_OF_FREEDOM = (10, 7.5, 6)
_NOISE_EXPONENTS = (1.5, 0, 0)
# A few people often include no similar pair. The spread of site scores is therefore raised towards
# that of a large population, with the weight of this many pairs. It is never lowered.
_PRIOR_SPREAD = 0.13
_PRIOR_PAIR_COUNT = 60
# The spread of cosines depends on the model, so it has a margin instead.
_COSINE_SPREAD_FACTOR = 1.12
# Tracks beyond the sample are mostly of the same people.
_GROWTH_EXPONENT = 0.75
_LINK_RATE = 0.01


@dataclass(frozen=True)
class TrackSample:
    """N frames of T tracks.

    Attributes:
        frames: (N, D) unit vectors.
        indices: (N,) the track of each frame.
        identities: (T,) identity numbers, or -1.
        is_unseen: (T,) whether the model was trained on none of the track's images.
    """

    frames: Floats
    indices: Integers
    tracks: Tracks
    identities: Integers
    is_unseen: Mask

    def fit_statistics(self, people: Integers | None, mask: Mask | None = None) -> SiteStatistics:
        """Fit to the tracks in `mask` (T,), given the person (T,) of each, or -1."""
        rows = slice(None) if mask is None else mask[self.indices]
        indices = self.indices[rows]
        cameras = self.tracks.cameras[indices]
        return fit_site_statistics(
            self.frames[rows], cameras, indices, None if people is None else people[indices]
        )

    def mask_different_identities(self) -> Mask:
        is_labelled = self.identities >= 0
        is_different = self.identities[:, None] != self.identities
        return np.asarray(is_different & is_labelled & is_labelled[:, None])


@dataclass(frozen=True)
class SmallSite:
    """The result of `calibrate_small_site`. Scopes are counted in tracks.

    Attributes:
        frame_fit: the calibration for a probe of one frame. `track_fit` is for a whole track.
        clusters: (T,) the presumed person of each track.
        links: (T,) groups of tracks that match each other at a false-match rate of 1%.
        is_labelled: whether labels, and not shared frames, gave most of the known pairs.
    """

    frame_fit: Calibration
    track_fit: Calibration
    clusters: Integers
    links: Integers
    is_labelled: bool


@dataclass(frozen=True)
class _ScoreDistribution:
    """The distribution of artanh of an impostor's best score against one person."""

    mean: float
    spread: float
    pair_count: int

    def build_tails(
        self, spread_factor: float, degrees_of_freedom: float, person_count: int, track_count: float
    ) -> Tails:
        deviations = (self.mean - GRID) / (spread_factor * self.spread)
        rates = special.stdtr(degrees_of_freedom, deviations)
        log_hazard = np.log(-np.log1p(-np.clip(rates, TINY, 1 - 1e-9)))
        # Each track may be another person, until all of them are in the search.
        sizes = np.array([1, person_count, max(track_count, person_count + 1)], dtype=np.float64)
        return Tails.from_totals(sizes, log_hazard + np.log(sizes.clip(max=person_count))[:, None])


def _link_tracks(sample: TrackSample, statistics: SiteStatistics, is_different: Mask) -> Doubles:
    """Return the average linkage tree, in which tracks of one identity merge first."""
    features = statistics.transform(sample.tracks.means, sample.tracks.cameras)
    distances = (1 - features @ features.T).clip(1e-6)
    distances[(sample.identities[:, None] == sample.identities) & (sample.identities >= 0)] = 0
    distances[is_different] = _CANNOT_LINK_DISTANCE
    condensed_distances = distances[np.triu_indices(len(features), 1)]
    return np.asarray(scipy.cluster.hierarchy.linkage(condensed_distances, "average"))


def _cut_tree(tree: Doubles, min_similarity: float) -> Integers:
    clusters = scipy.cluster.hierarchy.fcluster(tree, 1 - min_similarity, "distance")
    return np.asarray(clusters - 1, dtype=np.int64)


def _pool_pairs(pairs: Mask, clusters: Integers) -> Mask:
    """Return (P, P) whether any of `pairs` (T, T) joins two clusters."""
    return compute_group_means(compute_group_means(np.float32(1) * pairs, clusters).T, clusters) > 0


def _count_distinct_people(is_known: Mask) -> int:
    """Return the size of a greedy clique: a lower bound, even if people span several clusters."""
    candidates, clique_size = np.arange(len(is_known)), 0
    while len(candidates):
        degrees = is_known[np.ix_(candidates, candidates)].sum(axis=1)
        candidates = candidates[is_known[candidates[degrees.argmax()], candidates]]
        clique_size += 1
    return clique_size


def _score_held_out_people(
    sample: TrackSample, clusters: Integers, *, use_statistics: bool
) -> tuple[Integers, Floats]:
    """Search with each track and some of its frames, under statistics fitted without its person.

    Return the track of each of Q queries, of which the first T are whole tracks, and the best
    scores (2, Q, P) against each person in the same camera and in others, or -inf.
    """
    tracks = sample.tracks
    shuffled_rows = np.random.default_rng(0).permutation(len(sample.indices))
    rows = shuffled_rows[
        rank_within_groups(sample.indices[shuffled_rows]) < _QUERY_FRAMES_PER_TRACK
    ]
    query_tracks = np.append(np.arange(len(clusters)), sample.indices[rows])
    queries, cameras = np.vstack([tracks.means, sample.frames[rows]]), tracks.cameras[query_tracks]
    scores = np.full((len(queries), len(clusters)), -np.inf, dtype=np.float32)
    if not use_statistics:
        scores[:] = l2_normalize(queries) @ l2_normalize(tracks.means).T
    else:
        folds = clusters % _FOLD_COUNT
        for fold, rows in get_group_indices(folds[query_tracks]).items():
            statistics = sample.fit_statistics(sample.identities, folds != fold)
            features = statistics.transform(tracks.means, tracks.cameras)
            fold_scores = statistics.transform(queries[rows], cameras[rows]) @ features.T
            scores[rows] = np.where(folds != fold, fold_scores, -np.inf)
    order, is_same_camera = np.argsort(clusters), cameras[:, None] == tracks.cameras
    starts = np.searchsorted(clusters[order], np.arange(clusters.max() + 1))
    return query_tracks, np.array(
        [
            np.maximum.reduceat(np.where(mask, scores, -np.inf)[:, order], starts, axis=1)
            for mask in (is_same_camera, ~is_same_camera)
        ]
    )


def _fit_distribution(scores: Floats, query_clusters: Integers) -> _ScoreDistribution | None:
    """Fit to `scores` (Q, P), in which -inf is no score. Return None with too few pairs."""
    rows, people = np.nonzero(np.isfinite(scores))
    pairs = np.sort([query_clusters[rows], people], axis=0)
    if (pair_count := len(np.unique(pairs[0] * scores.shape[1] + pairs[1]))) < _MIN_PAIRS:
        return None
    z = compute_fisher_z(scores[rows, people])
    return _ScoreDistribution(float(z.mean()), max(float(z.std()), 1e-3), pair_count)


def calibrate_small_site(sample: TrackSample, *, use_statistics: bool) -> SmallSite | None:
    """Return None unless `sample` has enough pairs of different people, and at most 40 people.

    Args:
        use_statistics: whether scores are those of `SiteStatistics`, or cosines.
    """
    tracks, indices = sample.tracks, np.arange(len(sample.identities))
    is_labelled_pair = sample.mask_different_identities()
    is_same_identity = (sample.identities[:, None] == sample.identities) & (sample.identities >= 0)
    is_different = is_labelled_pair | tracks.mask_concurrent(indices[:, None], indices)
    is_different &= ~is_same_identity
    if is_different.sum() < 2 * _MIN_PAIRS:
        return None
    tree = _link_tracks(sample, sample.fit_statistics(sample.identities), is_different)
    clusters = _cut_tree(tree, _MIN_CLUSTER_SIMILARITY)
    person_count = int(clusters.max()) + 1
    if (effective_count := count_effective_groups(clusters[sample.indices])) > _MAX_PEOPLE:
        return None
    # A model separates the people that it was trained on better than it does an impostor.
    is_unseen = ~np.isin(np.arange(person_count), clusters[~sample.is_unseen])
    is_known = _pool_pairs(is_different, clusters)
    is_usable = is_known & is_unseen[:, None]
    pair_count = int((is_usable | is_usable.T).sum()) // 2
    if _count_distinct_people(is_usable | is_usable.T) < MIN_DISTINCT_PEOPLE:
        return None

    query_tracks, scores = _score_held_out_people(sample, clusters, use_statistics=use_statistics)
    query_clusters = clusters[query_tracks]
    scores[:, ~is_usable[query_clusters]] = -np.inf
    same_camera_count = float(np.mean(tracks.cameras[:, None] == tracks.cameras) * len(indices))
    scope = SearchScope(same_camera_count, len(indices) - same_camera_count)
    max_degrees = float(np.interp(effective_count, _PERSON_COUNTS, _MAX_DEGREES_OF_FREEDOM))
    noise_exponent = float(np.interp(effective_count, _PERSON_COUNTS, _NOISE_EXPONENTS))
    tails: list[tuple[Tails, Tails]] = []
    for kind_scores, track_count in zip(scores, (scope.own, scope.other), strict=True):
        track_distribution, frame_distribution = (
            _fit_distribution(kind_scores[rows], query_clusters[rows])
            for rows in (np.s_[: len(indices)], np.s_[len(indices) :])
        )
        if track_distribution and frame_distribution:
            prior_weight = _PRIOR_PAIR_COUNT / (_PRIOR_PAIR_COUNT + track_distribution.pair_count)
            factor = max(_PRIOR_SPREAD / track_distribution.spread, 1) ** prior_weight
            factor = factor if use_statistics else _COSINE_SPREAD_FACTOR
            degrees = min(
                np.interp(track_distribution.pair_count, _PAIR_COUNTS, _DEGREES_OF_FREEDOM),
                max_degrees,
            )
            # Noise attenuates a frame's score, and makes its tail closer to a normal one.
            frame_degrees = (
                degrees
                * max(track_distribution.spread / frame_distribution.spread, 1) ** noise_exponent
            )
            tails.append(
                (
                    frame_distribution.build_tails(
                        factor, frame_degrees, person_count, track_count
                    ),
                    track_distribution.build_tails(factor, degrees, person_count, track_count),
                )
            )
    if not tails:
        return None
    frame_fit, track_fit = (
        Calibration(
            cameras=frozenset(tracks.cameras.tolist()),
            identities=len(np.unique(sample.identities[sample.identities >= 0])),
            images=len(sample.frames),
            min_pair_rate=1 / (_MAX_EXTRAPOLATION_FACTOR * pair_count),
            min_search_rate=effective_count / (_MAX_EXTRAPOLATION_FACTOR * pair_count),
            same_camera_tails=same_camera_tails,
            cross_camera_tails=cross_camera_tails,
            dependence=Dependence(_GROWTH_EXPONENT),
        )
        for same_camera_tails, cross_camera_tails in zip(tails[0], tails[-1], strict=True)
    )
    excluded_counts = (compute_group_means(np.float32(1) * is_different, clusters) > 0).sum(axis=0)
    link_scope = SearchScope(0, max(person_count - float(excluded_counts.mean()), 1))
    links = _cut_tree(tree, track_fit.compute_threshold(_LINK_RATE, link_scope))
    is_labelled = 2 * _pool_pairs(is_labelled_pair, clusters).sum() > is_known.sum()
    return SmallSite(frame_fit, track_fit, clusters, links, bool(is_labelled))
