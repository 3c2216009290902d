"""Rebuilds a stored network in PyTorch, and stores one that has been trained."""

import math
import re
import shutil
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import safe_open
from safetensors.torch import load_model, save_model
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from models.errors import ModelError
from models.extractors.preprocessing import Preprocessing
from models.extractors.spec import NECK, NETWORK_FILE, PCB, WEIGHTS_FILE, NetworkSpec
from models.networks.export import export_network
from models.networks.osnet import OSNet, Variant
from models.networks.pcb import Pcb, StripeHead
from models.networks.timm_backbone import PERSON_SIZE, create_backbone
from models.networks.torchreid_format import PREPROCESSING

_OSNET = re.compile(r"osnet(?:-(?P<variant>ibn|ain))?-x(?P<width>[\d.]+)")


@dataclass(frozen=True)
class TorchNetwork:
    """A PyTorch `module` for (N, 3, H, W). Its `preprocessing` may differ from the export's."""

    architecture: str
    module: nn.Module
    preprocessing: Preprocessing

    @property
    def has_fixed_size(self) -> bool:
        """Whether it accepts only one input size, as a transformer does."""
        backbone = getattr(self.module, "backbone", self.module)
        return bool(getattr(backbone, "pretrained_cfg", {}).get("fixed_input_size"))

    def save_to_directory(self, directory: Path) -> NetworkSpec:
        """Write the ONNX export, checked against PyTorch, and the weights to `directory`."""
        module = self.module.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        served_preprocessing = export_network(module, self.preprocessing, directory / NETWORK_FILE)
        save_model(module, str(directory / WEIGHTS_FILE))
        return NetworkSpec(
            architecture=self.architecture,
            folder=directory.name,
            preprocessing=served_preprocessing,
        )


@dataclass(frozen=True)
class UnchangedNetwork(TorchNetwork):
    """A stored network that is saved by copying, since a second export would round its mean."""

    spec: NetworkSpec
    directory: Path

    @classmethod
    def load(cls, spec: NetworkSpec, directory: Path) -> UnchangedNetwork:
        return cls(**vars(load_network(spec, directory)), spec=spec, directory=directory)

    def save_to_directory(self, directory: Path) -> NetworkSpec:
        for name in (NETWORK_FILE, WEIGHTS_FILE):
            shutil.copyfile(self.directory / name, directory / name)
        return self.spec.model_copy(update={"folder": directory.name})


def _remove_stride(block: nn.Module) -> None:
    """Set a ResNet block's stride to 1 (Sun et al. 2018), unless it downsamples by pooling."""
    strided_layers = [
        layer for layer in block.modules() if getattr(layer, "stride", 1) in (2, (2, 2))
    ]
    layers = [layer for layer in strided_layers if layer is not block]
    if all(isinstance(layer, nn.Conv2d) for layer in layers):
        for layer in layers:
            layer.stride = (1, 1)  # type: ignore[assignment]


def _add_neck(module: nn.Module, preprocessing: Preprocessing, dimension: int = 0) -> nn.Module:
    """Append a batch norm to `module`, so that its features cover the whole unit sphere.

    Args:
        dimension: if not 0, a linear projection to this size precedes the batch norm.
    """
    if isinstance(module, OSNet):
        module.set_submodule("head.2", nn.Identity())
        return module
    if isinstance(module, ResNet):
        _remove_stride(module.get_submodule("layer4.0"))
    with torch.no_grad():
        channels = module(torch.zeros(1, 3, preprocessing.height, preprocessing.width)).shape[1]
    projection = nn.Linear(channels, dimension, bias=False) if dimension else nn.Identity()
    neck = nn.BatchNorm1d(dimension or channels)
    return nn.Sequential(OrderedDict(backbone=module, projection=projection, neck=neck))


def _resize_transformer(module: nn.Module, preprocessing: Preprocessing) -> Preprocessing:
    """Resample a square ViT's position embeddings to a person's aspect ratio."""
    if not isinstance(module, VisionTransformer) or preprocessing.height != preprocessing.width:
        return preprocessing
    patch_size = module.patch_embed.patch_size
    height, width = (
        side // patch * patch for side, patch in zip(PERSON_SIZE, patch_size, strict=True)
    )
    module.set_input_size(img_size=(height, width))
    return preprocessing.model_copy(update={"height": height, "width": width})


def _read_output_size(weights_path: Path, key: str) -> int:
    """Return the first dimension of the tensor `key`, or 0 if the file lacks it."""
    with safe_open(weights_path, "pt") as file:
        return int(file.get_slice(key).get_shape()[0]) if key in file.keys() else 0  # noqa: SIM118


def _add_stripe_head(module: Any, preprocessing: Preprocessing) -> nn.Module:
    """Replace the last layers or the neck of `module` with a PCB `StripeHead`."""
    if isinstance(module, OSNet):
        first_linear = cast(nn.Linear, module.get_submodule("head.0"))
        module.pooled, module.head = False, StripeHead(first_linear.in_features)
        module.head.initialize_from(first_linear.weight)
        return module
    module = module.backbone if isinstance(module, nn.Sequential) else module
    if isinstance(module, ResNet):
        _remove_stride(module.get_submodule("layer4.0"))
    with torch.no_grad():
        maps = module.forward_features(torch.zeros(1, 3, preprocessing.height, preprocessing.width))
    if maps.ndim != 4 or maps.shape[1] != module.num_features:
        raise ModelError(
            "PCB splits feature maps into stripes, so it needs a convolutional network"
        )
    return Pcb(module, maps.shape[1])


def count_parameters(directory: Path) -> int:
    """Return the number of values in the weights file in `directory`."""
    with safe_open(directory / WEIGHTS_FILE, "pt") as file:
        return sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118


def load_student(spec: NetworkSpec, directory: Path, dimension: int) -> TorchNetwork:
    """Load an untrained timm backbone, and add a neck that projects to `dimension`."""
    network = load_network(spec, directory)
    module = _add_neck(network.module, network.preprocessing, dimension)
    return TorchNetwork(spec.backbone + NECK, module, network.preprocessing)


def load_pcb(spec: NetworkSpec, directory: Path) -> TorchNetwork:
    """Load the network, and add PCB's stripes unless it was trained with them."""
    network = load_network(spec, directory)
    if spec.architecture.endswith(PCB):
        return network
    module = _add_stripe_head(network.module, network.preprocessing)
    return TorchNetwork(spec.backbone + PCB, module, network.preprocessing)


def load_network(spec: NetworkSpec, directory: Path, *, for_training: bool = False) -> TorchNetwork:
    """Load a stored network. `for_training` adds a neck unless it is already fine-tuned."""
    preprocessing, weights_path = spec.preprocessing, directory / WEIGHTS_FILE
    has_stripes = spec.architecture.endswith(PCB)
    module: nn.Module
    try:
        if match := _OSNET.fullmatch(spec.backbone):
            feature_count = 1 if has_stripes else _read_output_size(weights_path, "head.0.bias")
            variant = cast(Variant, match["variant"] or "plain")
            module = OSNet(variant, float(match["width"]), feature_count)
            # The exported graph folds the input scaling into its first layer.
            changes = {"std": PREPROCESSING.std, "layout": "nchw"}
            preprocessing = preprocessing.model_copy(update=changes)
        else:
            size = preprocessing.height, preprocessing.width
            module = create_backbone(spec.backbone.removeprefix("timm:"), size)
        if has_stripes:
            module = _add_stripe_head(module.eval(), preprocessing)
        elif spec.is_fine_tuned:
            dimension = _read_output_size(weights_path, "projection.weight")
            module = _add_neck(module.eval(), preprocessing, dimension)
        load_model(module, weights_path)
    except (OSError, RuntimeError) as error:
        raise ModelError(f"cannot rebuild {spec.architecture} from its weights: {error}") from error
    if for_training and not spec.is_fine_tuned:
        preprocessing = _resize_transformer(module, preprocessing)
        return TorchNetwork(spec.backbone + NECK, _add_neck(module, preprocessing), preprocessing)
    return TorchNetwork(spec.architecture, module.eval(), preprocessing)
