"""Writes a PyTorch network as ONNX, and checks the served result against PyTorch's."""

import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from models.arrays import Floats, Pixels, l2_normalize
from models.errors import ModelError
from models.extractors.network import Network
from models.extractors.preprocessing import Preprocessing
from models.networks.osnet import OSNet
from models.networks.osnet_serving import optimize_for_inference

_MIN_COSINE = 0.9999


@cache
def _build_row_constant(values: tuple[float, ...], width: int, device: torch.device) -> Tensor:
    """Tile `values` over a row. Cached: a GPU copy blocks, and breaks CUDA graph capture."""
    with torch.inference_mode(False):
        return 255 * torch.tensor(values * width, device=device)


def normalize_pixels(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Convert bytes (N, H, W, RGB) to normalized (N, 3, H, W), in channels-last memory format."""
    if preprocessing.channels == "bgr":
        pixels = pixels.flip(-1)
    # Whole rows are scaled at once: arithmetic along an axis of three is far slower.
    mean, std = (
        _build_row_constant(values, pixels.shape[2], pixels.device)
        for values in (preprocessing.mean, preprocessing.std)
    )
    return pixels.flatten(2).float().sub_(mean).div_(std).view(pixels.shape).permute(0, 3, 1, 2)


def compute_torch_features(
    network: nn.Module,
    preprocessing: Preprocessing,
    batch: Pixels,
    device: torch.device | None = None,
) -> Floats:
    """Return PyTorch's float32 features of prepared crops (N, H, W, RGB)."""
    pixels = torch.tensor(batch, device=device)
    with torch.inference_mode():
        features: Floats = network(normalize_pixels(pixels, preprocessing)).cpu().numpy()
    return features


def export_network(network: nn.Module, preprocessing: Preprocessing, path: Path) -> Preprocessing:
    """Export a network that takes (N, 3, H, W). Return the preprocessing that the file needs."""
    network.eval()
    exported_network, served_preprocessing = network, preprocessing
    shape = (1, 3, served_preprocessing.height, served_preprocessing.width)
    if isinstance(network, OSNet):
        exported_network, served_preprocessing = optimize_for_inference(network, preprocessing)
        shape = (1, served_preprocessing.height, served_preprocessing.width, 3)
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                exported_network,
                (torch.zeros(shape),),
                path,
                dynamo=False,
                input_names=["images"],
                dynamic_axes={"images": {0: "batch"}},
            )
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"the network cannot be exported: {error}") from error

    extractor = Network(path, served_preprocessing, precision="float32")
    batch = extractor.generate_test_batch(range(extractor.batch_size + 1))
    expected = l2_normalize(compute_torch_features(network, preprocessing, batch))
    cosine = (extractor.embed(batch) * expected).sum(axis=1).min()
    if not cosine >= _MIN_COSINE:
        raise ModelError(f"the exported network differs from PyTorch's (cosine {cosine:.5f})")
    return served_preprocessing
