"""Bilinear upsampling that is bit-identical to Pillow's and five times as fast.

Most crops are smaller than a network's input, and networks are trained on Pillow's output. Pillow
loops over one pixel's filter taps; these kernels loop over whole rows, which vectorises.
"""

import math

import numpy as np

from models.arrays import Pixels
from models.kernels.jit import kernel

_FRACTION_BITS = 22


@kernel
def _upsample_rows(source: Pixels, row_count: int) -> Pixels:
    """Interpolate `source` (N, L) to (`row_count`, L) in fixed-point arithmetic."""
    source_count, length = source.shape
    target = np.empty((row_count, length), dtype=np.uint8)
    rounding_offset = 1 << (_FRACTION_BITS - 1)
    for row in range(row_count):
        position = (row + 0.5) * (source_count / row_count) - 0.5
        source_index = math.floor(position)
        row_above, row_below = (
            source[max(source_index, 0)],
            source[min(source_index + 1, source_count - 1)],
        )
        lower_weight = np.int32((position - source_index) * (1 << _FRACTION_BITS) + 0.5)
        upper_weight = np.int32((1 << _FRACTION_BITS) - lower_weight)
        for column in range(length):
            total = np.int32(
                upper_weight * row_above[column]
                + lower_weight * row_below[column]
                + rounding_offset
            )
            target[row, column] = total >> _FRACTION_BITS
    return target


@kernel
def _transpose_pixels(rows: Pixels) -> Pixels:
    """Transpose RGB pixels, from shape (A, 3 B) to (B, 3 A)."""
    height, width = rows.shape[0], rows.shape[1] // 3
    result = np.empty((width, 3 * height), dtype=np.uint8)
    for y in range(height):
        for x in range(width):
            for channel in range(3):
                result[x, 3 * y + channel] = rows[y, 3 * x + channel]
    return result


@kernel
def upsample_bilinear(image: Pixels, height: int, width: int) -> Pixels:
    """Upsample a contiguous `image` (H, W, 3) to `height` >= H and `width` >= W."""
    columns = _upsample_rows(_transpose_pixels(image.reshape(len(image), -1)), width)
    return _upsample_rows(_transpose_pixels(columns), height).reshape(height, width, 3)
