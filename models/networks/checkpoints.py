"""Reads the tensors of a checkpoint without executing pickled code."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from models.errors import ModelError
from models.extractors.preprocessing import RAW_PIXEL_OPTIONS
from models.networks.legacy_checkpoints import load_legacy_checkpoint

# torchreid's trainer saves its score as a NumPy number, under either NumPy's module name.
_SCALAR: Any = np.float32().__reduce__()[0]
_NUMPY_SCALAR_GLOBALS = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
    np.dtypes.Int64DType,
]
_STATE_KEYS = ("state_dict", "model_state_dict", "model")


def _load_file(path: Path) -> object:
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    if not zipfile.is_zipfile(path):
        return load_legacy_checkpoint(path.read_bytes())
    with torch.serialization.safe_globals(_NUMPY_SCALAR_GLOBALS):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path) -> dict[str, torch.Tensor]:
    """Return the state dict in a safetensors file or a PyTorch checkpoint at `path`."""
    try:
        checkpoint = _load_file(path)
    except Exception as error:
        raise ModelError(
            f"{path.name} is damaged, is not a checkpoint, or contains more than tensors and "
            f"numbers ({type(error).__name__})"
        ) from error
    weights = checkpoint
    if isinstance(checkpoint, dict):
        weights = next((checkpoint[key] for key in _STATE_KEYS if key in checkpoint), checkpoint)
    if not isinstance(weights, dict) or not all(
        isinstance(key, str) and torch.is_tensor(value) for key, value in weights.items()
    ):
        raise ModelError(f"{path.name} contains no state dict")
    weights = {key.removeprefix("module."): tensor for key, tensor in weights.items()}
    if {key.partition(".")[0] for key in weights} >= {"backbone", "heads"}:
        raise ModelError(
            f"{path.name} is a fast-reid checkpoint, whose network only fast-reid can build; "
            f"export it to ONNX there, and add that file with --size and {RAW_PIXEL_OPTIONS}"
        )
    return weights
