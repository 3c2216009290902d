"""The head that `auto` learns: camera means, a subspace for each band, and their fusion."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from models.arrays import Doubles, Floats, Integers, l2_normalize
from models.learning.head import Head


def get_mean_indices(fitted_cameras: Integers, cameras: Integers) -> Integers:
    """Return each camera's index in the sorted `fitted_cameras`, or their count if it is absent."""
    return np.where(
        np.isin(cameras, fitted_cameras),
        np.searchsorted(fitted_cameras, cameras),
        len(fitted_cameras),
    )


def split_bands(centred_values: Floats, parts: Integers, band_count: int) -> list[Floats]:
    """Normalise each part and split it into `band_count` slices. Band b joins every part's slice b.

    Descriptors that list an image's strips from the top are thus split into regions of the body.
    """
    slices = [
        np.array_split(l2_normalize(part), band_count, axis=1)
        for part in np.split(centred_values, np.cumsum(parts)[:-1], axis=1)
    ]
    return [np.hstack(band) for band in zip(*slices, strict=True)]


def fuse_bands(
    projected_bands: Iterable[Floats], weights: Doubles, mixing: tuple[Floats, ...]
) -> Floats:
    """Concatenate normalised bands, weighting their cosines by `weights`, then apply `mixing`."""
    scales = np.sqrt(weights).astype(np.float32)
    vectors = np.hstack(
        [l2_normalize(band) * scale for band, scale in zip(projected_bands, scales, strict=True)]
    )
    for matrix in mixing:
        vectors = vectors @ matrix
    return l2_normalize(vectors)


@dataclass(frozen=True, eq=False)
class AutoHead(Head):
    """Subtracts camera means, projects each band to a unit vector, and concatenates the bands.

    Attributes:
        cameras: (C,) the cameras that have a mean of their own, sorted.
        means: for each extractor (C + 1, D). The last row is the mean for all other cameras.
        parts: for each extractor, the lengths of its parts.
        bands: (extractors,) the band count of each extractor.
        projections: for each band of each extractor, (its length, its width).
        weights: each band's weight in the fused cosine.
        mixing: empty, or one square matrix that is applied to all bands together.
    """

    kind = "auto"
    uses_cameras = True

    cameras: Integers
    means: tuple[Floats, ...]
    parts: tuple[Integers, ...]
    bands: Integers
    projections: tuple[Floats, ...]
    weights: Doubles
    mixing: tuple[Floats, ...]

    def apply(self, descriptors: Sequence[Floats], cameras: Integers) -> Floats:
        rows = get_mean_indices(self.cameras, cameras)
        layouts = zip(descriptors, self.means, self.parts, self.bands, strict=True)
        bands = (
            band
            for values, means, parts, band_count in layouts
            for band in split_bands(values - means[rows], parts, band_count)
        )
        projected_bands = (
            band @ projection for band, projection in zip(bands, self.projections, strict=True)
        )
        vectors = fuse_bands(projected_bands, self.weights, self.mixing)
        # A descriptor that equals its mean has no direction, and must still be a unit vector.
        vectors[~vectors.any(axis=1), 0] = 1
        return vectors
