import onnx.parser
import pytest

PREPROCESSING = ("--size", "64x32", "--mean", "0.5,0.5,0.5", "--std", "0.25,0.25,0.25")


@pytest.fixture
def tiny_model(tmp_path):
    """The arguments of `reid models add` for `tiny`: the mean colours of 8 x 4 cells, 96 values."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        cells (float[N, 3, 64, 32] crops) => (float[N, 96] vectors) {
            means = AveragePool <kernel_shape = [8, 8], strides = [8, 8]> (crops)
            vectors = Flatten (means)
        }
    """)
    onnx.save(model, tmp_path / "tiny.onnx")
    return tmp_path / "tiny.onnx", *PREPROCESSING
