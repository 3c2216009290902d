"""A detector for the drawn scenes of the demo and the tests. It detects nothing in real footage."""

import numpy as np
from scipy import ndimage

from models.arrays import Floats, Pixels
from models.detection.base import Detector, Size

_MIN_CONTRAST = 24
_MIN_HEIGHT = 40


class SilhouetteDetector(Detector):
    """Finds upright regions that differ from a plain background."""

    name = "silhouettes"

    def get_input_size(self, frame_size: Size) -> Size:
        return frame_size

    def predict_boxes(self, pixels: Pixels) -> tuple[Floats, Floats]:
        background = np.median(pixels[::8, ::8], axis=(0, 1)).astype(np.int16)
        is_foreground = np.abs(pixels - background).max(axis=2) > _MIN_CONTRAST
        # Clothes of the background's colour would split a sprite, so vertical gaps are bridged.
        labels, _ = ndimage.label(ndimage.maximum_filter1d(is_foreground, 9, axis=0))
        boxes = [
            (columns.start, rows.start, columns.stop, rows.stop)
            for rows, columns in filter(None, ndimage.find_objects(labels))
            if rows.stop - rows.start >= max(_MIN_HEIGHT, columns.stop - columns.start)
        ]
        return np.array(boxes, np.float32).reshape(-1, 4), np.full(len(boxes), 0.9, np.float32)
