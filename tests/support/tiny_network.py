"""A minimal ONNX network that is fast to export, publish and serve."""

import onnx.parser

from models.extractors.preprocessing import Preprocessing
from models.extractors.spec import NETWORK_FILE, WEIGHTS_FILE, NetworkSpec

PREPROCESSING = Preprocessing(height=64, width=32, mean=(0.5,) * 3, std=(0.25,) * 3)
PREPROCESSING_OPTIONS = ("--size", "64x32", "--mean", "0.5,0.5,0.5", "--std", "0.25,0.25,0.25")


def save_network(path, pool="AveragePool"):
    """Save a network that outputs the pooled colours of 8 x 4 cells (96 values) to `path`."""
    text = f"""
        <ir_version: 8, opset_import: ["" : 17]>
        cells (float[N, 3, 64, 32] crops) => (float[N, 96] vectors) {{
            colours = {pool} <kernel_shape = [8, 8], strides = [8, 8]> (crops)
            vectors = Flatten (colours)
        }}
    """
    onnx.save(onnx.parser.parse_model(text), path)


def write_network(directory, pool="AveragePool"):
    save_network(directory / NETWORK_FILE, pool)
    (directory / WEIGHTS_FILE).write_bytes(pool.encode())
    return NetworkSpec(architecture="cells", folder=directory.name, preprocessing=PREPROCESSING)
