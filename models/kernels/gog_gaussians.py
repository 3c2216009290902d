"""GOG's two levels of Gaussians: of pixels in a patch, and of patches in a strip.

The image is split into eight bands of 16 rows, one per SIMD lane. Strip s is bands s and s + 1.
Appending 1 to a vector makes one matrix of sums, Σ v vᵀ, hold its moments and its count.
"""

import numpy as np

from models.arrays import Doubles, Floats, Pixels
from models.kernels.gog_pixels import COLOUR_CHANNELS, SHARED_CHANNELS, compute_pixel_features
from models.kernels.jit import kernel
from models.kernels.lanes import LANE_COUNT, LaneArray, maximum, view_as_lanes, zeros
from models.kernels.matrix_log import allocate_workspace, compute_traceless_log, fit_poles

SIZE = (128, 48)
STRIPS = 7
# The order of each variant's strip matrices: a patch vector's length plus 1.
ORDERS = tuple(
    (SHARED_CHANNELS + c + 1) * (SHARED_CHANNELS + c + 2) // 2 + 1 for c in COLOUR_CHANNELS
)
LENGTH = STRIPS * sum(order * (order + 1) // 2 for order in ORDERS)

_BAND, _MARGIN, _WINDOW, _COLUMNS = 16, 2, 5, 24
_OFF_DIAGONAL = 1.4142  # The authors' release truncates √2.
# The ridges bound how ill-conditioned a matrix can get, which is worst on flat images.
_PATCH_POLES, _STRIP_POLES = fit_poles(1e7), fit_poles(1e11)


@kernel
def _split_bands(features: Doubles, first_colour: int, colour_count: int) -> Doubles:
    """Return bands (rows, columns, channels + 1) of `features`, zero-padded outside the image."""
    height, width, _ = features.shape
    rows = _BAND + _MARGIN + 1
    bands = zeros((rows, width + 2 * _MARGIN, SHARED_CHANNELS + colour_count + 1))
    for row in range(rows):
        for band in range(LANE_COUNT):
            y = band * _BAND + row - _MARGIN
            if 0 <= y < height:
                for x in range(width):
                    for c in range(SHARED_CHANNELS):
                        bands[row, x + _MARGIN, c, band] = features[y, x, c]
                    for c in range(colour_count):
                        value = features[y, x, first_colour + c]
                        bands[row, x + _MARGIN, SHARED_CHANNELS + c, band] = value
                    bands[row, x + _MARGIN, SHARED_CHANNELS + colour_count, band] = 1.0
    return bands


@kernel
def _embed_gaussian(sums: LaneArray, correction: float, min_trace: float) -> None:
    """Convert `sums` from Σ v vᵀ to [[Σ + μμᵀ, μ], [μᵀ, 1]], with the ridge on Σ."""
    q = len(sums) - 1
    count = sums[q, q]
    mean_scale, covariance_scale = 1.0 / count, 1.0 / (count - correction)
    trace = count * 0.0
    for i in range(q):
        mean = sums[q, i] * mean_scale
        sums[q, i] = mean
        trace += (sums[i, i] - count * mean * mean) * covariance_scale
        for j in range(i + 1):
            outer_product = mean * sums[q, j]
            sums[i, j] = (sums[i, j] - count * outer_product) * covariance_scale + outer_product
    ridge = 0.001 * maximum(trace, min_trace)
    for i in range(q):
        sums[i, i] += ridge
    sums[q, q] = 1.0


@kernel
def _flatten_triangle(matrix: LaneArray, vectors: LaneArray, index: int) -> None:
    offset = 0
    for j in range(len(matrix)):
        vectors[index, offset] = matrix[j, j]
        for i in range(j + 1, len(matrix)):
            vectors[index, offset + i - j] = matrix[i, j] * _OFF_DIAGONAL
        offset += len(matrix) - j


@kernel
def _accumulate_band_moments(bands: LaneArray) -> Doubles:
    """Return the weighted Σ g gᵀ over each band's patches."""
    n = bands.shape[2]
    m = n * (n + 1) // 2 + 1
    column_sums = view_as_lanes(zeros((bands.shape[1], n, n)))
    patch, scratch = (
        view_as_lanes(zeros((n, n))),
        view_as_lanes(allocate_workspace(n, _PATCH_POLES)),
    )
    vectors, weighted_values = (
        view_as_lanes(zeros((_COLUMNS, m))),
        view_as_lanes(zeros((_COLUMNS,))),
    )
    weights = np.exp(-((np.arange(_COLUMNS) - 11.0) ** 2) / 72)
    result = zeros((m, m))
    sums = view_as_lanes(result)

    for top in range(0, _BAND, 2):
        for x in range(bands.shape[1]):
            for i in range(n):
                for j in range(i + 1):
                    total = bands[top, x, i] * bands[top, x, j]
                    for dy in range(1, _WINDOW):
                        total += bands[top + dy, x, i] * bands[top + dy, x, j]
                    column_sums[x, i, j] = total
        for column in range(_COLUMNS):
            for i in range(n):
                for j in range(i + 1):
                    total = column_sums[2 * column, i, j]
                    for dx in range(1, _WINDOW):
                        total += column_sums[2 * column + dx, i, j]
                    patch[i, j] = total
            _embed_gaussian(patch, 1.0, 0.01)
            compute_traceless_log(patch, scratch, _PATCH_POLES)
            _flatten_triangle(patch, vectors, column)
            vectors[column, m - 1] = 1.0
        for i in range(m):
            for column in range(_COLUMNS):
                weighted_values[column] = vectors[column, i] * weights[column]
            for j in range(i + 1):
                total = sums[i, j]
                for column in range(_COLUMNS):
                    total += weighted_values[column] * vectors[column, j]
                sums[i, j] = total
    return result


@kernel
def compute_gog(image: Pixels, out: Floats) -> None:
    """Write the descriptor of `image` (128, 48, 3) to `out`, by variant, strip and component."""
    features = compute_pixel_features(image)
    first_colour, offset = SHARED_CHANNELS, 0
    for colour_count in COLOUR_CHANNELS:
        sums = _accumulate_band_moments(
            view_as_lanes(_split_bands(features, first_colour, colour_count))
        )
        m = len(sums)
        for i in range(m):
            for j in range(i + 1):
                for strip in range(STRIPS):
                    sums[i, j, strip] += sums[i, j, strip + 1]
        strips, length = view_as_lanes(sums), m * (m + 1) // 2
        _embed_gaussian(strips, 0.0, 0.0)
        compute_traceless_log(
            strips, view_as_lanes(allocate_workspace(m, _STRIP_POLES)), _STRIP_POLES
        )
        flat_strips = zeros((1, length))
        _flatten_triangle(strips, view_as_lanes(flat_strips), 0)
        for strip in range(STRIPS):
            for k in range(length):
                out[offset + k] = flat_strips[0, k, strip]
            offset += length
        first_colour += colour_count
