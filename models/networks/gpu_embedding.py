"""Runs a stored network with PyTorch on a GPU, with the same results as the served network."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.arrays import Floats, Pixels, l2_normalize
from models.errors import ModelError
from models.extractors.network import MIN_COSINE, Network
from models.extractors.spec import NetworkSpec
from models.extractors.stripes import pool_stripes
from models.networks.export import compute_torch_features
from models.networks.trainable import load_network

# The served network may run in bfloat16, and a GPU has its own rounding error.
_MIN_COSINE = 1 - 2 * (1 - MIN_COSINE)


def _compute_min_cosine(actual: Floats, expected: Floats) -> float:
    return float((actual * expected).sum(axis=1).min()) if actual.shape == expected.shape else -1


def _check_agreement(cosine: float) -> None:
    if not cosine >= _MIN_COSINE:
        raise ModelError(f"its vectors differ from the served ones (cosine {cosine:.4f})")


class DeviceNetwork:
    """A PyTorch copy of `extractor`. The constructor checks that their vectors agree.

    Args:
        with_stripes: whether to reproduce `describe`, which a head takes, or `embed`.
    """

    def __init__(
        self,
        device: torch.device,
        spec: NetworkSpec,
        directory: Path,
        extractor: Network,
        *,
        with_stripes: bool = False,
    ) -> None:
        network = load_network(spec, directory)
        self._module, self._preprocessing = network.module.to(device), network.preprocessing
        self._device, self._tapped_layers = device, list[nn.Module]()
        pixels = extractor.generate_test_batch(range(8))
        _check_agreement(_compute_min_cosine(self.embed(pixels), extractor.embed(pixels)))
        if with_stripes:
            _, *parts = np.split(
                extractor.describe(pixels), np.cumsum(extractor.parts)[:-1], axis=1
            )
            self._tapped_layers = self._find_tapped_layers(pixels, parts)

    def _run_layers(
        self, batch: Pixels, layers: list[nn.Module]
    ) -> tuple[Floats, dict[nn.Module, Floats]]:
        """Return the unit features, and the stripes of each of `layers` that outputs maps."""
        stripes: dict[nn.Module, Floats] = {}

        def record_stripes(layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4:
                stripes[layer] = pool_stripes(output.mean(3).cpu().numpy())

        hooks = [layer.register_forward_hook(record_stripes) for layer in layers]
        try:
            features = compute_torch_features(
                self._module, self._preprocessing, batch, self._device
            )
        finally:
            for hook in hooks:
                hook.remove()
        return l2_normalize(features), stripes

    def _find_tapped_layers(self, pixels: Pixels, parts: list[Floats]) -> list[nn.Module]:
        """Find the layer that reproduces each of `parts`, which are taps of the ONNX graph."""
        _, stripes = self._run_layers(pixels, list(self._module.modules()))
        layers = []
        for part in parts:
            cosines = {layer: _compute_min_cosine(rows, part) for layer, rows in stripes.items()}
            layers.append(max(cosines, key=cosines.__getitem__))
            _check_agreement(cosines[layers[-1]])
        return layers

    def embed(self, batch: Pixels) -> Floats:
        features, stripes = self._run_layers(batch, self._tapped_layers)
        return np.hstack([features, *(stripes[layer] for layer in self._tapped_layers)])
