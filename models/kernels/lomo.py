"""LOMO: the maximum count of each colour and texture code over a row of sliding windows."""

import math

import numpy as np

from models.arrays import Doubles, Floats, Integers, Pixels
from models.kernels.colours import read_rgb, rgb_to_grey, rgb_to_hsv
from models.kernels.jit import kernel
from models.kernels.retinex import SIZE as SIZE
from models.kernels.retinex import apply_retinex

_ROWS = (24, 11, 5)  # Rows of windows at each scale.
_TOTAL_ROWS = sum(_ROWS)
_COLOURS, _PATTERNS, _RADII = 512, 81, (3, 5)
_CELL = 5  # A window is 2 × 2 cells, and moves by one.
_TOLERANCE = 0.3
_LOG1P = np.log1p(np.arange(4 * _CELL**2 + 1))

# Colour, and texture at each radius.
BLOCKS = (_TOTAL_ROWS * _COLOURS, *(_TOTAL_ROWS * _PATTERNS for _ in _RADII))


@kernel
def _downsample_planes(planes: Doubles) -> Doubles:
    plane_count, height, width = planes.shape
    result = np.empty((plane_count, height // 2, width // 2))
    for c in range(plane_count):
        for y in range(height // 2):
            upper_row, lower_row = planes[c, 2 * y], planes[c, 2 * y + 1]
            for x in range(width // 2):
                total = (
                    upper_row[2 * x]
                    + lower_row[2 * x]
                    + upper_row[2 * x + 1]
                    + lower_row[2 * x + 1]
                )
                result[c, y, x] = total / 4
    return result


@kernel
def _quantize_hsv(image: Pixels) -> Doubles:
    """Return hue, saturation and value (3, H, W), each quantized to 0..7."""
    levels = np.empty((3, *SIZE))
    for y in range(SIZE[0]):
        for x in range(SIZE[1]):
            h, s, v = rgb_to_hsv(*read_rgb(image, y, x))
            levels[0, y, x] = min(int(8 * h), 7)
            levels[1, y, x] = min(int(8 * s), 7)
            levels[2, y, x] = min(int(8 * v), 7)
    return levels


@kernel
def _encode_ternary(neighbour: float, centre: float) -> int:
    return (neighbour < (1 - _TOLERANCE) * centre) + 2 * (neighbour > (1 + _TOLERANCE) * centre)


@kernel
def _compute_siltp(plane: Doubles, radius: int) -> Integers:
    """Return scale-invariant local ternary patterns (SILTP) of `plane`, with edge padding."""
    height, width = plane.shape
    codes = np.empty((height, width), dtype=np.int64)
    for y in range(height):
        row, row_above, row_below = (
            plane[y],
            plane[max(y - radius, 0)],
            plane[min(y + radius, height - 1)],
        )
        for x in range(width):
            codes[y, x] = (
                _encode_ternary(row[min(x + radius, width - 1)], row[x])
                + 3 * _encode_ternary(row_above[x], row[x])
                + 9 * _encode_ternary(row[max(x - radius, 0)], row[x])
                + 27 * _encode_ternary(row_below[x], row[x])
            )
    return codes


@kernel
def _pool_counts(codes: Integers, max_counts: Pixels) -> None:
    """Update `max_counts` (window rows, codes) with each code's maximum count in a window."""
    rows, bins = max_counts.shape
    columns = codes.shape[1] // _CELL
    cells = np.zeros((rows + 1, columns, bins), dtype=np.uint8)
    for y in range((rows + 1) * _CELL):
        for offset in range(_CELL):
            for column in range(columns):
                cells[y // _CELL, column, codes[y, column * _CELL + offset]] += 1
    for row in range(rows):
        upper_row, lower_row = cells[row], cells[row + 1]
        for x in range(columns - 1):
            for k in range(bins):
                count = np.uint8(
                    upper_row[x, k] + upper_row[x + 1, k] + lower_row[x, k] + lower_row[x + 1, k]
                )
                max_counts[row, k] = max(max_counts[row, k], count)


@kernel
def _write_block(max_counts: Pixels, out: Floats) -> Floats:
    """Write the L2-normalised ln(1 + `max_counts`) to `out`. Return the rest of `out`."""
    counts, squares = max_counts.ravel(), 0.0
    for count in counts:
        squares += _LOG1P[count] ** 2
    values = _LOG1P / math.sqrt(squares)
    for index in range(len(counts)):
        out[index] = values[counts[index]]
    return out[len(counts) :]


@kernel
def compute_lomo(image: Pixels, out: Floats) -> None:
    """Write the descriptor of `image` (128, 48, 3) to `out`, by block, scale, row and code."""
    levels, brightness = _quantize_hsv(apply_retinex(image)), np.empty((1, *SIZE))
    for y in range(SIZE[0]):
        for x in range(SIZE[1]):
            brightness[0, y, x] = rgb_to_grey(*read_rgb(image, y, x)) / 255
    colours = np.zeros((_TOTAL_ROWS, _COLOURS), dtype=np.uint8)
    patterns = np.zeros((len(_RADII), _TOTAL_ROWS, _PATTERNS), dtype=np.uint8)
    first_row = 0
    for rows in _ROWS:
        codes = (levels[0] + 8 * levels[1] + 64 * levels[2]).astype(np.int64)
        _pool_counts(codes, colours[first_row : first_row + rows])
        for block, radius in enumerate(_RADII):
            codes = _compute_siltp(brightness[0], radius)
            _pool_counts(codes, patterns[block, first_row : first_row + rows])
        levels, brightness = np.floor(_downsample_planes(levels)), _downsample_planes(brightness)
        first_row += rows
    out = _write_block(colours, out)
    for block in range(len(_RADII)):
        out = _write_block(patterns[block], out)
