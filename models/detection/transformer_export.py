"""Loads a Transformers object-detection model in PyTorch, to export it or to run it on a GPU."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from models.arrays import Floats, Pixels
from models.detection.base import Size, pad_to_size
from models.detection.transformer import (
    GRAPH_FILE,
    SPEC_FILE,
    TransformerDetector,
    TransformerSpec,
    open_exported_detector,
)
from models.errors import ModelError
from models.figures import draw_figure

# For models that take any size. It has 43% of the pixels of DETR's own limit, 1333 x 800.
_PADDED_SIZE = (896, 512)
_SIGMOID_THRESHOLD = 0.5
# Scores that compete with a background class are closer to 1.
_SOFTMAX_THRESHOLD = 0.9
_MAX_EXPORT_ERROR = 2e-3
# Near ties in a model's own selection of queries can resolve differently in each runtime.
_MIN_MATCHING_FRACTION = 0.9


class PersonNetwork(nn.Module):
    """Maps RGB (1, 3, height, width), from 0 to 255, to the boxes and scores of one class."""

    mean: Tensor
    std: Tensor

    def __init__(self, directory: Path) -> None:
        super().__init__()
        try:
            self.processor: Any = AutoImageProcessor.from_pretrained(
                directory, trust_remote_code=False
            )
            self.model, report = AutoModelForObjectDetection.from_pretrained(
                directory,
                trust_remote_code=False,
                attn_implementation="eager",
                dtype=torch.float32,
                output_loading_info=True,
            )
        except Exception as error:  # Transformers raises many types.
            raise ModelError(str(error).strip().partition("\n")[0]) from error
        if missing_names := sorted(report["missing_keys"]):
            raise ModelError(f"it lacks {len(missing_names)} weights, such as {missing_names[0]}")
        labels = self.model.config.id2label
        classes = [key for key, name in labels.items() if name.lower() in ("person", "pedestrian")]
        if not classes:
            raise ModelError("it has no class named person")
        self.person_class, self.class_count = int(classes[0]), len(labels)
        self.has_background_class = False
        scale = self.processor.rescale_factor if self.processor.do_rescale else 1
        mean, std = (0.0,) * 3, (1.0,) * 3
        if self.processor.do_normalize:
            mean, std = self.processor.image_mean, self.processor.image_std
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1) / scale)
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1) / scale)
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(pixel_values=(pixels - self.mean) / self.std)
        logits = outputs.logits
        self.has_background_class = bool(logits.shape[-1] > self.class_count)
        scores = logits.softmax(-1) if self.has_background_class else logits.sigmoid()
        return outputs.pred_boxes, scores[..., self.person_class]

    def infer(self, batch: Pixels) -> tuple[Floats, ...]:
        with torch.inference_mode():
            pixels = torch.from_numpy(batch).to(self.mean.device).permute(0, 3, 1, 2).float()
            return tuple(output[0].cpu().numpy() for output in self(pixels))


def _draw_test_frame(size: Size) -> Pixels:
    rows = [
        np.hstack([draw_figure(7 * row + column, column) for column in range(20)])
        for row in range(10)
    ]
    return np.vstack(rows)[: size[1], : size[0]]


def _check_export(network: PersonNetwork, detector: TransformerDetector, pixels: Pixels) -> None:
    """Raise unless the export's predictions are PyTorch's, in any order."""
    scale = np.tile(detector.spec.size, 2)
    expected, actual = (
        np.column_stack([boxes / scale, scores])
        for boxes, scores in (
            TransformerDetector(detector.spec, network.infer).predict_boxes(pixels),
            detector.predict_boxes(pixels),
        )
    )
    errors = np.abs(expected[:, None] - actual).max(axis=2).min(axis=1)
    if not (error := np.quantile(errors, _MIN_MATCHING_FRACTION)) <= _MAX_EXPORT_ERROR:
        raise ModelError(f"its export differs from PyTorch's result by {error:.3g}")


def export_detector(name: str, checkpoint_directory: Path, output_directory: Path) -> None:
    """Write the files that `open_exported_detector` reads, and check them against PyTorch."""
    network = PersonNetwork(checkpoint_directory)
    fixed_size = network.processor.size.get("width"), network.processor.size.get("height")
    size = fixed_size if all(fixed_size) else _PADDED_SIZE
    pixels = _draw_test_frame(size)
    example = torch.from_numpy(pad_to_size(pixels, size)).permute(0, 3, 1, 2).float()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(network, (example,), output_directory / GRAPH_FILE, dynamo=False)
        spec = TransformerSpec(
            name=name,
            directory=checkpoint_directory,
            size=size,
            keeps_aspect_ratio=not all(fixed_size),
            threshold=_SOFTMAX_THRESHOLD if network.has_background_class else _SIGMOID_THRESHOLD,
        )
        (output_directory / SPEC_FILE).write_text(spec.model_dump_json(), encoding="utf-8")
        _check_export(network, open_exported_detector(output_directory), pixels)
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"it cannot be exported: {error}") from error


def load_on_device(spec: TransformerSpec, device: torch.device) -> TransformerDetector:
    return TransformerDetector(spec, PersonNetwork(spec.directory).to(device).infer)
