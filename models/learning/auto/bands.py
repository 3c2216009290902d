"""The discriminant subspace of one band, which down-weights within-identity variation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from models.arrays import Floats, Integers
from models.learning.auto.pair_graphs import Graph
from models.learning.eigen import solve_generalized_eigenproblem

# A band's variances sum to 1. The ridge is their mean, plus this term, which decays with pairs.
_INITIAL_RIDGE = 6e-4
_IMAGES_TO_HALVE_RIDGE = 500
_LABELS_TO_HALVE_RIDGE = 100
# The prior on within-identity scatter: a fraction of the total scatter, and its weight in images.
# Pseudo-pairs are selected by similarity, so they underestimate that scatter.
_PRIOR_FRACTION = 0.5
_PRIOR_IMAGES = 60
_LABELS_TO_HALVE_PRIOR = 10
# Directions with no between-identity variance keep a minimum gain, which is larger with few pairs
# and for a short descriptor.
_GAIN_FLOOR_IMAGES = 150
_GAIN_FLOOR_LENGTH = 150


@dataclass(frozen=True)
class PairScatter:
    """The scatter Xᵀ (D - W) X of a pair graph W with degrees D, and the sum of those degrees."""

    scatter: Floats
    image_count: float

    @classmethod
    def from_graph(cls, values: Floats, graph: Graph) -> PairScatter:
        degrees = graph.sum(axis=1)
        rows = np.flatnonzero(degrees)
        laplacian = sparse.csr_array(sparse.diags_array(degrees) - graph)[rows]
        return cls(values[rows].T @ (laplacian @ values), float(degrees.sum()))

    @classmethod
    def create_empty(cls, size: int) -> PairScatter:
        return cls(np.zeros((size, size), dtype=np.float32), 0)

    def __sub__(self, other: PairScatter) -> PairScatter:
        return PairScatter(self.scatter - other.scatter, self.image_count - other.image_count)


@dataclass(frozen=True)
class Band:
    """A slice of a descriptor in K principal coordinates, with one row per tracklet.

    Attributes:
        length: the slice's length before reduction.
        values: (tracklets, K) the mean of each tracklet's frames.
        frame_covariance: (K, K) the covariance of frames about their tracklet's mean.
        total_covariance: (K, K) the covariance of all frames.
        labelled_scatter, pseudo_scatter: the scatter of labelled pairs and of pseudo-pairs.
    """

    length: int
    values: Floats
    frame_covariance: Floats
    total_covariance: Floats
    labelled_scatter: PairScatter
    pseudo_scatter: PairScatter

    @classmethod
    def from_frames(
        cls, length: int, frames: Floats, tracklets: Integers, labelled_graph: Graph
    ) -> Band:
        sizes = np.bincount(tracklets).astype(np.float32)
        weights = 1 / sizes[tracklets]
        membership = sparse.csr_array((weights, (tracklets, np.arange(len(frames)))))
        values = np.asarray(membership @ frames, dtype=np.float32)
        rows = np.flatnonzero(weights < 1)
        offsets = (frames[rows] - values[tracklets[rows]]) * np.sqrt(weights[rows, None])
        covariance = offsets.T @ offsets / len(sizes)
        total_covariance = values.T @ values / len(sizes) + covariance
        empty_scatter = PairScatter.create_empty(len(total_covariance))
        return cls(
            length,
            values,
            covariance,
            total_covariance,
            PairScatter.from_graph(values, labelled_graph),
            empty_scatter,
        )

    def drop_pairs(self) -> Band:
        empty_scatter = PairScatter.create_empty(len(self.total_covariance))
        return replace(self, labelled_scatter=empty_scatter, pseudo_scatter=empty_scatter)

    def compute_within_covariance(self, pseudo_weight: float, ridge_factor: float) -> Floats:
        """Return the within-identity covariance plus `ridge_factor` times the base ridge.

        `pseudo_weight` is the weight of a pseudo-pair relative to a labelled pair.
        """
        prior = _PRIOR_IMAGES / (1 + self.labelled_scatter.image_count / _LABELS_TO_HALVE_PRIOR)
        scatter = self.labelled_scatter.scatter + pseudo_weight * self.pseudo_scatter.scatter
        image_count = self.count_paired_images(pseudo_weight) + prior
        within_covariance = (
            scatter + prior * _PRIOR_FRACTION * self.total_covariance
        ) / image_count
        within_covariance += self.frame_covariance
        return np.asarray(within_covariance + self._compute_ridge(pseudo_weight, ridge_factor))

    def compute_subspace(self, pseudo_weight: float, ridge_factor: float, width: int) -> Floats:
        """Return a projection (K, at most `width`) that whitens the within-identity covariance.

        As in PLDA, each direction is weighted by its fraction of between-identity variance.
        """
        # Directions outside the span of the training data have equal eigenvalues: fix their order.
        tie_breaker = np.diag(1e-5 / np.arange(1, len(self.total_covariance) + 1))
        total_covariance = (
            self.total_covariance + self._compute_ridge(pseudo_weight, ridge_factor) + tie_breaker
        )
        within_covariance = self.compute_within_covariance(pseudo_weight, ridge_factor).astype(
            np.float64
        )
        ratios, directions = solve_generalized_eigenproblem(
            total_covariance, within_covariance, width, 0
        )
        gains = 1 - 1 / np.maximum(ratios, 1) + self._compute_gain_floor(pseudo_weight)
        return np.asarray(directions * np.sqrt(gains), dtype=np.float32)

    def compute_cosines(self, rows: Integers, pseudo_weight: float, ridge_factor: float) -> Floats:
        """Approximate the subspace's cosines among `rows` without solving the eigenproblem."""
        values = self.values[rows]
        within_gram = _compute_gram(
            values, self.compute_within_covariance(pseudo_weight, ridge_factor)
        )
        total_gram = _compute_gram(
            values, self.total_covariance + self._compute_ridge(pseudo_weight, ridge_factor)
        )
        gain_floor = self._compute_gain_floor(pseudo_weight)
        squares = np.maximum(np.diag(within_gram - total_gram), 0) + gain_floor * np.diag(
            within_gram
        )
        norms = np.sqrt(squares + 1e-12)
        return np.asarray(((1 + gain_floor) * within_gram - total_gram) / np.outer(norms, norms))

    def count_paired_images(self, pseudo_weight: float) -> float:
        """Return the weighted number of images in labelled pairs and pseudo-pairs."""
        return self.labelled_scatter.image_count + pseudo_weight * self.pseudo_scatter.image_count

    def _compute_gain_floor(self, pseudo_weight: float) -> float:
        image_count = self.count_paired_images(pseudo_weight)
        return (
            _GAIN_FLOOR_IMAGES / (image_count + _GAIN_FLOOR_IMAGES)
            + _GAIN_FLOOR_LENGTH / self.length
        )

    def _compute_ridge(self, pseudo_weight: float, ridge_factor: float) -> Floats:
        evidence = self.count_paired_images(pseudo_weight) / _IMAGES_TO_HALVE_RIDGE
        initial_ridge = _INITIAL_RIDGE / (
            1 + evidence + self.labelled_scatter.image_count / _LABELS_TO_HALVE_RIDGE
        )
        ridge = float(ridge_factor * (1 / self.length + initial_ridge))
        return ridge * np.eye(len(self.total_covariance), dtype=np.float32)


def _compute_gram(values: Floats, covariance: Floats) -> Floats:
    """Return X C⁻¹ Xᵀ for X = `values` and C = `covariance`."""
    cholesky_factor = linalg.cholesky(covariance, lower=True, check_finite=False)
    whitened_values = linalg.solve_triangular(
        cholesky_factor, values.T, lower=True, check_finite=False
    )
    return np.asarray(whitened_values.T @ whitened_values)
