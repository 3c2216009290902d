"""A Transformers object-detection model, served from its ONNX export."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from models.arrays import Floats, Pixels
from models.detection.base import (
    Detector,
    Size,
    convert_centres_to_corners,
    fit_within,
    pad_to_size,
)
from models.detection.graphs import GraphRunner, read_graph
from models.extractors.preprocessing import FrozenModel

GRAPH_FILE = "detector.onnx"
SPEC_FILE = "detector.json"

# Maps bytes (1, height, width, RGB) to centres and sizes (N, 4) from 0 to 1, and scores (N,).
type Inference = Callable[[Pixels], tuple[Floats, ...]]


class TransformerSpec(FrozenModel):
    """An exported detector.

    Attributes:
        directory: the checkpoint, from which a GPU worker loads the weights.
        size: the width and height of the input.
        keeps_aspect_ratio: whether frames are padded to `size`, and not stretched.
    """

    name: str
    directory: Path
    size: tuple[int, int]
    keeps_aspect_ratio: bool
    threshold: float


class TransformerDetector(Detector):
    def __init__(self, spec: TransformerSpec, infer: Inference) -> None:
        self.name, self.threshold, self.spec, self._infer = spec.name, spec.threshold, spec, infer

    def get_input_size(self, frame_size: Size) -> Size:
        size = self.spec.size
        return fit_within(frame_size, size) if self.spec.keeps_aspect_ratio else size

    def predict_boxes(self, pixels: Pixels) -> tuple[Floats, Floats]:
        boxes, scores = self._infer(pad_to_size(pixels, self.spec.size))
        scale = np.tile(np.array(self.spec.size, np.float32), 2)
        return convert_centres_to_corners(boxes) * scale, scores


def open_exported_detector(directory: Path) -> TransformerDetector:
    spec = TransformerSpec.model_validate_json((directory / SPEC_FILE).read_bytes())
    return TransformerDetector(
        spec, GraphRunner(read_graph(directory / GRAPH_FILE), spec.size).infer
    )
