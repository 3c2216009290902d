"""LOMO in plain float64 NumPy. It shares no code with the kernels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter

from tests.models.extractors.gog_reference import rgb_to_hsv


def rgb_to_grey(image):
    return np.floor(image @ [298936, 587043, 114021] / 1e6 + 0.5)


def apply_retinex(image):
    intensity = image + 1.0
    ratios = [
        intensity / gaussian_filter(intensity, sigma, mode="nearest", axes=(0, 1))
        for sigma in (5, 20)
    ]
    response = np.mean(ratios, axis=0) * np.log(
        125 * intensity / intensity.sum(axis=2, keepdims=True)
    )
    if response.std() < 1e-9:
        return image
    lower_bound, upper_bound = (
        response.mean() - 2.5 * response.std(),
        response.mean() + 2.5 * response.std(),
    )
    return np.floor(np.interp(response, [lower_bound, upper_bound], [0, 255]) + 0.5)


def downsample_plane(plane):
    return (plane[::2, ::2] + plane[1::2, ::2] + plane[::2, 1::2] + plane[1::2, 1::2]) / 4


def compute_siltp(plane, radius):
    padded_plane = np.pad(plane, radius, mode="edge")
    right, left = (
        padded_plane[radius:-radius, 2 * radius :],
        padded_plane[radius:-radius, : -2 * radius],
    )
    up, down = (
        padded_plane[: -2 * radius, radius:-radius],
        padded_plane[2 * radius :, radius:-radius],
    )
    neighbours = np.stack([right, up, left, down])
    digits = np.select([neighbours < (1 - 0.3) * plane, neighbours > (1 + 0.3) * plane], [1, 2])
    return np.tensordot([1, 3, 9, 27], digits, 1)


def pool_histograms(pyramid, bin_count):
    rows = [
        np.max([np.bincount(window.ravel(), minlength=bin_count) for window in row], axis=0)
        for codes in pyramid
        for row in sliding_window_view(codes.astype(int), (10, 10))[::5, ::5]
    ]
    values = np.log1p(np.ravel(rows))
    return values / np.linalg.norm(values)


def compute_lomo(image):
    """Return the 26,960 LOMO values of `image` (128, 48, 3)."""
    image = image.astype(np.int64)
    # Unscaled levels keep a hue or saturation that lies on a bin's edge exactly there.
    levels = [np.minimum(np.floor(8 * rgb_to_hsv(apply_retinex(image)) / [1, 1, 255]), 7)]
    planes = [rgb_to_grey(image) / 255]
    for _ in range(2):
        levels.append(np.floor(downsample_plane(levels[-1])))
        planes.append(downsample_plane(planes[-1]))
    colour = pool_histograms([level_image @ [1, 8, 64] for level_image in levels], 512)
    return np.concatenate(
        [
            colour,
            *(
                pool_histograms([compute_siltp(plane, radius) for plane in planes], 81)
                for radius in (3, 5)
            ),
        ]
    )
