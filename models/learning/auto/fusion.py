"""Fuses the subspaces of all bands into one embedding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from models.arrays import Doubles, Floats, Integers
from models.learning.auto.bands import Band, PairScatter
from models.learning.auto.head import fuse_bands
from models.learning.auto.pair_graphs import Graph

# With at least this many paired images, a second subspace is learned over all bands jointly.
_MIN_IMAGES_FOR_MIXING = 4000
_MIXING_RIDGE_FACTOR = 1.5
_MIXING_LENGTH = 2048
# Weight of the unmixed cosine relative to the mixed one. It limits the effect of false pairs.
_UNMIXED_WEIGHT = 0.5
# A band below this fraction of the maximum weight gets only one dimension.
_MIN_RELATIVE_WEIGHT = 0.03
_PRINCIPAL_FRACTION = 0.25


@dataclass(frozen=True)
class Hyperparameters:
    """The pseudo-pair weight, and each band's ridge factor and fusion weight."""

    pseudo_pair_weight: float
    ridge_factors: Doubles
    weights: Doubles


@dataclass(frozen=True)
class Fusion:
    """Each band's subspace, and `mixing` as in `AutoHead`."""

    subspaces: list[Floats]
    weights: Doubles
    mixing: tuple[Floats, ...] = ()

    @classmethod
    def fit(
        cls,
        bands: Sequence[Band],
        params: Hyperparameters,
        labelled_graph: Graph,
        pseudo_graph: Graph,
        length: int,
    ) -> Fusion:
        """Fit each band's subspace from the two pair graphs, with `length` dimensions in total."""
        sizes = np.array([len(band.total_covariance) for band in bands])
        sizes[params.weights < _MIN_RELATIVE_WEIGHT * params.weights.max()] = 1
        specs = zip(bands, params.ridge_factors, _allocate_widths(sizes, length), strict=True)
        subspaces = [
            band.compute_subspace(params.pseudo_pair_weight, factor, width)
            for band, factor, width in specs
        ]
        unmixed_fusion, size = cls(subspaces, params.weights), len(bands[0].values)
        if (
            bands[0].count_paired_images(params.pseudo_pair_weight) < _MIN_IMAGES_FOR_MIXING
            or len(bands) == 1
        ):
            return unmixed_fusion
        joint_band = Band.from_frames(
            _MIXING_LENGTH, unmixed_fusion.transform(bands), np.arange(size), labelled_graph
        )
        joint_band = replace(
            joint_band, pseudo_scatter=PairScatter.from_graph(joint_band.values, pseudo_graph)
        )
        # If the bands are strongly regularised, so is their mixture.
        mean_factor = float(np.exp(params.weights @ np.log(params.ridge_factors)))
        ridge_factor = max(_MIXING_RIDGE_FACTOR, mean_factor / 2)
        subspace = joint_band.compute_subspace(
            params.pseudo_pair_weight, ridge_factor, length
        ).astype(np.float64)
        metric = subspace @ subspace.T
        metric /= max(float(np.vdot(metric, joint_band.total_covariance)), 1e-6)
        metric += _UNMIXED_WEIGHT * np.eye(len(metric))
        return replace(unmixed_fusion, mixing=(np.linalg.cholesky(metric).astype(np.float32),))

    def transform(self, bands: Sequence[Band]) -> Floats:
        """Return the fused unit vector of each tracklet."""
        projected_bands = (
            band.values @ subspace for band, subspace in zip(bands, self.subspaces, strict=True)
        )
        return fuse_bands(projected_bands, self.weights, self.mixing)


def build_unsupervised_projections(
    bases: Sequence[Floats], length: int, rng: np.random.Generator
) -> list[Floats]:
    """Return a cosine-preserving projection per band, with `length` columns in total.

    Each has the leading principal directions, then a random projection of their complement.
    """
    projections = []
    widths = _allocate_widths(np.array([len(basis) for basis in bases]), length)
    for basis, width in zip(bases, widths, strict=True):
        if width == len(basis):
            projections.append(np.eye(width, dtype=np.float32))
            continue
        leading_directions = basis[:, : int(width * _PRINCIPAL_FRACTION)]
        random_width = width - leading_directions.shape[1]
        noise = (
            rng.standard_normal((len(basis), random_width), dtype=np.float32) / random_width**0.5
        )
        projections.append(
            np.hstack(
                [leading_directions, noise - leading_directions @ (leading_directions.T @ noise)]
            )
        )
    return projections


def _allocate_widths(sizes: Integers, length: int) -> list[int]:
    """Divide `length` evenly among bands, capped at `sizes`, and redistribute the remainder."""
    caps = np.arange(1, length + 1)
    cap = caps[np.minimum(sizes, caps[:, None]).sum(axis=1) <= length].max(initial=1)
    return [int(width) for width in np.minimum(sizes, cap)]
