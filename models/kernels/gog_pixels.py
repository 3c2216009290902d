"""GOG's pixel features: position, four gradient magnitudes, and colour in four spaces."""

import math

import numpy as np

from models.arrays import Doubles, Pixels
from models.kernels.colours import apply_lab_curve, read_rgb, rgb_to_hsv
from models.kernels.jit import kernel

# Each variant's colour channels follow the five that all variants share.
SHARED_CHANNELS = 5
COLOUR_CHANNELS = (3, 3, 3, 2)

_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4)
_SRGB_TO_XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
_SRGB_TO_RELATIVE_XYZ = _SRGB_TO_XYZ / _SRGB_TO_XYZ.sum(axis=1, keepdims=True)


@kernel
def _compute_lab_component(axis: int, red: int, green: int, blue: int) -> float:
    row = _SRGB_TO_RELATIVE_XYZ[axis]
    return apply_lab_curve(row[0] * _LINEAR[red] + row[1] * _LINEAR[green] + row[2] * _LINEAR[blue])


@kernel
def compute_pixel_features(image: Pixels) -> Doubles:
    """Return features (H, W, 16): the five shared channels, then RGB, Lab, HSV and nRnG."""
    height, width, _ = image.shape
    intensity = np.zeros((height + 2, width + 2))
    features = np.zeros((height, width, 16))
    for y in range(height):
        for x in range(width):
            r, g, b = read_rgb(image, y, x)
            luma = (65481 * r + 128553 * g + 24966 * b + 127500) // 255000
            intensity[y + 1, x + 1] = luma / 235
            fx, fy, fz = (
                _compute_lab_component(0, r, g, b),
                _compute_lab_component(1, r, g, b),
                _compute_lab_component(2, r, g, b),
            )
            total = max(r + g + b, 1)
            pixel_features = features[y, x]
            pixel_features[0] = (y + 1) / height
            pixel_features[5], pixel_features[6], pixel_features[7] = r / 255, g / 255, b / 255
            pixel_features[8], pixel_features[9], pixel_features[10] = (
                1.16 * fy - 0.16,
                5 * (fx - fy) + 0.5,
                2 * (fy - fz) + 0.5,
            )
            pixel_features[11], pixel_features[12], pixel_features[13] = rgb_to_hsv(r, g, b)
            pixel_features[14], pixel_features[15] = r / total, g / total
    for y in range(height):
        for x in range(width):
            gx = intensity[y + 1, x + 2] - intensity[y + 1, x]
            gy = intensity[y, x + 1] - intensity[y + 2, x + 1]
            angle = (math.atan2(gx, gy) + math.pi) / (math.pi / 2)
            quadrant, magnitude = int(angle), math.sqrt(gx * gx + gy * gy)
            features[y, x, 1 + quadrant % 4] = (1 - angle + quadrant) * magnitude
            features[y, x, 1 + (quadrant + 1) % 4] = (angle - quadrant) * magnitude
    return features
