"""Splits a convolutional network after its first stage, whose feature maps have a stride of 8."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from models.networks.osnet import OSNet
from models.networks.trainable import TorchNetwork

_STRIDE = 8
_PROBE_SIZE = (64, 32)


@dataclass(frozen=True)
class NetworkSplit:
    """`later_stages(first_stage(x))` equals the network's output. Both share its parameters."""

    first_stage: nn.Module
    later_stages: nn.Module


def _iterate_layers_through(module: nn.Module, path: str) -> Iterator[nn.Module]:
    """Yield the submodules that are registered before `path`, and then the one at `path`."""
    for name in path.split("."):
        children, module = list(module.children()), module.get_submodule(name)
        yield from children[: children.index(module)]
    yield module


def _list_first_layers(module: Any) -> list[nn.Module]:
    if isinstance(module, OSNet):
        return [module.stem, *module.blocks[:2], module.transitions[0], module.pools[0]]
    features = getattr(module.backbone, "feature_info", ())
    paths = [feature["module"] for feature in features if feature["reduction"] == _STRIDE]
    return list(_iterate_layers_through(module.backbone, paths[-1])) if paths else []


@torch.no_grad()
def split_network(network: TorchNetwork) -> NetworkSplit | None:
    """Split a CPU `network`. Return None if its first layers do not simply run in sequence."""
    module = network.module.eval()
    if network.has_fixed_size or not (layers := _list_first_layers(module)):
        return None
    shared_tensors = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    later_stages = deepcopy(module, shared_tensors | {id(layer): nn.Identity() for layer in layers})
    split = NetworkSplit(nn.Sequential(*layers), later_stages)
    images = torch.randn(1, 3, *_PROBE_SIZE, generator=torch.Generator())
    try:
        maps = split.first_stage(images)
        is_equivalent = torch.allclose(later_stages(maps), module(images), equal_nan=True)
    except RuntimeError, TypeError, ValueError:
        return None
    has_stride = maps.shape[2:] == tuple(side // _STRIDE for side in _PROBE_SIZE)
    return split if is_equivalent and has_stride else None
