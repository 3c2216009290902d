"""Runs a detector's ONNX graph in OpenVINO."""

import threading
from pathlib import Path

import numpy as np

from models.arrays import Floats, Pixels
from models.detection.base import Size
from models.errors import ModelError
from models.extractors.runtime import compile_for_cpu, core, ov


def read_graph(path: Path) -> ov.Model:
    try:
        return core.read_model(path)
    except RuntimeError as error:
        raise ModelError(f"the detector {path.name} is damaged, or is not an ONNX file") from error


class GraphRunner:
    """A thread-safe graph for one input `size`.

    It runs in float32: bfloat16 has too few digits for coordinates.
    """

    def __init__(self, graph: ov.Model, size: Size) -> None:
        self.size = size
        graph = graph.clone()
        graph.reshape([1, 3, size[1], size[0]])
        self._compiled_model = compile_for_cpu(graph, "float32")
        self._thread_state = threading.local()

    def infer(self, batch: Pixels | Floats) -> tuple[Floats, ...]:
        """Return the outputs for `batch` (1, height, width, 3), without their batch axis."""
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        self._thread_state.request.get_input_tensor().data[:] = batch.transpose(0, 3, 1, 2)
        outputs = self._thread_state.request.infer().to_tuple()
        return tuple(np.asarray(output[0], np.float32) for output in outputs)
