"""GOG in plain float64 NumPy with batched `eigh`. It shares no code with the kernels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)


def rgb_to_lab(rgb):
    linear_rgb = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    t = linear_rgb @ XYZ.T / XYZ.sum(axis=1)
    x, y, z = np.moveaxis(np.where(t > 216 / 24389, np.cbrt(t), (24389 / 27 * t + 16) / 116), 2, 0)
    return np.dstack([116 * y - 16, 500 * (x - y) + 50, 200 * (y - z) + 50]) / 100


def rgb_to_hsv(rgb):
    r, g, b = np.moveaxis(rgb, 2, 0)
    value, chroma = rgb.max(axis=2), np.ptp(rgb, axis=2)
    divisor = np.where(chroma > 0, chroma, 1)
    sector = np.select(
        [chroma == 0, value == r, value == g],
        [0, (g - b) / divisor % 6, (b - r) / divisor + 2],
        (r - g) / divisor + 4,
    )
    return np.dstack([sector / 6, chroma / np.where(value > 0, value, 1), value])


def compute_gradients(image):
    luma = np.floor(16 + image @ [65481, 128553, 24966] / 255000 + 0.5)
    padded_planes = np.pad((luma - 16) / 235, 1)
    gx, gy = (
        padded_planes[1:-1, 2:] - padded_planes[1:-1, :-2],
        padded_planes[:-2, 1:-1] - padded_planes[2:, 1:-1],
    )
    t = (np.arctan2(gx, gy) + np.pi) / (np.pi / 2)
    lower_bin, fraction = np.floor(t).astype(int), (t % 1)[..., None]
    votes = np.eye(4)[lower_bin % 4] * (1 - fraction) + np.eye(4)[(lower_bin + 1) % 4] * fraction
    return votes * np.hypot(gx, gy)[..., None]


def embed_gaussian(mean, covariance, min_trace):
    dimension = mean.shape[-1]
    trace = np.maximum(np.trace(covariance, axis1=-2, axis2=-1), min_trace)
    covariance = covariance + 0.001 * trace[..., None, None] * np.eye(dimension)
    block = np.ones((*mean.shape[:-1], dimension + 1, dimension + 1))
    block[..., :dimension, :dimension] = covariance + mean[..., :, None] * mean[..., None, :]
    block[..., :dimension, dimension] = block[..., dimension, :dimension] = mean
    values, vectors = np.linalg.eigh(block)
    logs = np.log(values)
    logs -= logs.mean(axis=-1, keepdims=True)
    matrix = (vectors * logs[..., None, :]) @ vectors.mT
    rows, columns = np.triu_indices(dimension + 1)
    return matrix[..., rows, columns] * np.where(rows == columns, 1, 1.4142)


def extract_patches(planes):
    padded_planes = np.pad(planes, ((2, 2), (2, 2), (0, 0)))
    return sliding_window_view(padded_planes, (5, 5), (0, 1))[::2, ::2].reshape(64, 24, -1, 25)


def describe_variant(features):
    pixels, valid_mask = extract_patches(features), extract_patches(np.ones((128, 48, 1)))
    count = valid_mask.sum(axis=-1)
    mean = pixels.sum(axis=-1) / count
    centred_values = (pixels - mean[..., None]) * valid_mask
    patches = embed_gaussian(
        mean, centred_values @ centred_values.mT / (count[..., None] - 1), 0.01
    )

    strips = np.stack(
        [
            patches[8 * strip_index : 8 * strip_index + 16].reshape(384, -1)
            for strip_index in range(7)
        ]
    )
    weights = np.tile(np.exp(-((np.arange(24) + 1 - 12) ** 2) / (2 * 6**2)), 16)
    weights /= weights.sum()
    mean = weights @ strips
    centred_values = strips - mean[:, None]
    return embed_gaussian(mean, (centred_values.mT * weights) @ centred_values, 0).ravel()


def compute_gog(image):
    """Return the 27,622 GOG values of `image` (128, 48, 3)."""
    image = image.astype(np.int64)
    rgb = image / 255
    position = np.broadcast_to(np.arange(1, 129)[:, None] / 128, (128, 48))
    shared_features = np.dstack([position, compute_gradients(image)])
    nrng = image[..., :2] / np.maximum(image.sum(axis=2, keepdims=True), 1)
    return np.concatenate(
        [
            describe_variant(np.dstack([shared_features, colour_planes]))
            for colour_planes in (rgb, rgb_to_lab(rgb), rgb_to_hsv(rgb), nrng)
        ]
    )
