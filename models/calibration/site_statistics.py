"""Statistics of one site's vectors that need no labels: camera means and within-track scatter.

`SiteStatistics.transform` removes what a camera adds to every person, and attenuates the
directions in which one person's frames vary. See docs/matching.md.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # Submodules load on first use.
from numpy.typing import NDArray

from models.arrays import Doubles, Floats, Integers, Mask, l2_normalize
from models.calibration.effective_sample import cluster_by_appearance
from models.groups import assign_singleton_groups, get_group_indices

# A camera's mean is shrunk towards the overall mean as if by this many people.
_PRIOR_PERSON_COUNT = 0.5
# The number of frames at which a track has half the weight of a long one.
_HALF_WEIGHT_FRAME_COUNT = 2
_MAX_CLUSTERED_TRACKS = 1024
_MAX_RESIDUALS = 4096
_MAX_WHITENING_RANK = 128
# Added to each eigenvalue of the scatter, as a fraction of their sum.
_RIDGE_FRACTION = 0.005


@dataclass(frozen=True)
class Tracks:
    """T tracks.

    Attributes:
        means: (T, D) the mean of each track's vectors, not normalised.
        sizes: the number of frames.
        cameras: camera numbers, with -1 for none.
        starts: the time of the first frame in seconds, or NaN. `ends` is that of the last.
    """

    means: Floats
    sizes: Integers
    cameras: Integers
    starts: Doubles
    ends: Doubles

    def mask_concurrent(self, first_tracks: Integers, second_tracks: Integers) -> Mask:
        """Return whether two tracks are in one camera at the same moment, and so are two people.

        `first_tracks` and `second_tracks` are track indices, and are broadcast against each other.
        """
        is_same_camera = (self.cameras[first_tracks] == self.cameras[second_tracks]) & (
            self.cameras[first_tracks] >= 0
        )
        is_overlapping = (self.starts[first_tracks] <= self.ends[second_tracks]) & (
            self.starts[second_tracks] <= self.ends[first_tracks]
        )
        return np.asarray(is_same_camera & is_overlapping & (first_tracks != second_tracks))


def compute_group_means(vectors: Floats, groups: Integers) -> Floats:
    """Return the mean of `vectors` (N, D) for each of `groups` (N,), which are numbered from 0."""
    weights = (1 / np.bincount(groups)[groups]).astype(np.float32)
    return np.asarray(scipy.sparse.csr_array((weights, (groups, np.arange(len(groups))))) @ vectors)


def pool_tracks(
    vectors: Floats, cameras: Integers, tracks: Integers, times: Doubles | None = None
) -> tuple[Tracks, Integers]:
    """Pool N > 0 frames by track. Return the tracks, and the index of each frame's track.

    Args:
        tracks: track numbers that are unique across cameras. A frame with -1 is its own track.
        times: seconds, with NaN for none.
    """
    indices = assign_singleton_groups(tracks)
    _, first_frames, sizes = np.unique(indices, return_index=True, return_counts=True)
    starts, ends = np.full((2, len(sizes)), np.nan)
    if times is not None:
        np.fmin.at(starts, indices, times)
        np.fmax.at(ends, indices, times)
    means = compute_group_means(vectors, indices)
    return Tracks(means, sizes, cameras[first_frames], starts, ends), indices


@dataclass(frozen=True)
class SiteStatistics:
    """A linear map of one model's vectors. It derives from images, so erasure must discard it.

    Attributes:
        camera_means: (C + 1, D), by camera number. The last row is the overall mean.
        directions: (R, D) orthonormal directions in which the frames of a track vary most.
        attenuations: (R,) the fraction of a vector's component in each direction that is removed.
    """

    camera_means: Floats
    directions: Floats
    attenuations: Floats

    def transform(self, vectors: Floats, cameras: Integers) -> Floats:
        """Return unit vectors (N, D) for frames or track means, whose cosine is their similarity.

        A camera number of -1, or one that was not fitted, gets the overall mean.
        """
        centred_vectors = (
            vectors - self.camera_means[np.minimum(cameras, len(self.camera_means) - 1)]
        )
        components = centred_vectors @ self.directions.T
        return l2_normalize(centred_vectors - (components * self.attenuations) @ self.directions)


def _fit_camera_means(tracks: Tracks) -> Floats:
    weights = tracks.sizes / (tracks.sizes + _HALF_WEIGHT_FRAME_COUNT)
    overall_mean = np.average(tracks.means, axis=0, weights=weights)
    means = np.tile(overall_mean, (int(tracks.cameras.max()) + 2, 1))
    step = len(weights) // _MAX_CLUSTERED_TRACKS + 1
    clusters = cluster_by_appearance(tracks.means[::step]) if len(weights) > 1 else tracks.sizes
    for camera, rows in get_group_indices(tracks.cameras).items():
        if camera >= 0:
            clustered_rows = rows[rows % step == 0]
            sizes = np.bincount(clusters[clustered_rows // step], weights[clustered_rows])
            person_count = sizes.sum() ** 2 / max(sizes @ sizes, 1e-9)
            offset = np.average(tracks.means[rows], axis=0, weights=weights[rows]) - overall_mean
            means[camera] += person_count / (person_count + _PRIOR_PERSON_COUNT) * offset
    return means.astype(np.float32)


def _fit_whitening(residuals: Floats) -> tuple[Floats, Floats]:
    """Return the main directions of `residuals` (N, D), and their attenuations."""
    total_variance = float(np.square(residuals).sum())
    if total_variance < 1e-6:
        return residuals[:0], np.zeros(0, dtype=np.float32)
    # Randomised subspace iteration (Halko et al. 2011), whose cost is linear in D.
    rank = min(_MAX_WHITENING_RANK, *residuals.shape)
    basis: NDArray[np.floating] = np.random.default_rng(0).standard_normal(
        (residuals.shape[1], rank), dtype=np.float32
    )
    for _ in range(2):
        basis = scipy.linalg.qr(residuals.T @ (residuals @ basis), mode="economic")[0]
    projected_residuals = residuals @ basis
    variances, rotation = np.linalg.eigh(projected_residuals.T @ projected_residuals)
    gains = 1 / np.sqrt(1 + variances.clip(0) / (_RIDGE_FRACTION * total_variance))
    return (basis @ rotation).T, (1 - gains).astype(np.float32)


def fit_site_statistics(
    vectors: Floats, cameras: Integers, tracks: Integers, people: Integers | None = None
) -> SiteStatistics:
    """Fit to N > 0 unit vectors (N, D). A sample of a few thousand is sufficient.

    Args:
        cameras: (N,) camera numbers from 0, with -1 for none.
        tracks: (N,) as for `pool_tracks`.
        people: (N,) numbers of people who are known, else -1. The differences between one
            person's tracks are then attenuated too.
    """
    pooled_tracks, indices = pool_tracks(vectors, cameras, tracks)
    camera_means = _fit_camera_means(pooled_tracks)
    groups = indices
    if people is not None:
        groups = assign_singleton_groups(np.where(people < 0, indices, people + len(indices)))
    rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
    rows = rows[:: len(rows) // _MAX_RESIDUALS + 1]
    centred_vectors = vectors - camera_means[cameras]
    residuals = centred_vectors[rows] - compute_group_means(centred_vectors, groups)[groups[rows]]
    # The frames of a track are correlated, so a long track must not dominate.
    residuals /= np.sqrt(pooled_tracks.sizes[indices[rows], None] + _HALF_WEIGHT_FRAME_COUNT)
    return SiteStatistics(camera_means, *_fit_whitening(residuals))
