"""The rewritten graph runs in float32 here, so these tests pass on any processor."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.extractors import bfloat16
from models.extractors.network import _load_graph
from models.extractors.runtime import compile_for_cpu
from models.networks.export import export_network
from tests.models.extractors.onnx_files import build_small_network, write_onnx
from tests.models.networks.random_weights import (
    SMALL_PREPROCESSING,
    assert_same_directions,
    create_random_osnet,
    draw_input_batch,
)

CALIBRATION, TEST_IMAGES = (
    draw_input_batch(SMALL_PREPROCESSING, 16, first_identity=0)[:, None],
    draw_input_batch(SMALL_PREPROCESSING),
)


@pytest.fixture(scope="module", params=["residual", "osnet-ain"])
def graph(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("onnx") / "network.onnx"
    if request.param == "residual":
        return _load_graph(write_onnx(build_small_network(), file), SMALL_PREPROCESSING)
    return _load_graph(file, export_network(create_random_osnet("ain"), SMALL_PREPROCESSING, file))


def run_graph(graph):
    return compile_for_cpu(graph, "float32")(TEST_IMAGES)[0]


def test_rewrite_preserves_outputs_and_yields_bfloat16_weights(graph):
    expected = run_graph(graph)
    quantized_graph = bfloat16.quantize_to_bfloat16(graph, CALIBRATION)
    assert_same_directions(run_graph(quantized_graph), expected, 0.999)
    np.testing.assert_array_equal(run_graph(graph), expected, "the original changed")
    convolutions = [
        node for node in quantized_graph.get_ops() if "Convolution" in node.get_type_name()
    ]
    assert convolutions
    for node in convolutions:
        weights = torch.tensor(node.input_value(1).get_node().data)
        assert weights.equal(weights.bfloat16().float())


def test_rewrite_is_exact_when_rounding_is_disabled(graph, monkeypatch):
    monkeypatch.setattr(bfloat16, "_round_to_bfloat16", lambda values: values)
    rewritten_graph = bfloat16.quantize_to_bfloat16(graph, CALIBRATION)
    np.testing.assert_allclose(run_graph(rewritten_graph), run_graph(graph), atol=2e-3)


def test_error_compensation_outperforms_independent_rounding(graph, monkeypatch):
    def measure_error():
        return np.linalg.norm(
            run_graph(bfloat16.quantize_to_bfloat16(graph, CALIBRATION)) - run_graph(graph)
        )

    compensated_error = measure_error()
    monkeypatch.setattr(
        bfloat16, "_round_with_feedback", lambda weights, _: bfloat16._round_to_bfloat16(weights)
    )
    monkeypatch.setattr(bfloat16, "_get_sole_add_consumer", lambda _: None)
    assert compensated_error < measure_error()


@given(st.floats(-(2.0**100), 2.0**100, width=32, allow_subnormal=False))
def test_rounding_matches_torch(value):
    assert bfloat16._round_to_bfloat16(np.array(value)) == torch.tensor(value).bfloat16().item()
