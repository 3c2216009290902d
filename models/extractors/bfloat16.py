"""Rewrites a graph so that bfloat16 arithmetic stays close to float32.

Rounding errors of activations average out in pooling. Those of weights and biases are the same at
every pixel and add up, so they are the ones removed here.
"""

from dataclasses import dataclass

import numpy as np

from models.arrays import Doubles, Floats, Pixels
from models.extractors.runtime import ConstantFolding, Manager, compile_for_cpu, ops, ov

_CONVOLUTIONS = ("Convolution", "GroupConvolution")
_MAX_FEEDBACK_CHANNELS = 512
_DAMPING = 0.01
_CLAMP_LIMIT = 1e30


@dataclass
class _InputMoments:
    """Mean and second moment of the channels that enter one convolution."""

    mean: Doubles
    second_moment: Doubles | None


def _round_to_bfloat16(values: Doubles) -> Doubles:
    """Round `values` to bfloat16's eight significant bits."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(fraction * 256) / 256, exponent))


def _round_with_feedback(weights: Doubles, second_moment: Doubles) -> Doubles:
    """Round `weights` (outputs, inputs) by column, propagating each error to later columns.

    This is the update of GPTQ (Frantar et al. 2023).
    """
    ridge = _DAMPING * second_moment.diagonal().mean() + 1e-12
    inverse = np.linalg.inv(second_moment + ridge * np.eye(len(second_moment)))
    factor = np.linalg.cholesky(inverse).T
    columns = weights.T.copy()
    for index, column in enumerate(columns):
        error = (column - _round_to_bfloat16(column)) / factor[index, index]
        columns[index:] -= np.outer(factor[index, index:], error)
    return _round_to_bfloat16(columns.T)


def _get_constant(port: ov.Output) -> Doubles | None:
    source = port.get_node()
    return source.data.astype(np.float64) if source.get_type_name() == "Constant" else None


def _measure_moments(graph: ov.Model, nodes: list[ov.Node], batches: Pixels) -> list[_InputMoments]:
    moments = []
    for node in nodes:
        channels = node.get_input_partial_shape(0)[1].get_length()
        is_pointwise = list(node.get_input_partial_shape(1))[1:] == [channels, 1, 1]
        uses_feedback = is_pointwise and channels <= _MAX_FEEDBACK_CHANNELS
        second_moment = np.zeros((channels, channels)) if uses_feedback else None
        moments.append(_InputMoments(np.zeros(channels), second_moment))
    probe_graph = ov.Model([node.input_value(0) for node in nodes], graph.get_parameters())
    request = compile_for_cpu(probe_graph.clone(), "float32").create_infer_request()
    for batch in batches:
        request.infer(batch, share_outputs=True)
        for index, moment in enumerate(moments):
            maps: Floats = request.get_output_tensor(index).data
            values = maps.swapaxes(0, 1).reshape(len(moment.mean), -1)
            moment.mean += values.mean(axis=1) / len(batches)
            if moment.second_moment is not None:
                moment.second_moment += values @ values.T
    return moments


def _round_convolution(node: ov.Node, moments: _InputMoments) -> None:
    original_weights = _get_constant(node.input_value(1))
    if original_weights is None:
        return
    if moments.second_moment is None:
        weights = _round_to_bfloat16(original_weights)
    else:
        weights = _round_with_feedback(original_weights[:, :, 0, 0], moments.second_moment).reshape(
            original_weights.shape
        )
    node.input(1).replace_source_output(ops.constant(weights.astype(np.float32)).output(0))

    add = _get_sole_add_consumer(node)
    bias = add and _get_constant(add.input_value(1))
    if bias is not None:
        error = (original_weights - weights).sum(axis=(-2, -1))
        error = error.reshape(-1, *error.shape[-2:])
        shift = error @ moments.mean.reshape(len(error), -1, 1)
        bias = bias + shift.reshape(1, -1, 1, 1)
        if moments.second_moment is not None:
            bias = bias + _centre_input(node, weights[:, :, 0, 0], moments.mean)
        _add_in_float32(node, add, bias)


def _centre_input(convolution: ov.Node, weights: Doubles, mean: Doubles) -> Doubles | float:
    """Subtract `mean` from the input of `convolution`. Return the compensating bias.

    A nearly constant channel would otherwise be rounded the same way at every pixel.
    """
    source = convolution.input_value(0)
    if len(source.get_target_inputs()) > 1 or source.get_node().get_type_name() not in (
        "Add",
        "Relu",
    ):
        return 0.0
    offset = _round_to_bfloat16(mean)
    centred_input = ops.subtract(source, offset.reshape(1, -1, 1, 1).astype(np.float32))
    convolution.input(0).replace_source_output(centred_input.output(0))
    return (weights @ offset).reshape(1, -1, 1, 1)


def _get_sole_add_consumer(node: ov.Node) -> ov.Node | None:
    consumers = [target.get_node() for target in node.output(0).get_target_inputs()]
    return consumers[0] if [consumer.get_type_name() for consumer in consumers] == ["Add"] else None


def _add_in_float32(convolution: ov.Node, add: ov.Node, bias: Doubles) -> None:
    """Insert an operation before the bias, which the runtime would otherwise round.

    The result is still fused into one kernel. The operation is the residual sum if one follows, and
    otherwise a no-op clamp.
    """
    replaced_node, separator = add, ops.clamp(convolution, -_CLAMP_LIMIT, _CLAMP_LIMIT)
    if residual := _get_sole_add_consumer(add):
        other_inputs = [port for port in residual.input_values() if port.get_node() != add]
        if len(other_inputs) == 1 and _get_constant(other_inputs[0]) is None:
            replaced_node, separator = residual, ops.add(convolution, other_inputs[0])
    replaced_node.output(0).replace(ops.add(separator, bias.astype(np.float32)).output(0))


def quantize_to_bfloat16(graph: ov.Model, batches: Pixels) -> ov.Model:
    """Return a copy of `graph` with bfloat16 weights, calibrated on the input `batches`."""
    graph = graph.clone()
    passes = Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(graph)
    convolutions = [
        node
        for node in graph.get_ordered_ops()
        if node.get_type_name() in _CONVOLUTIONS
        and node.get_input_element_type(0) == ov.Type.f32
        and len(node.get_input_partial_shape(0)) == 4
    ]
    if convolutions:
        input_moments = _measure_moments(graph, convolutions, batches)
        for node, moments in zip(convolutions, input_moments, strict=True):
            _round_convolution(node, moments)
    return graph
