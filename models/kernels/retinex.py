"""Multi-scale Retinex with colour restoration, which normalises illumination for LOMO.

The authors released theirs only as a binary. This form divides by the surround, with no logarithm,
because that comes closest to the binary's output.
"""

import math

import numpy as np

from models.arrays import Doubles, Pixels
from models.kernels.jit import kernel
from models.kernels.lanes import LANE_COUNT, view_as_lanes, zeros

SIZE = (128, 48)

_SIGMAS = (5, 20)
_LOGS = np.log(np.maximum(np.arange(3 * 256 + 1), 1))
_MIN_DEVIATION = 1e-9  # On a flat grey image the deviation is rounding error.


def _build_blur_matrix(length: int, sigma: int) -> Doubles:
    """Return a Gaussian filter of radius 4 `sigma` as a matrix, with edge padding."""
    offsets = np.arange(-4 * sigma, 4 * sigma + 1)
    taps = np.exp(-0.5 * (offsets / sigma) ** 2)
    indices = np.clip(np.arange(length)[:, None] + offsets, 0, length - 1)
    return np.array([np.bincount(row, taps / taps.sum(), length) for row in indices])


_VERTICAL_BLUR = np.array([_build_blur_matrix(SIZE[0], sigma) for sigma in _SIGMAS])
_HORIZONTAL_BLUR = np.array([_build_blur_matrix(SIZE[1], sigma).T for sigma in _SIGMAS])


@kernel
def _allocate_plane() -> Doubles:
    return zeros((SIZE[0], SIZE[1] // LANE_COUNT)).reshape(SIZE)


@kernel
def _multiply_matrices(left: Doubles, right: Doubles, out: Doubles) -> None:
    """out = left @ right, four rows at a time. BLAS would start threads of its own."""
    source = view_as_lanes(right.reshape(len(right), -1, LANE_COUNT))
    target = view_as_lanes(out.reshape(len(out), -1, LANE_COUNT))
    for j in range(source.shape[1]):
        for i in range(0, len(left), 4):
            a = b = c = d = source[0, j] * 0.0
            for k in range(len(source)):
                value = source[k, j]
                a += left[i, k] * value
                b += left[i + 1, k] * value
                c += left[i + 2, k] * value
                d += left[i + 3, k] * value
            target[i, j], target[i + 1, j], target[i + 2, j], target[i + 3, j] = a, b, c, d


@kernel
def apply_retinex(image: Pixels) -> Pixels:
    """Normalise the illumination of `image` (128, 48, 3), and return the same shape."""
    height, width = SIZE
    intensity, blurred_rows, surround = _allocate_plane(), _allocate_plane(), _allocate_plane()
    restored_planes = np.zeros((3, height, width))
    for c in range(3):
        for y in range(height):
            for x in range(width):
                intensity[y, x] = image[y, x, c] + 1
        for scale in range(len(_SIGMAS)):
            _multiply_matrices(intensity, _HORIZONTAL_BLUR[scale], blurred_rows)
            _multiply_matrices(_VERTICAL_BLUR[scale], blurred_rows, surround)
            for y in range(height):
                for x in range(width):
                    restored_planes[c, y, x] += 0.5 * intensity[y, x] / surround[y, x]
    for y in range(height):
        for x in range(width):
            log_gain = _LOGS[125] - _LOGS[3 + image[y, x, 0] + image[y, x, 1] + image[y, x, 2]]
            for c in range(3):
                restored_planes[c, y, x] *= _LOGS[image[y, x, c] + 1] + log_gain

    mean, deviation = restored_planes.mean(), restored_planes.std()
    if deviation < _MIN_DEVIATION:
        return image
    result, gain = np.empty_like(image), 255 / (5 * deviation)
    for y in range(height):
        for x in range(width):
            for c in range(3):
                level = 127.5 + gain * (restored_planes[c, y, x] - mean)
                result[y, x, c] = math.floor(min(max(level, 0.0), 255.0) + 0.5)
    return result
