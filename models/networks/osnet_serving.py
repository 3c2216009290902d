"""Rewrites OSNet for inference as an equivalent graph with fewer, faster operations."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.errors import ModelError
from models.extractors.preprocessing import Preprocessing
from models.networks.osnet import OmniScaleBlock, OSNet


class _PairedStem(nn.Module):
    """The first convolution, applied to pairs of adjacent integer pixels (N, H, W, 3).

    Integers are exact in bfloat16, so the scaling is folded into the weights. Six channels fill the
    processor's two-way multiply instruction, which three do not.
    """

    def __init__(
        self,
        conv: nn.Conv2d,
        training_preprocessing: Preprocessing,
        serving_preprocessing: Preprocessing,
    ) -> None:
        super().__init__()
        self.shape = (-1, training_preprocessing.height, training_preprocessing.width // 2, 6)
        weight = conv.weight.data / (255 * torch.tensor(training_preprocessing.std)).view(3, 1, 1)
        mean_residual = 255 * (
            torch.tensor(serving_preprocessing.mean) - torch.tensor(training_preprocessing.mean)
        )
        paired_weight = functional.pad(weight, (1, 0)).view(-1, 3, 7, 4, 2).permute(0, 4, 1, 2, 3)
        self.conv = nn.Conv2d(6, len(weight), (7, 4), stride=(2, 1), padding=(3, 0))
        self.conv.weight = nn.Parameter(paired_weight.reshape(-1, 6, 7, 4))
        self.conv.bias = nn.Parameter(weight.sum((2, 3)) @ mean_residual)

    def forward(self, x: Tensor) -> Tensor:
        pairs = x.reshape(self.shape).permute(0, 3, 1, 2)
        features: Tensor = self.conv(functional.pad(pairs, (2, 1)))
        return features


class _JointlyGatedBlock(nn.Module):
    """An omni-scale block that computes the gates of its four streams in one pass."""

    def __init__(self, block: OmniScaleBlock) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        reduced_maps = block.reduce(x)
        streams = [stream(reduced_maps) for stream in block.streams]
        kernel_size = [int(side) for side in reduced_maps.shape[2:]]
        pooled_maps = torch.cat(
            [functional.avg_pool2d(stream, kernel_size) for stream in streams], dim=2
        )
        # Gate values are near 0.5, and bfloat16 represents their offset from 0.5 more precisely.
        offsets = torch.split(block.gate.compute_weights(pooled_maps) - 0.5, 1, dim=2)
        first_stream, *other_streams = (
            stream * (offset + 0.5) for stream, offset in zip(streams, offsets, strict=True)
        )
        return block.add_residual(x, sum(other_streams, first_stream))


class _SubtractOffset(nn.Module):
    def __init__(self, offset: Tensor) -> None:
        super().__init__()
        self.level = nn.Parameter(offset.view(1, -1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x - self.level


@torch.no_grad()
def _centre_stem(network: Any) -> None:
    """Subtract the stem's output for a grey image, and fold it into the next batch norms.

    On low-contrast images the signal is small relative to that offset, so rounding their sum to
    bfloat16 would lose it.
    """
    offset = network.stem(torch.zeros(1, 3, 32, 32))[0, :, 0, 0].bfloat16().float()
    network.stem.relu = nn.Sequential(nn.ReLU(), _SubtractOffset(offset))
    for next_layer in (network.blocks[0].reduce, network.blocks[0].shortcut):
        next_layer.norm.running_mean -= next_layer.conv.weight.flatten(1) @ offset


def optimize_for_inference(
    network: OSNet, training_preprocessing: Preprocessing
) -> tuple[nn.Module, Preprocessing]:
    """Return a network equivalent to `network`, and the preprocessing that it requires.

    The only difference is the padding colour, which is rounded to integer pixel values.
    """
    if training_preprocessing.width % 2:
        raise ModelError("OSNet's input must have an even width")
    serving_preprocessing = training_preprocessing.model_copy(
        update={
            "mean": tuple(round(255 * mean) / 255 for mean in training_preprocessing.mean),
            "std": (1 / 255,) * 3,
            "layout": "nhwc",
        }
    )
    optimized_network = copy.deepcopy(network).eval()
    _centre_stem(optimized_network)
    for name, module in list(optimized_network.named_modules()):
        if isinstance(module, OmniScaleBlock):
            optimized_network.set_submodule(name, _JointlyGatedBlock(module))
        elif name == "stem.conv" and isinstance(module, nn.Conv2d):
            optimized_network.set_submodule(
                name, _PairedStem(module, training_preprocessing, serving_preprocessing)
            )
    return optimized_network.eval(), serving_preprocessing
