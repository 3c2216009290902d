"""YOLOX and Ultralytics files, as graphs that return one known prediction."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from models.detection.yolo import open_yolo
from models.errors import ModelError

INPUT_SIZE = 64
CELL_COUNT = 8 * 8 + 4 * 4 + 2 * 2


def write_graph(path, output, channel, scale, names=None):
    """Write a graph that returns `output` only if its first pixel has `scale` in `channel`."""
    constants = {"rows": output[None], "start": [channel, 0, 0], "end": [channel + 1, 1, 1]}
    constants |= {"axes": [1, 2, 3], "shape": [1], "scale": np.float32(scale)}
    nodes = [
        helper.make_node("Slice", ["images", "start", "end", "axes"], ["pixel"]),
        helper.make_node("Reshape", ["pixel", "shape"], ["level"]),
        helper.make_node("Div", ["level", "scale"], ["factor"]),
        helper.make_node("Mul", ["rows", "factor"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "detector",
        [
            helper.make_tensor_value_info(
                "images", onnx.TensorProto.FLOAT, [1, 3, INPUT_SIZE, INPUT_SIZE]
            )
        ],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, [1, *output.shape])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {"names": repr(names)} if names else {})
    onnx.save(model, path)
    return path


def build_rows(row_count, rows):
    output = np.zeros((row_count, len(next(iter(rows.values())))), np.float32)
    output[list(rows)] = list(rows.values())
    return output


def detect_in_red_frame(path):
    """The frame is 4 times the input's width, and is padded at the bottom."""
    frame = Image.new("RGB", (4 * INPUT_SIZE, 4 * INPUT_SIZE - 8), (255, 0, 0))
    return open_yolo(path).detect_people(frame.size, lambda size: np.asarray(frame.resize(size)))


# Each has a person centred at (24, 40) of size 16 x 32, a duplicate of it, and a car.
LAYOUTS = {
    "yolox": build_rows(
        CELL_COUNT,
        {
            64 + 4 * 2 + 1: [0.5, 0.5, 0, np.log(2), 0.9, 8 / 9, 0],
            8 * 5 + 3: [0, 0, np.log(2), np.log(4), 0.7, 1, 0],
            0: [1, 1, 0, 0, 1, 0, 1],
        },
    ),
    "v8": build_rows(
        CELL_COUNT,
        {3: [24, 40, 16, 32, 0, 0.8], 4: [25, 40, 16, 32, 0, 0.7], 5: [8, 8, 8, 8, 1, 0]},
    ).T,
    "v5": build_rows(
        3 * CELL_COUNT, {3: [24, 40, 16, 32, 0.9, 0, 8 / 9], 5: [8, 8, 8, 8, 1, 1, 0]}
    ),
    "end-to-end": build_rows(300, {0: [16, 24, 32, 56, 0.8, 1], 1: [4, 4, 12, 12, 1, 0]}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_output_is_decoded_to_frame_pixels(tmp_path, layout):
    options = (2, 255) if layout == "yolox" else (0, 1, {0: "car", 1: "person"})
    detections = detect_in_red_frame(write_graph(tmp_path / "a.onnx", LAYOUTS[layout], *options))
    assert detections.boxes == pytest.approx(np.array([[64, 96, 128, 224]]), abs=0.01)
    assert detections.scores == pytest.approx([0.8])


def test_other_files_are_rejected(tmp_path):
    path = tmp_path / "a.onnx"
    with pytest.raises(ModelError, match="no class named person"):
        open_yolo(write_graph(path, LAYOUTS["v8"], 0, 1, {0: "car", 1: "bus"}))
    with pytest.raises(ModelError, match="neither a YOLOX nor an Ultralytics"):
        open_yolo(write_graph(path, np.zeros((1, 512), np.float32), 0, 1))
    path.write_text("text")
    with pytest.raises(ModelError, match="not an ONNX file"):
        open_yolo(path)


def test_yolox_nano_finds_pedestrians_in_wide_and_tall_frames():
    data_directory = Path(os.environ.get("REID_TEST_DATA", "absent"))
    if not (weights_path := data_directory / "weights/yolox_nano.onnx").exists():
        pytest.skip("REID_TEST_DATA has no weights/yolox_nano.onnx")
    detector = open_yolo(weights_path)
    for size in ((640, 360), (360, 640)):
        frame = Image.new("RGB", size, (128, 128, 128))
        frame.paste(Image.open(data_directory / "VIPeR/cam_a/000_45.bmp"), (250, 200))
        detections = detector.detect_people(size, lambda size, f=frame: np.asarray(f.resize(size)))
        assert detections.scores[0] > detector.threshold
        assert detections.boxes[0] == pytest.approx([250, 200, 298, 328], abs=14)
