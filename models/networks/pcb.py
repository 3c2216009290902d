"""The part-based convolutional baseline (Sun et al. 2018)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

PART_COUNT = 6
PART_LENGTH = 256


class StripeHead(nn.Module):
    """Averages maps (N, C, H, W) in horizontal stripes, and reduces each with a separate layer.

    Stripes overlap where the rows do not divide evenly. The output concatenates the parts from the
    top. Each is normalized, except in training, where the classifiers take them unnormalized.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reductions = nn.ModuleList(
            nn.Sequential(
                nn.Linear(channels, PART_LENGTH, bias=False), nn.BatchNorm1d(PART_LENGTH), nn.ReLU()
            )
            for _ in range(PART_COUNT)
        )

    @torch.no_grad()
    def initialize_from(self, projection: Tensor) -> None:
        """Copy the largest-norm rows of a trained `projection` (D, C), if D is large enough."""
        if len(projection) >= PART_LENGTH:
            rows = projection[projection.norm(dim=1).topk(PART_LENGTH).indices]
            for reduction in self.reductions:
                reduction.get_parameter("0.weight").copy_(rows)

    def forward(self, maps: Tensor) -> Tensor:
        rows, height = maps.mean(3), int(maps.shape[2])
        parts = [
            reduction(
                rows[
                    ..., index * height // PART_COUNT : math.ceil((index + 1) * height / PART_COUNT)
                ].mean(2)
            )
            for index, reduction in enumerate(self.reductions)
        ]
        return torch.cat(
            parts if self.training else [functional.normalize(part) for part in parts], 1
        )


class Pcb(nn.Module):
    """A timm backbone with a `StripeHead` on its last feature maps."""

    def __init__(self, backbone: nn.Module, channels: int) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.head = StripeHead(channels)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.head(self.backbone.forward_features(images))
        return features


def split_parts(features: Tensor) -> Tensor:
    """Reshape (N, D) to (parts, N, length)."""
    return features.unflatten(1, (PART_COUNT, -1)).transpose(0, 1)  # type: ignore[no-untyped-call,no-any-return]
