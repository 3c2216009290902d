"""Tests the messages for model files that would give wrong embeddings, or cannot be loaded."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from models.errors import ModelError
from models.extractors.sources import Source
from models.networks.checkpoints import read_checkpoint
from worker.export import export_source

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def export_graph(tmp_path, steps, options):
    """Export a graph that applies each (operator, constant) of `steps`, and then pools."""
    nodes, constants = [], []
    for index, (operator, value) in enumerate(steps):
        constants.append(numpy_helper.from_array(np.full((3, 1, 1), value, "f"), f"c{index}"))
        nodes.append(helper.make_node(operator, [f"x{index}", f"c{index}"], [f"x{index + 1}"]))
    nodes.append(helper.make_node("GlobalAveragePool", [f"x{len(steps)}"], ["y"]))
    images = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["n", 3, 32, 16])
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "test", [images], [output], constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "n.onnx"
    )
    (directory := tmp_path / "exported").mkdir(exist_ok=True)
    preprocessing = {"height": 32, "width": 16} | options
    return export_source(
        Source(location=str(tmp_path / "n.onnx"), preprocessing=preprocessing), directory
    )


@pytest.mark.parametrize(
    ("steps", "options", "expected_std"),
    [
        ([("Sub", 116), ("Div", 57)], IMAGENET, 1 / 255),
        ([("Div", 255)], IMAGENET, 1 / 255),
        ([("Mul", 1 / 127.5), ("Add", -1)], {"mean": [0] * 3, "std": [1] * 3}, 1 / 255),
        ([("Sub", 110)], IMAGENET, 1 / 255),
        ([("Sub", 0.45), ("Div", 0.225)], IMAGENET, 1),
        ([], {"mean": [123.675] * 3, "std": [58.395] * 3}, 0.229),
        ([], {"mean": [104] * 3, "std": [1] * 3}, 1 / 255),
    ],
)
def test_wrong_normalization_is_rejected_with_options_that_work(
    tmp_path, steps, options, expected_std
):
    with pytest.raises(ModelError, match="specify --mean") as error:
        export_graph(tmp_path, steps, options)
    mean, _, std = str(error.value).split()[-3:]
    spec = export_graph(tmp_path, steps, {"mean": mean.split(","), "std": std.split(",")})
    assert spec.preprocessing.std == pytest.approx([expected_std] * 3, rel=1e-5)


@pytest.mark.parametrize("name", ["a.pt", "a.onnx", "a.safetensors"])
def test_an_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 17293009\n")
    with pytest.raises(ModelError, match="is a Git LFS pointer"):
        Source(location=str(tmp_path / name)).compute_fingerprint()


def test_a_fast_reid_checkpoint_is_named(tmp_path):
    weights = dict.fromkeys(["backbone.conv1.weight", "heads.weight"], torch.ones(1))
    torch.save({"model": weights, "epoch": 3}, tmp_path / "model_final.pth")
    with pytest.raises(ModelError, match=r"fast-reid checkpoint.*ONNX.*--mean 0,0,0"):
        read_checkpoint(tmp_path / "model_final.pth")
