"""Any ONNX network, served by OpenVINO."""

import glob
import hashlib
import math
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from models.arrays import Floats, Pixels, l2_normalize
from models.atomic_files import write_atomically
from models.errors import ModelError
from models.extractors import bfloat16
from models.extractors.base import Extractor
from models.extractors.preprocessing import Precision, Preprocessing
from models.extractors.runtime import compile_for_cpu, core, has_bfloat16, ops, ov
from models.extractors.stripes import add_row_outputs, pool_stripes
from models.figures import draw_figure

MAX_DIMENSION = 8192
MIN_COSINE = 0.999
_CALIBRATION_IMAGES = 32
_BATCH_SIZE = 4


def _load_graph(path: Path, preprocessing: Preprocessing) -> ov.Model:
    """Load the ONNX file at `path` with `preprocessing` prepended, to take uint8 (N, H, W, RGB)."""
    graph = core.read_model(path.read_bytes())
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise ModelError(
            "a network must have one input and one output; "
            f"this one has {len(graph.inputs)} and {len(graph.outputs)}"
        )
    sizes = {"n": 1, "c": 3, "h": preprocessing.height, "w": preprocessing.width}
    shape = [sizes[axis] for axis in preprocessing.layout]
    declared_shape = graph.input().get_partial_shape()
    if declared_shape.rank.is_static and not declared_shape[1:].compatible(
        ov.PartialShape(shape[1:])
    ):
        raise ModelError(
            f"the network takes {declared_shape}, but its preprocessing produces {shape}"
        )
    # Keep a static batch size, because inner layers may hard-code it.
    is_static_batch = declared_shape.rank.is_static and declared_shape[0].is_static
    graph.reshape([declared_shape[0].get_length() if is_static_batch else -1, *shape[1:]])
    return _prepend_preprocessing(graph, preprocessing)


def _prepend_preprocessing(graph: ov.Model, preprocessing: Preprocessing) -> ov.Model:
    [parameter], [result] = graph.get_parameters(), graph.get_results()
    height, width = preprocessing.height, preprocessing.width
    pixels = ops.parameter(
        ov.PartialShape([parameter.partial_shape[0], height, width, 3]), ov.Type.u8
    )
    ordered_pixels = ops.gather(pixels, [2, 1, 0], 3) if preprocessing.channels == "bgr" else pixels
    # Whole rows are scaled at once: arithmetic along an axis of three is ten times slower.
    rows = ops.convert(ops.reshape(ordered_pixels, [0, height, 3 * width], True), ov.Type.f32)
    mean, std = (
        np.tile(255 * np.array(values), width).astype(np.float32)
        for values in (preprocessing.mean, preprocessing.std)
    )
    scaled_rows = ops.multiply(ops.subtract(rows, mean), 1 / std)
    images = ops.reshape(scaled_rows, [0, height, width, 3], True)
    if preprocessing.layout == "nchw":
        images = ops.transpose(images, [0, 3, 1, 2])
    if parameter.element_type.is_integral():
        images = ops.round(images, "half_to_even")
    parameter.output(0).replace(ops.convert(images, parameter.element_type).output(0))
    return ov.Model([ops.convert(result.input_value(0), ov.Type.f32).output(0)], [pixels])


def _get_static_batch_size(graph: ov.Model) -> int | None:
    batch_size = graph.input().get_partial_shape()[0]
    return batch_size.get_length() if batch_size.is_static else None


def _reshape_batch(graph: ov.Model, batch_size: int) -> ov.Model:
    """Return a copy of `graph` with a static `batch_size`, which runs much faster."""
    static_graph = graph.clone()
    static_graph.reshape(
        ov.PartialShape([batch_size, *list(graph.input().get_partial_shape())[1:]])
    )
    return static_graph


def _create_empty_batch(length: int) -> Floats:
    return np.empty((0, length), dtype=np.float32)


class _Runner:
    """A thread-safe network that is compiled for each of a few batch sizes."""

    def __init__(self, graphs: list[ov.Model], precision: str) -> None:
        self._models = {
            graph.input().shape[0]: compile_for_cpu(graph, precision) for graph in graphs
        }
        self._thread_state = threading.local()

    def infer(self, batch: Pixels) -> list[Floats]:
        """Return each network output for `batch`, the first reshaped to (N, D)."""
        if not hasattr(self._thread_state, "requests"):
            self._thread_state.requests = {
                batch_size: model.create_infer_request()
                for batch_size, model in self._models.items()
            }
        min_size, max_size, outputs = (min(self._models), max(self._models), [])
        while len(batch):
            batch_size = max_size if len(batch) >= max_size else min_size
            part, batch = batch[:batch_size], batch[batch_size:]
            padded_batch = (
                part if len(part) == batch_size else np.resize(part, (batch_size, *part.shape[1:]))
            )
            features, *extra_outputs = (
                self._thread_state.requests[batch_size]
                .infer(padded_batch, share_inputs=True)
                .to_tuple()
            )
            outputs.append(
                [
                    output[: len(part)]
                    for output in (features.reshape(batch_size, -1), *extra_outputs)
                ]
            )
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


class Network(Extractor):
    """An ONNX extractor, run in bfloat16 if the CPU supports it and an accuracy check passes.

    The check takes several seconds, so its result is cached next to the ONNX file.
    """

    def __init__(
        self, path: Path, preprocessing: Preprocessing, *, precision: Precision = "auto"
    ) -> None:
        self.size = (preprocessing.height, preprocessing.width)
        self.resample = Image.Resampling[preprocessing.resample.upper()]
        try:
            graph = None
            if precision == "auto" and has_bfloat16():
                graph = self._load_bfloat16_graph(path, preprocessing)
            self.precision = "float32" if graph is None else "bfloat16"
            if graph is None:
                graph = _load_graph(path, preprocessing)
            static_batch_size = _get_static_batch_size(graph)
            self.batch_size = static_batch_size or _BATCH_SIZE
            graphs = [
                _reshape_batch(graph, batch_size)
                for batch_size in {static_batch_size or 1, self.batch_size}
            ]
            self._embedder = _Runner(graphs, self.precision)
            sample = self.embed(self.generate_test_batch(range(1)))
            stripe_graphs = [add_row_outputs(model) for model in graphs]
        except (RuntimeError, OSError) as error:
            raise ModelError(f"cannot run the network: {str(error).strip()}") from error
        self.dimension = sample.shape[1]
        self.parts = (self.dimension, *stripe_graphs[0][1])
        # Compiled on first use, since only trained models need it.
        self._stripe_graphs = [model for model, _ in stripe_graphs]
        self._stripe_runner: _Runner | None = None
        self._compile_lock = threading.Lock()
        if self.dimension > MAX_DIMENSION:
            raise ModelError(
                f"the network outputs {self.dimension} values per image, and the maximum is "
                f"{MAX_DIMENSION}; export it with its pooling layer"
            )
        if not np.isfinite(sample).all():
            raise ModelError("the network outputs values that are not finite")

    def embed(self, batch: Pixels) -> Floats:
        return (
            l2_normalize(self._embedder.infer(batch)[0])
            if len(batch)
            else _create_empty_batch(self.dimension)
        )

    def describe(self, batch: Pixels) -> Floats:
        """Return the network's output, followed by the stripe features of its last feature maps."""
        if len(self.parts) == 1:
            return self.embed(batch)
        if not len(batch):
            return _create_empty_batch(sum(self.parts))
        with self._compile_lock:
            self._stripe_runner = self._stripe_runner or _Runner(
                self._stripe_graphs, self.precision
            )
        features, *rows = self._stripe_runner.infer(batch)
        return np.hstack([l2_normalize(features), *map(pool_stripes, rows)])

    def generate_test_batch(self, identities: range) -> Pixels:
        """Return one prepared synthetic image for each of `identities`."""
        return np.stack(
            [
                self.prepare(Image.fromarray(draw_figure(identity, identity)))
                for identity in identities
            ]
        )

    def _load_bfloat16_graph(self, path: Path, preprocessing: Preprocessing) -> ov.Model | None:
        # The cache key includes the source code, so a new release never loads a stale graph.
        code = [Path(file).read_bytes() for file in (__file__, bfloat16.__file__)]
        inputs = f"{code} {ov.get_version()} {path.stat().st_mtime_ns} {preprocessing}"
        prefix = f"{path.stem}-bfloat16-"
        xml_path = path.with_name(f"{prefix}{hashlib.sha256(inputs.encode()).hexdigest()[:12]}.xml")
        score_path = xml_path.with_suffix(".cosine")
        with FileLock(path.with_suffix(".lock")):
            if not all(
                file.exists() for file in (xml_path, xml_path.with_suffix(".bin"), score_path)
            ):
                for stale_path in path.parent.glob(f"{glob.escape(prefix)}*"):
                    with suppress(PermissionError):  # Windows cannot delete an open file.
                        stale_path.unlink()
                graph, cosine = self._quantize_and_validate(_load_graph(path, preprocessing))
                ov.save_model(graph, xml_path, compress_to_fp16=False)
                with write_atomically(score_path) as temporary_path:
                    temporary_path.write_text(str(cosine))
            return (
                core.read_model(xml_path) if float(score_path.read_text()) >= MIN_COSINE else None
            )

    def _quantize_and_validate(self, float32_graph: ov.Model) -> tuple[ov.Model, float]:
        """Return the bfloat16 graph, and its minimum cosine to float32 on validation images."""
        batch_size = _get_static_batch_size(float32_graph) or 1
        batch_count = math.ceil(_CALIBRATION_IMAGES / batch_size)
        images = self.generate_test_batch(range(2 * batch_count * batch_size))
        calibration_batches, validation_batches = images.reshape(
            2, batch_count, batch_size, *self.size, 3
        )

        def embed_validation_images(graph: ov.Model, precision: str) -> Floats:
            runner = _Runner([_reshape_batch(graph, batch_size)], precision)
            return l2_normalize(runner.infer(np.concatenate(validation_batches))[0])

        expected = embed_validation_images(float32_graph, "float32")
        try:
            quantized_graph = bfloat16.quantize_to_bfloat16(float32_graph, calibration_batches)
            return quantized_graph, float(
                (embed_validation_images(quantized_graph, "bfloat16") * expected).sum(axis=1).min()
            )
        except RuntimeError, ValueError:  # An unsupported graph falls back to float32.
            return float32_graph, 0.0
