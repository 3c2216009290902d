"""Measures a network's throughput in each inference runtime, on all cores. Needs ONNX Runtime."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer
lazy import onnxruntime

from benchmarks.support.client import time_calls_ms
from benchmarks.support.report import Report
from models.arrays import Pixels
from models.cpu_count import CPU_COUNT
from models.extractors.network import Network
from models.networks.checkpoints import read_checkpoint
from models.networks.export import compute_torch_features, export_network
from models.networks.torchreid_format import PREPROCESSING, load_osnet

_BATCH_COUNT = 100


def _load_onnx_runtime(path: Path) -> Callable[[Pixels], object]:
    """Return an ONNX Runtime inference function. It omits pixel scaling."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda batch: session.run(None, {"images": batch.astype(np.float32)})


def main(weights: Path) -> None:
    """WEIGHTS is an OSNet checkpoint. Each core runs batches of four images."""
    report, network = Report(), load_osnet(read_checkpoint(weights))
    torch.set_num_threads(1)
    with TemporaryDirectory() as directory, ThreadPoolExecutor(CPU_COUNT) as pool:
        path = Path(directory, "network.onnx")
        preprocessing = export_network(network, PREPROCESSING, path)
        served_network = Network(path, preprocessing)
        runtimes: dict[str, Callable[[Pixels], object]] = {
            "PyTorch, float32": partial(compute_torch_features, network, PREPROCESSING),
            "ONNX Runtime, float32": _load_onnx_runtime(path),
            "OpenVINO, float32": Network(path, preprocessing, precision="float32").embed,
            f"OpenVINO as served, {served_network.precision}": served_network.embed,
        }
        batches = [served_network.generate_test_batch(range(4))] * _BATCH_COUNT
        round_durations = [
            time_calls_ms(
                lambda run_inference: list(pool.map(run_inference, batches)), runtimes.values()
            )
            for _ in range(5)
        ]
    for name, durations in zip(runtimes, zip(*round_durations, strict=True), strict=True):
        report.add(f"{name}: images/s", 4000 * _BATCH_COUNT / median(durations))
    report.finish()


if __name__ == "__main__":
    typer.run(main)
