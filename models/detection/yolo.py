"""YOLOX and Ultralytics ONNX files, which are distinguished by the shape of their output."""

import ast
import math
import threading
from contextlib import suppress
from functools import cache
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
from models.errors import ModelError
from models.extractors.runtime import ov

_STRIDES = (8, 16, 32)
_DEFAULT_SIZE = (640, 640)


@cache
def _build_grid(size: Size) -> Floats:
    """Return the column, row and stride (N, 3) of each of YOLOX's predictions."""
    width, height = size
    cells = [
        (column, row, stride)
        for stride in _STRIDES
        for row in range(height // stride)
        for column in range(width // stride)
    ]
    return np.array(cells, np.float32)


def decode_yolox_rows(rows: Floats, input_size: Size) -> tuple[Floats, Floats]:
    grid = _build_grid(input_size)
    boxes = np.hstack([rows[:, :2] + grid[:, :2], np.exp(rows[:, 2:4])]) * grid[:, 2:]
    return convert_centres_to_corners(boxes), rows[:, 4] * rows[:, 5]


class YoloxDetector(Detector):
    """Takes BGR from 0 to 255, and returns undecoded rows of box, objectness and classes."""

    def __init__(self, name: str, graph: ov.Model, runner: GraphRunner) -> None:
        self.name, self._graph, self._size = name, graph, runner.size
        self._runners = {runner.size: runner}
        self._lock = threading.Lock()

    def get_input_size(self, frame_size: Size) -> Size:
        return fit_within(frame_size, self._size)

    def _get_runner(self, pixels: Pixels) -> GraphRunner:
        """Return a runner with the least padding, which saves 38% of the work on a 16:9 frame."""
        height, width = (_STRIDES[-1] * math.ceil(side / _STRIDES[-1]) for side in pixels.shape[:2])
        with self._lock:
            if (width, height) not in self._runners:
                try:
                    self._runners[width, height] = GraphRunner(self._graph, (width, height))
                except RuntimeError:  # The export has its input size in constants.
                    self._runners[width, height] = self._runners[self._size]
            return self._runners[width, height]

    def predict_boxes(self, pixels: Pixels) -> tuple[Floats, Floats]:
        runner = self._get_runner(pixels)
        rows = runner.infer(pad_to_size(pixels, runner.size)[..., ::-1])[0]
        return decode_yolox_rows(rows, runner.size)


class UltralyticsDetector(Detector):
    """Takes RGB from 0 to 1. Its output has one of three layouts.

    They are (4 + classes, N) from YOLOv8 on, (N, 6) with NMS included or not needed, and
    (N, 5 + classes) from YOLOv5.
    """

    def __init__(self, name: str, runner: GraphRunner, person_class: int) -> None:
        self.name, self._runner, self._person_class = name, runner, person_class

    def get_input_size(self, frame_size: Size) -> Size:
        return fit_within(frame_size, self._runner.size)

    def predict_boxes(self, pixels: Pixels) -> tuple[Floats, Floats]:
        inputs = np.divide(pad_to_size(pixels, self._runner.size), 255, dtype=np.float32)
        rows = self._runner.infer(inputs)[0]
        cell_count = len(_build_grid(self._runner.size))
        if rows.shape[1] == cell_count:
            return convert_centres_to_corners(rows[:4].T), rows[4 + self._person_class]
        if len(rows) == 3 * cell_count:
            scores = rows[:, 4] * rows[:, 5 + self._person_class]
            return convert_centres_to_corners(rows[:, :4]), scores
        return rows[:, :4], rows[:, 4] * (rows[:, 5] == self._person_class)


def _read_metadata(graph: ov.Model, key: str) -> object:
    """Return a Python literal that Ultralytics stores in the file, or None."""
    with suppress(RuntimeError, ValueError, SyntaxError):
        return ast.literal_eval(graph.get_rt_info(["framework", key]).astype(str))
    return None


def _find_person_class(graph: ov.Model, name: str) -> int:
    if not isinstance(names := _read_metadata(graph, "names"), dict):
        return 0
    for index, label in names.items():
        if str(label).lower() in ("person", "pedestrian") or len(names) == 1:
            return int(index)
    raise ModelError(f"the detector {name} has no class named person")


def open_yolo(path: Path) -> Detector:
    graph = read_graph(path)
    error = ModelError(f"{path.name} is neither a YOLOX nor an Ultralytics detector")
    if len(graph.inputs) != 1 or not graph.input().partial_shape.compatible(
        ov.PartialShape([1, 3, -1, -1])
    ):
        raise error
    size, (_, _, height, width) = _DEFAULT_SIZE, graph.input().partial_shape
    if height.is_static and width.is_static:
        size = width.get_length(), height.get_length()
    try:
        runner = GraphRunner(graph, size)
        shape = runner.infer(np.zeros((1, size[1], size[0], 3), np.uint8))[0].shape
    except RuntimeError as cause:
        raise ModelError(f"cannot run the detector {path.name}: {str(cause).strip()}") from cause
    cell_count = len(_build_grid(size))
    match shape:
        case (row_count, columns) if row_count == cell_count and columns >= 6:
            return YoloxDetector(path.name, graph, runner)
        case (row_count, columns) if columns in (6, cell_count) or row_count == 3 * cell_count:
            return UltralyticsDetector(path.name, runner, _find_person_class(graph, path.name))
    raise error
