"""Extracts horizontal stripe features from a network's last feature maps, before pooling."""

import numpy as np

from models.arrays import Floats, l2_normalize
from models.extractors.runtime import ops, ov

_MAX_STRIPES, _MAX_CHANNELS = 8, 192
_POOLING_OPS = ("ReduceMean", "AvgPool")
_DOWNSAMPLING_OPS = ("AvgPool", "MaxPool", "Convolution", "GroupConvolution")


def _list_layers(graph: ov.Model, op_types: tuple[str, ...]) -> list[tuple[ov.Output, list[int]]]:
    """Return the input (N, C, H, W) and output shape of each layer of `op_types`, in order."""
    return [
        (node.input_value(0), list(node.get_output_shape(0)))
        for node in graph.get_ordered_ops()
        if node.get_type_name() in op_types
        and node.get_input_partial_shape(0).is_static
        and len(node.get_input_shape(0)) == 4
    ]


def _find_feature_maps(graph: ov.Model) -> list[ov.Output]:
    """Return the last globally pooled map, and the widest one downsampled to its height."""
    pooled_maps = [
        port
        for port, shape in _list_layers(graph, _POOLING_OPS)
        if shape in (list(port.shape)[:2], [*list(port.shape)[:2], 1, 1]) and port.shape[2] > 1
    ]
    if not pooled_maps:
        return []
    last_map = pooled_maps[-1]
    earlier_maps = [
        port
        for port, shape in _list_layers(graph, _DOWNSAMPLING_OPS)
        if shape[2] == last_map.shape[2] < port.shape[2]
    ]
    return (
        [last_map, max(earlier_maps, key=lambda port: port.shape[1])]
        if earlier_maps
        else [last_map]
    )


def add_row_outputs(graph: ov.Model) -> tuple[ov.Model, list[int]]:
    """Add up to two row-mean outputs (N, C, H) to a static-shape `graph`, for `pool_stripes`.

    Also return each output's pooled length. A network with no feature maps, like a ViT, gets none.
    """
    rows = [
        ops.convert(ops.reduce_mean(port, [3]), ov.Type.f32).output(0)
        for port in _find_feature_maps(graph)
    ]
    lengths = [pool_stripes(np.zeros(list(port.shape), np.float32)).shape[1] for port in rows]
    return ov.Model([graph.get_results()[0].input_value(0), *rows], graph.get_parameters()), lengths


def pool_stripes(rows: Floats) -> Floats:
    """Pool `rows` (N, C, H) into horizontal stripes, top first, and return unit vectors.

    A signed square root compresses large activations. Adjacent channels are summed to at most 192.
    """
    _, channels, height = rows.shape
    stripes = np.array_split(rows, min(_MAX_STRIPES, height), axis=2)
    means = np.stack([stripe.mean(axis=2) for stripe in stripes], axis=1)
    starts = np.arange(0, channels, -(-channels // _MAX_CHANNELS))
    channel_sums = np.add.reduceat(np.sign(means) * np.sqrt(np.abs(means)), starts, axis=2)
    return l2_normalize(channel_sums.reshape(len(rows), -1))
