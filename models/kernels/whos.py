"""WHOS: colour histograms of stripes, weighted towards the centre, then HOG and LBP."""

import math

import numpy as np

from models.arrays import Doubles, Floats, Integers, Pixels
from models.kernels.colours import apply_lab_curve, read_rgb, rgb_to_grey, rgb_to_hsv
from models.kernels.jit import kernel

SIZE = (128, 64)

_STRIPES, _STEP, _SPACES, _COLOURS = 15, 8, 3, 64
_TOP, _LEFT, _HEIGHT, _WIDTH = 8, 7, 112, 49  # The crop that texture is read from.
_HOG_CELL, _DIRECTIONS, _HOG_CAP = 8, 4, 0.25
_LBP_CELL, _PATTERNS = 16, 58

# Colour, HOG and LBP.
BLOCKS = (_STRIPES * _SPACES * _COLOURS, 13 * 5 * 4 * _DIRECTIONS, 7 * 3 * _PATTERNS)

_WEIGHTS = np.outer(
    *(np.exp(-((4 * np.arange(1, cell_size + 1) / cell_size - 2) ** 2)) for cell_size in SIZE)
)
# BT.709 in millionths. With integers a grey has a = b = 0 exactly, which is a bin's edge.
_TO_XYZ = np.array([[412453, 357580, 180423], [212671, 715160, 72169], [19334, 119193, 950227]])
_WHITE = 255 * _TO_XYZ.sum(axis=1)
# (dy, dx) of each bit, clockwise from the right.
_NEIGHBOURS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))


def _build_pattern_bins() -> Integers:
    """Map each 8-bit pattern to a bin: one per circular run of ones, one constant, one other."""
    bins = np.full(256, 57)
    bins[[0, 255]] = 56
    for start in range(8):
        for length in range(1, 8):
            run = (2**length - 1) << start
            bins[(run | run >> 8) & 255] = 7 * start + length - 1
    return bins


_PATTERN_BINS = _build_pattern_bins()


@kernel
def _normalise_in_place(values: Doubles) -> None:
    squares = 0.0
    for value in values:
        squares += value * value
    if squares > 0:
        values *= 1 / math.sqrt(squares)


@kernel
def _compute_relative_xyz(axis: int, red: int, green: int, blue: int) -> float:
    level = _TO_XYZ[axis, 0] * red + _TO_XYZ[axis, 1] * green + _TO_XYZ[axis, 2] * blue
    return float(level / _WHITE[axis])


@kernel
def _invert_lab_curve(f: float) -> float:
    return f * f * f if f > 6 / 29 else (f - 4 / 29) * 3 * (6 / 29) ** 2


@kernel
def _compute_lab_bin(red: int, green: int, blue: int) -> int:
    """Return a pixel's Lab histogram bin, treating its RGB levels as linear.

    Mapping the bin edges of a and b through the inverse curve saves two of three cube roots.
    """
    x, y = _compute_relative_xyz(0, red, green, blue), _compute_relative_xyz(1, red, green, blue)
    z, fy = _compute_relative_xyz(2, red, green, blue), apply_lab_curve(y)
    a = (x > _invert_lab_curve(fy - 55 / 500)) + (x > y) + (x > _invert_lab_curve(fy + 55 / 500))
    b = (z < _invert_lab_curve(fy + 55 / 200)) + (z < y) + (z < _invert_lab_curve(fy - 55 / 200))
    return int(4 * (116 * fy - 16) / 101) + 4 * a + 16 * b


@kernel
def _compute_colour(image: Pixels) -> Doubles:
    """Return histograms by stripe, space (RGB, HS, Lab) and bin. Stripe s is bands s and s + 1."""
    bands = np.zeros((_STRIPES + 1, _SPACES, _COLOURS))
    for y in range(SIZE[0]):
        band = y // _STEP
        for x in range(SIZE[1]):
            r, g, b = read_rgb(image, y, x)
            hue, saturation, _ = rgb_to_hsv(r, g, b)
            bands[band, 0, r // 64 + 4 * (g // 64) + 16 * (b // 64)] += _WEIGHTS[y, x]
            bands[band, 1, int(8 * hue / 1.01) + 8 * int(8 * saturation / 1.01)] += _WEIGHTS[y, x]
            bands[band, 2, _compute_lab_bin(r, g, b)] += _WEIGHTS[y, x]
    stripes = bands[:-1] + bands[1:]
    for histogram in stripes.reshape(-1, _COLOURS):
        _normalise_in_place(histogram)
    return stripes.ravel()


@kernel
def _compute_cell_histograms(
    bins: Integers, votes: Doubles, bin_count: int, cell_size: int
) -> Doubles:
    """Return histograms (rows, columns, `bin_count`), with bilinear voting between four cells."""
    rows, columns = _HEIGHT // cell_size, _WIDTH // cell_size
    positions = (np.arange(_HEIGHT) + 0.5) / cell_size + 0.5  # On a grid padded by one cell.
    lower_cells, fractions = positions.astype(np.int64), positions % 1
    lines = np.zeros((rows + 2, _WIDTH, bin_count))
    for y in range(_HEIGHT):
        upper_line, lower_line, fraction = (
            lines[lower_cells[y]],
            lines[lower_cells[y] + 1],
            fractions[y],
        )
        for x in range(_WIDTH):
            upper_line[x, bins[y, x]] += votes[y, x] * (1 - fraction)
            lower_line[x, bins[y, x]] += votes[y, x] * fraction
    cells = np.zeros((rows, columns + 2, bin_count))
    for row in range(rows):
        for x in range(_WIDTH):
            column, fraction = lower_cells[x], fractions[x]
            for k in range(bin_count):
                cells[row, column, k] += lines[row + 1, x, k] * (1 - fraction)
                cells[row, column + 1, k] += lines[row + 1, x, k] * fraction
    return cells[:, 1:-1]


@kernel
def _compute_hog(image: Pixels) -> Doubles:
    """Return HOG, ordered by block column, block row, cell row, cell column and direction."""
    padded_planes = np.zeros((3, _HEIGHT + 2, _WIDTH + 2))
    for y in range(_HEIGHT):
        for x in range(_WIDTH):
            for c in range(3):
                padded_planes[c, y + 1, x + 1] = image[_TOP + y, _LEFT + x, c]
    bins, votes = np.empty((2, _HEIGHT, _WIDTH), dtype=np.int64), np.empty((2, _HEIGHT, _WIDTH))
    for y in range(_HEIGHT):
        for x in range(_WIDTH):
            gx = gy = max_square = 0.0
            for c in range(3):
                dx = padded_planes[c, y + 1, x + 2] - padded_planes[c, y + 1, x]
                dy = padded_planes[c, y, x + 1] - padded_planes[c, y + 2, x + 1]
                if dx * dx + dy * dy > max_square:
                    gx, gy, max_square = dx, dy, dx * dx + dy * dy
            angle = math.atan2(gy, gx) * (_DIRECTIONS / math.pi) - 0.5
            lower_bin = math.floor(angle)
            bins[0, y, x], bins[1, y, x] = lower_bin % _DIRECTIONS, (lower_bin + 1) % _DIRECTIONS
            votes[0, y, x] = math.sqrt(max_square) * (1 - (angle - lower_bin))
            votes[1, y, x] = math.sqrt(max_square) * (angle - lower_bin)
    cells = _compute_cell_histograms(bins[0], votes[0], _DIRECTIONS, _HOG_CELL)
    cells += _compute_cell_histograms(bins[1], votes[1], _DIRECTIONS, _HOG_CELL)
    blocks = np.empty((cells.shape[1] - 1, cells.shape[0] - 1, 4 * _DIRECTIONS))
    for column, row in np.ndindex(blocks.shape[:2]):
        block = cells[row : row + 2, column : column + 2].flatten()
        _normalise_in_place(block)
        block = np.minimum(block, _HOG_CAP)
        _normalise_in_place(block)
        blocks[column, row] = block
    return blocks.ravel()


@kernel
def _compute_lbp(image: Pixels) -> Doubles:
    """Return LBP histograms, ordered by pattern, cell column and cell row."""
    levels = np.empty((_HEIGHT, _WIDTH), dtype=np.uint8)
    for y in range(_HEIGHT):
        for x in range(_WIDTH):
            levels[y, x] = rgb_to_grey(*read_rgb(image, _TOP + y, _LEFT + x))
    bins, votes = np.zeros(levels.shape, dtype=np.int64), np.zeros(levels.shape)
    for y in range(1, _HEIGHT - 1):
        for x in range(1, _WIDTH - 1):
            pattern = 0
            for bit in range(8):
                dy, dx = _NEIGHBOURS[bit]
                pattern |= (levels[y + dy, x + dx] > levels[y, x]) << bit
            bins[y, x], votes[y, x] = _PATTERN_BINS[pattern], 1.0
    cells = _compute_cell_histograms(bins, votes, _PATTERNS, _LBP_CELL).T
    roots: Doubles = np.sqrt(cells / cells.sum(axis=0))
    return roots.flatten()


@kernel
def compute_whos(image: Pixels, out: Floats) -> None:
    """Write the descriptor of `image` (128, 64, 3) to `out`."""
    values = np.concatenate((_compute_colour(image), _compute_hog(image), _compute_lbp(image)))
    for index in range(len(values)):
        out[index] = math.sqrt(values[index])
