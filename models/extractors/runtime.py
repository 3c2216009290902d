"""Imports OpenVINO with telemetry disabled. No other module may import OpenVINO directly."""

import sys

from models.cpu_count import CPU_COUNT

# OpenVINO reports its own import unless this package is missing. Hiding the package from our
# process does not modify the user's consent file.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402
from openvino.passes import ConstantFolding, Manager  # noqa: E402

__all__ = ["ConstantFolding", "Manager", "compile_for_cpu", "core", "has_bfloat16", "ops", "ov"]

core = ov.Core()


def has_bfloat16() -> bool:
    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_for_cpu(graph: ov.Model, precision: str) -> ov.CompiledModel:
    """Compile `graph` with one stream per core, so that concurrent calls run in parallel."""
    return core.compile_model(
        graph,
        "CPU",
        {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "NUM_STREAMS": CPU_COUNT,
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
            "ENABLE_CPU_PINNING": False,
        },
    )
