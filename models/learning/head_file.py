"""Saves and loads heads as safetensors files, which contain no executable code."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from models.errors import ModelError
from models.learning.auto.head import AutoHead
from models.learning.head import Head
from models.learning.mkssl.kernel_head import KernelHead

_FORMAT = "1"
_HEADS: dict[str, type[Head]] = {head.kind: head for head in (AutoHead, KernelHead)}


def save_head(head: Head, path: Path) -> None:
    """Write `head` to `path`. A tuple field becomes the tensors `name.0`, `name.1` and so on."""
    tensors: dict[str, Any] = {}
    for field in fields(head):
        value = getattr(head, field.name)
        if isinstance(value, tuple):
            tensors |= {f"{field.name}.{index}": item for index, item in enumerate(value)}
        else:
            tensors[field.name] = value
    contiguous_tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    save_file(contiguous_tensors, path, metadata={"head": f"{head.kind}/{_FORMAT}"})


def load_head(path: Path) -> Head:
    try:
        with safe_open(path, "numpy") as file:
            kind, _, version = (file.metadata() or {}).get("head", "").partition("/")
            if kind not in _HEADS or version != _FORMAT:
                raise ModelError(f"{path.name} contains no head that this release can read")
            names = file.keys()
            values: dict[str, Any] = {}
            for name in (field.name for field in fields(_HEADS[kind])):
                item_count = sum(key.startswith(f"{name}.") for key in names)
                items = tuple(file.get_tensor(f"{name}.{index}") for index in range(item_count))
                values[name] = file.get_tensor(name) if name in names else items
    except (OSError, SafetensorError) as error:
        raise ModelError(f"cannot read the head {path.name}: {error}") from error
    return _HEADS[kind](**values)
