"""WHOS in plain float64 NumPy. It shares no code with the kernels."""

import numpy as np

from tests.models.extractors.gog_reference import rgb_to_hsv
from tests.models.extractors.lomo_reference import rgb_to_grey

XYZ = np.array([[412453, 357580, 180423], [212671, 715160, 72169], [19334, 119193, 950227]])
WHITE = np.array([950456, 1000000, 1088754])
NEIGHBOUR_OFFSETS = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]


def l2_normalize(values):
    return values / (np.linalg.norm(values) or 1)


def compute_colour_codes(image):
    """Return the RGB, HS and Lab bins of each pixel."""
    t = image @ XYZ.T / (255 * WHITE)
    x, y, z = np.moveaxis(np.where(t > 216 / 24389, np.cbrt(t), (24389 / 27 * t + 16) / 116), 2, 0)
    a, b = np.digitize([500 * (x - y), 200 * (y - z)], [-55, 0, 55], right=True)
    lab = (4 * (116 * y - 16) / 101).astype(int) + 4 * a + 16 * b
    return (
        image // 64 @ [1, 4, 16],
        (8 * rgb_to_hsv(image)[..., :2] / 1.01).astype(int) @ [1, 8],
        lab,
    )


def compute_colour_histograms(image):
    y, x = np.mgrid[:128, :64]
    weights = np.exp(-(((x + 1 - 32) / 16) ** 2) - ((y + 1 - 64) / 32) ** 2)
    spaces = compute_colour_codes(image)
    return [
        l2_normalize(
            np.bincount(codes[top : top + 16].ravel(), weights[top : top + 16].ravel(), 64)
        )
        for top in range(0, 113, 8)
        for codes in spaces
    ]


def pool_cells(votes, cell_size):
    def compute_weights(length):
        positions = (np.arange(length) + 0.5) / cell_size - 0.5
        return np.maximum(1 - abs(positions - np.arange(length // cell_size)[:, None]), 0)

    return np.einsum(
        "ry,cx,yxb->rcb", compute_weights(112), compute_weights(49), votes, optimize=True
    )


def compute_hog(crop):
    padded_crop = np.pad(crop, ((1, 1), (1, 1), (0, 0)))
    dx, dy = (
        padded_crop[1:-1, 2:] - padded_crop[1:-1, :-2],
        padded_crop[:-2, 1:-1] - padded_crop[2:, 1:-1],
    )
    dominant_channel = np.argmax(dx**2 + dy**2, axis=2, keepdims=True)
    dx, dy = (
        np.take_along_axis(dx, dominant_channel, 2),
        np.take_along_axis(dy, dominant_channel, 2),
    )
    angle_offsets = (np.degrees(np.arctan2(dy, dx)) - [22.5, 67.5, 112.5, 157.5] + 90) % 180 - 90
    grid = pool_cells(np.hypot(dx, dy) * np.maximum(1 - abs(angle_offsets) / 45, 0), 8)
    return [
        l2_normalize(np.minimum(l2_normalize(grid[row : row + 2, column : column + 2]), 0.25))
        for column in range(5)
        for row in range(13)
    ]


def compute_lbp(crop):
    levels = rgb_to_grey(crop)
    bits = np.dstack([np.roll(levels, (-y, -x), (0, 1)) > levels for y, x in NEIGHBOUR_OFFSETS])
    run_starts = bits & ~np.roll(bits, 1, axis=2)
    run_counts = run_starts.sum(axis=2)
    bins = np.select(
        [run_counts == 1, run_counts == 0],
        [7 * run_starts.argmax(axis=2) + bits.sum(axis=2) - 1, 56],
        57,
    )
    grid = pool_cells(np.pad(np.eye(58)[bins[1:-1, 1:-1]], ((1, 1), (1, 1), (0, 0))), 16)
    return np.sqrt(grid / grid.sum(axis=2, keepdims=True)).T


def compute_whos(image):
    """Return the 5,138 WHOS values of `image` (128, 64, 3)."""
    image = image.astype(np.int64)
    crop = image[8:120, 7:56]
    return np.sqrt(
        np.concatenate(
            [compute_colour_histograms(image), compute_hog(crop), compute_lbp(crop)], axis=None
        )
    )
