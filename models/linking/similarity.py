"""Fits the similarity of tracks, and the threshold at which they link, to one site's own data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # Submodules load on first use.

from models.arrays import Floats, Integers, Mask, l2_normalize
from models.calibration.site_statistics import (
    SiteStatistics,
    Tracks,
    compute_group_means,
    fit_site_statistics,
    pool_tracks,
)
from models.groups import assign_singleton_groups
from models.linking.constraints import Constraints

# The number of tracks that `fit_similarity` should be given, if the site has more.
SAMPLE_TRACK_COUNT = 2048

_MAX_DIMENSION = 256
_RIDGE_FRACTION = 0.02
_HALF_RELIABILITY_FRAME_COUNT = 0.5
_MAX_ITERATIONS = 20
_THRESHOLD_TOLERANCE = 0.005
# With many people, the first steps from a threshold of 0 are small, though each multiplies it.
_RELATIVE_THRESHOLD_TOLERANCE = 0.05
_MAX_SAMPLED_PAIRS = 50_000
# The threshold is at least this fraction of the way from the impostor mean to the genuine mean.
_GAP_FRACTION = 0.54
# People are counted at a higher cut, since among many the lower one merges similar people.
_COUNTING_FRACTION = 0.61
# The genuine mean is shrunk towards this cosine, as if by this many pairs.
_PRIOR_GENUINE_COSINE = 0.6
_PRIOR_PAIR_COUNT = 5
# Among P people, the nearest impostor is expected within this many times ln(P) standard deviations.
_IMPOSTOR_SLOPE = 1.05
# Density normalisation starts at this many people. Among fewer, a dense region is one person.
_MIN_CROWD_SIZE = 16
# Tracks whose squared distances are all below this fraction of the variance of a track's frames
# show one person.
_SINGLE_PERSON_FRACTION = 0.5
_SINGLE_PERSON_SLACK = 0.9
_CANNOT_LINK_DISTANCE = 1e9


@dataclass(frozen=True)
class TrackSimilarity:
    """Maps tracks to vectors whose inner product is their similarity. It derives from images.

    Attributes:
        threshold: the mean similarity at which two groups of tracks are one person.
        projection: (D, R) principal components, which bound the cost of a large site.
        cohort: (N, R) sampled tracks. A track that resembles many of them is scaled down, by its
            density over `mean_density`, to the power `-density_exponent`.
    """

    statistics: SiteStatistics
    threshold: float = 1
    mean_reliability: float = 1
    projection: Floats | None = None
    cohort: Floats | None = None
    mean_density: float = 1
    density_exponent: float = 0

    def transform(self, means: Floats, cameras: Integers, reliabilities: Floats) -> Floats:
        """Return vectors (T, R) for the mean vectors (T, D) of tracks.

        Args:
            reliabilities: (T,) from `compute_reliabilities`.
        """
        vectors = self.statistics.transform(means, cameras)
        if self.projection is not None:
            vectors = l2_normalize(vectors @ self.projection)
        if self.cohort is not None:
            densities = _compute_densities(vectors, self.cohort) / self.mean_density
            vectors *= (densities**-self.density_exponent)[:, None]
        return vectors * (reliabilities / self.mean_reliability)[:, None]


def compute_reliabilities(frame_counts: Integers, is_labelled: Mask) -> Floats:
    """Return a factor for each track's similarities, which is lower if it has few frames.

    A frame or two are often occluded or badly cropped, unless a user chose to label them.
    """
    factors = np.sqrt(frame_counts / (frame_counts + _HALF_RELIABILITY_FRAME_COUNT))
    return np.where(is_labelled, 1, factors).astype(np.float32)


def _compute_densities(vectors: Floats, cohort: Floats) -> Floats:
    """Return the 4-norm of the positive cosines with `cohort`, less the nearest, often itself."""
    powers = np.square(np.square((vectors @ cohort.T).clip(0)))
    return np.asarray(((powers.sum(axis=1) - powers.max(axis=1)) / len(cohort) + 1e-7) ** 0.25)


class _Cut(NamedTuple):
    """A cut of a dendrogram. Its clusters represent people, and pairs across them impostors.

    Attributes:
        linkable_fraction: the fraction of pairs of clusters with no cannot-link constraint.
    """

    threshold: float
    sizes: Integers
    linkable_fraction: float
    genuine_mean: float
    impostor_mean: float
    impostor_deviation: float

    @property
    def candidate_count(self) -> float:
        """The effective number of clusters that a cluster could join. Small ones count for less."""
        cluster_count = np.sqrt(self.sizes).sum() ** 2 / self.sizes.sum()
        return max(float(cluster_count * self.linkable_fraction), 1)


class _Dendrogram:
    """The average linkage of a sample of at least two tracks."""

    def __init__(self, vectors: Floats, cannot_link: Mask) -> None:
        first_tracks, second_tracks = np.triu_indices(len(vectors), 1)
        scores = (vectors @ vectors.T)[first_tracks, second_tracks].astype(np.float64)
        self._max_score, self._cannot_link = scores.max(), np.argwhere(cannot_link)
        distances = np.where(
            cannot_link[first_tracks, second_tracks],
            _CANNOT_LINK_DISTANCE,
            self._max_score - scores,
        )
        self._tree = scipy.cluster.hierarchy.linkage(distances, "average")
        pair_count = min(len(scores), _MAX_SAMPLED_PAIRS)
        sample = np.random.default_rng(0).choice(len(scores), pair_count, replace=False)
        self._first_tracks, self._second_tracks, self._scores = (
            first_tracks[sample],
            second_tracks[sample],
            scores[sample],
        )

    def cut_tree(self, threshold: float) -> _Cut:
        height = self._max_score - threshold
        labels = scipy.cluster.hierarchy.fcluster(self._tree, height, "distance") - 1
        is_genuine = labels[self._first_tracks] == labels[self._second_tracks]
        genuine_scores, impostor_scores = self._scores[is_genuine], self._scores[~is_genuine]
        genuine_sum = genuine_scores.sum() + _PRIOR_PAIR_COUNT * _PRIOR_GENUINE_COSINE
        genuine_mean = genuine_sum / (len(genuine_scores) + _PRIOR_PAIR_COUNT)
        moments = (
            (impostor_scores.mean(), impostor_scores.std()) if len(impostor_scores) else (0, 0)
        )
        sizes = np.bincount(labels)
        excluded_count = len(np.unique(labels[self._cannot_link] @ [len(sizes), 1]))
        return _Cut(threshold, sizes, 1 - excluded_count / len(sizes) ** 2, genuine_mean, *moments)

    def find_gap(self, fraction: float, initial_threshold: float) -> _Cut:
        """Iterate from `initial_threshold` to a cut that is `fraction` of the way up its gap."""
        cut = self.cut_tree(initial_threshold)
        for _ in range(_MAX_ITERATIONS):
            gap = cut.genuine_mean - cut.impostor_mean
            threshold = max(cut.impostor_mean + fraction * gap, 0)
            tolerance = min(_THRESHOLD_TOLERANCE, _RELATIVE_THRESHOLD_TOLERANCE * threshold)
            if abs(threshold - cut.threshold) <= tolerance:
                break
            cut = self.cut_tree(threshold)
        return cut


def _mask_cannot_link(tracks: Tracks, constraints: Constraints) -> Mask:
    indices, identities = np.arange(len(tracks.sizes)), constraints.identities
    timed_tracks = replace(tracks, starts=constraints.starts, ends=constraints.ends)
    mask = timed_tracks.mask_concurrent(indices[:, None], indices)
    mask |= (identities[:, None] != identities) & (np.minimum.outer(identities, identities) >= 0)
    first_tracks, second_tracks = constraints.cannot_link.T
    mask[first_tracks, second_tracks] = mask[second_tracks, first_tracks] = True
    return mask


def _is_single_person(vectors: Floats, groups: Integers) -> bool:
    """Return whether `groups` of frames (N,) differ less than the frames within a group do."""
    sizes, means = np.bincount(groups), compute_group_means(vectors, groups)
    variance = np.square(vectors - means[groups]).sum() / max(len(groups) - len(sizes), 1)
    # The squared distances between groups, less what sampling their frames accounts for.
    squared_norms = np.square(means).sum(axis=1) - variance / sizes
    distances = squared_norms[:, None] + squared_norms - 2 * means @ means.T
    return bool(distances.max() <= _SINGLE_PERSON_FRACTION * variance + 1e-4)


def _fit_plain_cosine(means: Floats, reliabilities: Floats) -> TrackSimilarity:
    """Return a similarity that links all of one person's tracks. Centring would subtract them."""
    scaled_vectors = l2_normalize(means) * reliabilities[:, None]
    statistics = SiteStatistics(np.zeros_like(means[:1]), means[:0], means[0, :0])
    return TrackSimilarity(
        statistics, _SINGLE_PERSON_SLACK * float((scaled_vectors @ scaled_vectors.T).min())
    )


def _shrink_camera_means(statistics: SiteStatistics, tracks: Tracks) -> SiteStatistics:
    """Shrink the camera offsets, by the square of the fraction of them that chance explains.

    The mean of a camera with few tracks is mostly those people. Subtracting it makes impostors in
    two cameras similar, if both cameras have seen the same third person.
    """
    cameras = np.unique(tracks.cameras, return_inverse=True)[1]
    centred_means = tracks.means - tracks.means.mean(axis=0)
    observed_variance = np.square(compute_group_means(centred_means, cameras)[cameras]).sum()
    chance_variance = np.square(centred_means).sum() * cameras.max() / (len(cameras) - 1)
    factor = 1 - float(min(chance_variance / max(observed_variance, 1e-9), 1)) ** 2
    means = statistics.camera_means
    return replace(statistics, camera_means=means[-1] + factor * (means - means[-1]))


def _fit_projection(sample: Floats, strength: float) -> Floats:
    """Return principal components (D, R), attenuated by their variance times `strength`."""
    _, singular_values, components = np.linalg.svd(sample, full_matrices=False)
    fractions = np.square(singular_values) / len(sample)
    gains = 1 / np.sqrt(1 + strength * fractions / _RIDGE_FRACTION)
    return np.ascontiguousarray((components.T * gains)[:, :_MAX_DIMENSION])


def fit_similarity(
    vectors: Floats, frame_tracks: Integers, constraints: Constraints, track_count: int
) -> TrackSimilarity:
    """Fit to the frames of a random sample of up to `SAMPLE_TRACK_COUNT` tracks.

    The threshold is the higher of two estimates. One separates genuine from impostor pairs, and
    decides among few people. The other is the expected score of the nearest impostor, which grows
    with the number of people.

    Args:
        vectors: (N, D) unit vectors.
        frame_tracks: (N,) each frame's index in `constraints`. Every track has a frame.
        track_count: the number of tracks at the site.
    """
    cameras = constraints.cameras[frame_tracks]
    tracks, _ = pool_tracks(vectors, cameras, frame_tracks)
    cannot_link = _mask_cannot_link(tracks, constraints)
    reliabilities = compute_reliabilities(tracks.sizes, constraints.identities >= 0)
    inputs = tracks.means, tracks.cameras, reliabilities
    identities = constraints.identities[frame_tracks]
    groups = assign_singleton_groups(np.where(identities < 0, frame_tracks + 1, 0))
    if not cannot_link.any() and _is_single_person(vectors, groups):
        return _fit_plain_cosine(tracks.means, reliabilities)
    similarity = TrackSimilarity(
        _shrink_camera_means(
            fit_site_statistics(vectors, cameras, frame_tracks, identities), tracks
        ),
        mean_reliability=float(reliabilities.mean()),
    )
    sample = similarity.transform(*inputs)
    dendrogram = _Dendrogram(sample, cannot_link)
    cut = dendrogram.find_gap(_COUNTING_FRACTION, 0)
    density_weight = max(1 - (_MIN_CROWD_SIZE / cut.candidate_count) ** 3, 0)
    if density_weight or track_count > SAMPLE_TRACK_COUNT:
        similarity = replace(similarity, projection=_fit_projection(sample, density_weight))
        sample = l2_normalize(similarity.transform(*inputs))
        similarity = replace(
            similarity,
            cohort=sample,
            mean_density=float(_compute_densities(sample, sample).mean()),
            density_exponent=density_weight / 2,
        )
        dendrogram = _Dendrogram(similarity.transform(*inputs), cannot_link)
        cut = dendrogram.find_gap(_COUNTING_FRACTION, 0)

    gap_cut = dendrogram.find_gap(_GAP_FRACTION, _GAP_FRACTION * _PRIOR_GENUINE_COSINE)

    def compute_threshold(person_count: float) -> float:
        deviations = _IMPOSTOR_SLOPE * np.log(person_count)
        nearest_impostor = np.tanh(cut.impostor_mean + deviations * cut.impostor_deviation)
        return max(gap_cut.threshold, float(nearest_impostor))

    # By Good-Turing, the fraction of singleton tracks is the rate at which people are added.
    new_person_rate = (dendrogram.cut_tree(compute_threshold(cut.candidate_count)).sizes == 1).sum()
    growth = (track_count / len(sample)) ** (new_person_rate / len(sample))
    return replace(similarity, threshold=compute_threshold(cut.candidate_count * growth))
