"""Detects preprocessing options that repeat the normalization inside an ONNX graph."""

from collections import defaultdict
from statistics import fmean

import numpy as np
import onnx
from onnx import numpy_helper

from models.arrays import Floats
from models.errors import ModelError
from models.extractors.preprocessing import RAW_PIXEL_OPTIONS, Preprocessing

_UNIT_RANGE_OPTIONS = "--mean 0,0,0 --std 1,1,1"
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_REARRANGEMENTS = ("Cast", "Identity", "Transpose", "Reshape", "Gather", "Slice", "Resize")


def _read_constants(graph: onnx.GraphProto) -> dict[str, float]:
    """Return the mean of each constant that has one value, or one for each channel."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {
        name: float(numpy_helper.to_array(tensor).mean())
        for name, tensor in tensors.items()
        if np.prod(tensor.dims) in (1, 3) and tensor.data_type != onnx.TensorProto.STRING
    }


def _apply_leading_arithmetic(graph: onnx.GraphProto, values: Floats) -> Floats:
    """Return `values` after the arithmetic with constants that precedes the first layer."""
    constants, consumers = _read_constants(graph), defaultdict(list)
    for node in graph.node:
        for name in node.input if node.op_type != "Shape" else ():
            consumers[name].append(node)
    weight_names = {tensor.name for tensor in graph.initializer}
    name = next((item.name for item in graph.input if item.name not in weight_names), "")
    while len(nodes := consumers.pop(name, [])) == 1:
        [node] = nodes
        if node.op_type in _ARITHMETIC and set(node.input) - {name} <= constants.keys():
            left, right = (values if item == name else constants[item] for item in node.input)
            values = _ARITHMETIC[node.op_type](left, right)
        elif node.op_type not in _REARRANGEMENTS:
            break
        name = node.output[0]
    return values


def _is_standard_range(black_and_white: Floats) -> bool:
    """Networks take 0 to 1, -1 to 1, standard scores, or bytes from which a mean may be taken."""
    black, white = black_and_white
    span = white - black
    return bool((0.9 < span < 10 or 200 < span < 300) and -0.7 * span < black < 0.01 * span)


def check_graph_normalization(graph: onnx.GraphProto, preprocessing: Preprocessing) -> None:
    """Raise `ModelError` if `graph` normalizes its input, and `preprocessing` does so too."""
    unit_range = np.array([0, 1], np.float32)
    normalized_range = (unit_range - fmean(preprocessing.mean)) / fmean(preprocessing.std)
    with np.errstate(all="ignore"):
        result = _apply_leading_arithmetic(graph, normalized_range)
        if np.array_equal(result, normalized_range) or _is_standard_range(result):
            return
        for options, scale in ((RAW_PIXEL_OPTIONS, 255), (_UNIT_RANGE_OPTIONS, 1)):
            if _is_standard_range(_apply_leading_arithmetic(graph, scale * unit_range)):
                raise ModelError(
                    f"the graph normalizes its own input, which must be from 0 to {scale}; "
                    f"specify {options}"
                )
