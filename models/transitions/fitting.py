"""Fits a transition model to clusters of images, after JVTC (Li and Zhang, ECCV 2020).

JVTC bins time linearly and counts pairs of images. Here the bins are logarithmic around fitted
centres, a cluster counts once, and a camera pair is kept only if it predicts held-out clusters.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from models.arrays import Doubles, Floats, Integers
from models.groups import assign_singleton_groups, get_group_indices, rank_within_groups
from models.transitions.model import (
    BIN_COUNT,
    MAX_CAMERAS,
    MAX_RATIO,
    MIN_RATIO,
    CameraPair,
    DirectTravel,
    Observations,
    TransitionModel,
    compute_bins,
    compute_edges,
)

MIN_PEOPLE = 5
# The prior is this many clusters whose times are unrelated.
_PRIOR_PEOPLE = 3
_MIN_T_STATISTIC = 2
_MAX_IMAGE_PAIRS = 2_000_000
_MAX_CAMERA_PAIRS = 5000
_MAX_BACKGROUND_IMAGES = 256
_CENTRE_QUANTILES = np.linspace(0.1, 0.9, 9)
_WEIGHT_PER_DEVIATION = 0.38
_SPREAD_SAMPLE_SIZE = 512
_SMOOTHING_KERNEL = (0.2, 0.6, 0.2)


def _sample_image_pairs(clusters: Integers) -> tuple[Integers, Integers]:
    """Return the pairs of rows within clusters, after subsampling the largest clusters."""
    sizes = np.bincount(clusters)
    max_size = int(sizes.max(initial=0))
    while max_size > 2 and np.square(np.minimum(sizes, max_size)).sum() > 2 * _MAX_IMAGE_PAIRS:
        max_size = int(0.9 * max_size)
    rows = np.random.default_rng(0).permutation(len(clusters))
    rows = rows[rank_within_groups(clusters[rows]) < max_size]
    rows = rows[np.argsort(clusters[rows], kind="stable")]
    earlier_counts = rank_within_groups(clusters[rows])
    later_indices = np.repeat(np.arange(len(rows)), earlier_counts)
    return rows[later_indices - 1 - rank_within_groups(later_indices)], rows[later_indices]


def _smooth_bins(histograms: Doubles) -> Doubles:
    """Smooth the bins around each centre, along the last axis."""
    histograms_by_centre = histograms.reshape(-1, BIN_COUNT)
    smoothed_histograms = scipy.ndimage.convolve1d(
        histograms_by_centre, _SMOOTHING_KERNEL, mode="nearest"
    )
    return np.reshape(smoothed_histograms, histograms.shape)


def _compute_ratios(counts: Doubles, person_count: int, background: Doubles) -> Doubles:
    ratios = (counts / background + _PRIOR_PEOPLE) / (person_count + _PRIOR_PEOPLE)
    return np.clip((1 - MIN_RATIO) * ratios + MIN_RATIO, MIN_RATIO, MAX_RATIO)


def _is_significantly_positive(values: Doubles) -> bool:
    standard_error = values.std(ddof=1) / len(values) ** 0.5
    return bool(values.mean() > _MIN_T_STATISTIC * standard_error + 1e-6)


class _Histogram(NamedTuple):
    """`gains` has each cluster's mean log ratio under the histogram of the other clusters."""

    centres: tuple[float, float]
    ratios: Doubles
    gains: Doubles

    @property
    def is_significant(self) -> bool:
        return _is_significantly_positive(self.gains)


@dataclass(frozen=True)
class _PairSample:
    """The time differences within clusters for two cameras, and all sorted times of each."""

    seconds: Doubles
    clusters: Integers
    first_times: Doubles
    second_times: Doubles

    def _compute_background(self, low_centre: float, high_centre: float) -> Doubles:
        """Return the number of image pairs in each bin, as a fraction of all pairs."""
        edges, inverse = np.unique(compute_edges(low_centre, high_centre), return_inverse=True)
        sample = self.first_times[:: -(-len(self.first_times) // _MAX_BACKGROUND_IMAGES)]
        pair_count = len(sample) * len(self.second_times)
        cumulative_counts = np.searchsorted(self.second_times, edges[:, None] + sample).sum(axis=1)
        counts = np.diff(cumulative_counts[inverse], prepend=0, append=pair_count)
        return np.maximum(_smooth_bins(counts.astype(np.float64)), 1) / pair_count

    def fit_histogram(self, *centres: float) -> _Histogram:
        low_centre, high_centre, sizes = min(centres), max(centres), np.bincount(self.clusters)
        cells = 2 * BIN_COUNT * self.clusters + compute_bins(self.seconds, low_centre, high_centre)
        histograms = np.bincount(cells, minlength=2 * BIN_COUNT * len(sizes))
        frequencies = histograms.reshape(len(sizes), -1) / sizes[:, None]
        smoothed_histograms, background = (
            _smooth_bins(frequencies),
            self._compute_background(low_centre, high_centre),
        )
        if self.first_times is self.second_times:  # Within a camera, the order is arbitrary.
            smoothed_histograms, background = (
                smoothed_histograms + smoothed_histograms[:, ::-1],
                background + background[::-1],
            )
        counts = smoothed_histograms.sum(axis=0)
        held_out_ratios = _compute_ratios(counts - smoothed_histograms, len(sizes) - 1, background)
        gains = (frequencies * np.log(held_out_ratios)).sum(axis=1)
        return _Histogram(
            (low_centre, high_centre), _compute_ratios(counts, len(sizes), background), gains
        )

    def fit_best_histogram(self) -> _Histogram:
        """Select each centre in turn from the quantiles, by the gain on held-out clusters."""
        if self.first_times is self.second_times:
            return self.fit_histogram(0)
        weights = 1 / np.bincount(self.clusters)[self.clusters]
        quantiles = np.quantile(
            self.seconds, _CENTRE_QUANTILES, method="inverted_cdf", weights=weights
        )
        candidates = np.unique(np.append(quantiles.round(), 0)).tolist()

        def select_best_centre(*fixed_centres: float) -> _Histogram:
            histograms = (self.fit_histogram(*fixed_centres, centre) for centre in candidates)
            return max(histograms, key=lambda histogram: histogram.gains.mean())

        best_histogram = select_best_centre()
        return (
            select_best_centre(best_histogram.centres[0])
            if best_histogram.is_significant
            else best_histogram
        )


def _summarize_direct_travel(
    observations: Observations, clusters: Integers
) -> dict[tuple[int, int], DirectTravel]:
    """Summarize the changes of camera within clusters, by (origin, destination)."""
    order = np.lexsort((observations.times, clusters))
    cameras, times, clusters = (
        observations.cameras[order],
        observations.times[order],
        clusters[order],
    )
    steps = np.flatnonzero((clusters[1:] == clusters[:-1]) & (cameras[1:] != cameras[:-1]))
    camera_count = int(cameras.max()) + 1
    summaries = {}
    keys = cameras[steps] * camera_count + cameras[steps + 1]
    for key, indices in get_group_indices(keys).items():
        origins = steps[indices]
        if (
            len(origins) >= MIN_PEOPLE
            and (person_count := len(set(clusters[origins]))) >= MIN_PEOPLE
        ):
            quartiles = np.quantile(times[origins + 1] - times[origins], (0.25, 0.5, 0.75))
            summaries[divmod(key, camera_count)] = DirectTravel(
                people=person_count, quartile_seconds=quartiles.round(1).tolist()
            )
    return summaries


def compute_weight(vectors: Floats) -> float:
    """Return a `TransitionModel.weight` in proportion to the spread of the cosines of `vectors`."""
    sample = vectors[:: -(-len(vectors) // _SPREAD_SAMPLE_SIZE)]
    cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    return _WEIGHT_PER_DEVIATION * float(cosines.std()) if len(cosines) else 0


def fit_transitions(
    observations: Observations,
    clusters: Integers,
    tracks: Integers | None = None,
    weight: float = 0,
) -> TransitionModel:
    """Fit the travel times of N `observations`. Those without a camera or a time are ignored.

    Args:
        clusters: (N,) the same for the observations of one person, or -1 for an outlier.
        tracks: (N,) track ids, or -1. Two frames of one track are no evidence.
        weight: from `compute_weight`, for a caller that adds the result to cosines.
    """
    is_complete = observations.is_complete
    observations, clusters = (
        observations[is_complete],
        assign_singleton_groups(clusters[is_complete]),
    )
    if not len(clusters):
        return TransitionModel()
    cameras, times = observations.cameras, observations.times
    first_rows, second_rows = _sample_image_pairs(clusters)
    if tracks is not None:
        track_ids = assign_singleton_groups(tracks[is_complete])
        is_evidence = track_ids[first_rows] != track_ids[second_rows]
        first_rows, second_rows = first_rows[is_evidence], second_rows[is_evidence]
    is_reversed = cameras[first_rows] > cameras[second_rows]
    first_rows, second_rows = (
        np.where(is_reversed, second_rows, first_rows),
        np.where(is_reversed, first_rows, second_rows),
    )
    camera_count = int(cameras.max()) + 1
    keys = cameras[first_rows] * camera_count + cameras[second_rows]
    visited_keys = np.unique(keys * len(clusters) + clusters[first_rows]) // len(clusters)
    pair_keys, people_counts = np.unique(visited_keys, return_counts=True)
    order = np.argsort(-people_counts, kind="stable")[:_MAX_CAMERA_PAIRS]
    order = order[people_counts[order] >= MIN_PEOPLE]
    is_supported = np.isin(keys, pair_keys[order])
    first_rows, second_rows = first_rows[is_supported], second_rows[is_supported]
    indices_by_key = get_group_indices(keys[is_supported])
    sorted_times = {
        camera: np.sort(times[rows]) for camera, rows in get_group_indices(cameras).items()
    }
    direct_travel = _summarize_direct_travel(observations, clusters)
    positions: dict[int, int] = {}
    pairs = []
    for key, person_count in zip(
        pair_keys[order].tolist(), people_counts[order].tolist(), strict=True
    ):
        (origin, destination), indices = divmod(key, camera_count), indices_by_key[key]
        histogram = _PairSample(
            times[second_rows[indices]] - times[first_rows[indices]],
            assign_singleton_groups(clusters[first_rows[indices]]),
            sorted_times[origin],
            sorted_times[destination],
        ).fit_best_histogram()
        if histogram.is_significant and len(positions) + 2 <= MAX_CAMERAS:
            pairs.append(
                CameraPair(
                    first=positions.setdefault(origin, len(positions)),
                    second=positions.setdefault(destination, len(positions)),
                    people=person_count,
                    centre_seconds=histogram.centres,
                    ratios=histogram.ratios.round(3).tolist(),
                    forward=direct_travel.get((origin, destination)),
                    backward=direct_travel.get((destination, origin)),
                )
            )
    return TransitionModel(cameras=list(positions), pairs=pairs, weight=weight)


def is_contradicted(model: TransitionModel, observations: Observations, clusters: Integers) -> bool:
    """Return whether the delays within `clusters` are significantly unlikely under `model`."""
    clusters = assign_singleton_groups(clusters)
    first_rows, second_rows = _sample_image_pairs(clusters)
    log_ratios = model.score_pairs(observations[first_rows], observations[second_rows])
    is_scored = log_ratios != 0
    cluster_indices = np.unique(clusters[first_rows[is_scored]], return_inverse=True)[1]
    means = np.bincount(cluster_indices, log_ratios[is_scored]) / np.bincount(cluster_indices)
    return len(means) >= MIN_PEOPLE and _is_significantly_positive(-means)
