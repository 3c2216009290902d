"""Any timm network without its classifier."""

from collections.abc import Mapping
from typing import Any

import timm
from torch import Tensor, nn

from models.errors import ModelError
from models.extractors.preprocessing import Preprocessing

Size = tuple[int, int]

PERSON_SIZE = (256, 128)


def _get_preprocessing(network: Any) -> Preprocessing:
    config = network.pretrained_cfg
    height, width = config["input_size"][1:] if config.get("fixed_input_size") else PERSON_SIZE
    return Preprocessing(
        height=height,
        width=width,
        mean=config["mean"],
        std=config["std"],
        resample="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
    )


def _create_network(name: str, size: Size | None, *, pretrained: bool) -> Any:
    """Create a network. One with a fixed input size, such as a transformer, gets `size`."""
    network: Any = timm.create_model(name, pretrained=pretrained, num_classes=0)
    if size and network.pretrained_cfg.get("fixed_input_size"):
        network = timm.create_model(name, pretrained=pretrained, num_classes=0, img_size=size)
    return network.eval()


def _resolve_timm_name(name: str) -> str:
    return f"hf-hub:{name}" if "/" in name else name


def create_backbone(name: str, size: Size) -> nn.Module:
    """Create the network `name` without loading weights."""
    network: nn.Module = _create_network(_resolve_timm_name(name), size, pretrained=False)
    return network


def download_backbone(name: str, size: Size | None = None) -> tuple[nn.Module, Preprocessing]:
    """Download `name`, which is a timm model name or a hub repository `owner/name`."""
    if "/" not in name and not timm.is_model(name):
        raise ModelError("it is not a registered model, a file, or a timm model name")
    try:
        network = _create_network(_resolve_timm_name(name), size, pretrained=True)
    except Exception as error:
        raise ModelError(f"timm cannot fetch it: {error}") from error
    return network, _get_preprocessing(network)


def load_backbone(
    architecture: str, weights: Mapping[str, Tensor], size: Size | None = None
) -> tuple[nn.Module, Preprocessing]:
    """Load `weights` strictly, except for the classifier, which may differ or be absent."""
    if not timm.is_model(architecture):
        raise ModelError(f"timm has no architecture named {architecture!r}")
    try:
        network = _create_network(architecture, size, pretrained=False)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ModelError(f"timm cannot build {architecture}: {error}") from error
    classifier = network.pretrained_cfg["classifier"] or ()
    classifiers = [classifier] if isinstance(classifier, str) else classifier
    backbone_weights = {
        key: tensor for key, tensor in weights.items() if key.rpartition(".")[0] not in classifiers
    }
    try:
        network.load_state_dict(backbone_weights, strict=True)
    except RuntimeError as error:
        raise ModelError(f"the weights do not match {architecture}: {error}") from error
    return network, _get_preprocessing(network)
