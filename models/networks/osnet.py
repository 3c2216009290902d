"""OSNet (Zhou et al., ICCV 2019) with its IBN and AIN forms (Zhou et al., TPAMI 2021).

Modules are named by function. `models.networks.torchreid_format` maps torchreid's
checkpoints onto these names.
"""

from collections import OrderedDict
from typing import Literal

import torch
from torch import Tensor, nn

Variant = Literal["plain", "ibn", "ain"]
InstanceNormPosition = Literal["residual", "output"] | None

STREAM_COUNT = 4
FULL_WIDTH_CHANNELS = (64, 256, 384, 512)

# The instance norm's position in each of the six blocks. AIN's comes from architecture search.
INSTANCE_NORMS: dict[Variant, tuple[InstanceNormPosition, ...]] = {
    "plain": (None,) * 6,
    "ibn": ("output", "output", None, None, None, None),
    "ain": ("residual", "residual", None, "residual", "residual", None),
}


def _create_norm(channels: int, *, is_instance_norm: bool) -> nn.Module:
    return (
        nn.InstanceNorm2d(channels, affine=True) if is_instance_norm else nn.BatchNorm2d(channels)
    )


def _create_pointwise_conv(
    in_channels: int, out_channels: int, *, has_relu: bool = True, instance_norm: bool = False
) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv=nn.Conv2d(in_channels, out_channels, 1, bias=False),
            norm=_create_norm(out_channels, is_instance_norm=instance_norm),
            relu=nn.ReLU(inplace=True) if has_relu else nn.Identity(),
        )
    )


class Lite3x3(nn.Module):
    """A 3 x 3 convolution factorised as pointwise, then depthwise."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(channels, channels, 1, bias=False)
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.norm(self.depthwise(self.pointwise(x))))


class AggregationGate(nn.Module):
    """A channel attention gate, shared by all the streams of a block."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(channels, channels // 16, 1)
        self.excite = nn.Conv2d(channels // 16, channels, 1)

    def compute_weights(self, pooled_maps: Tensor) -> Tensor:
        return torch.sigmoid(self.excite(torch.relu(self.squeeze(pooled_maps))))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.compute_weights(x.mean((2, 3), keepdim=True))


class OmniScaleBlock(nn.Module):
    """A bottleneck whose residual is the gated sum of streams one to four layers deep."""

    def __init__(
        self, in_channels: int, out_channels: int, instance_norm: InstanceNormPosition
    ) -> None:
        super().__init__()
        width = out_channels // 4
        self.reduce = _create_pointwise_conv(in_channels, width)
        self.streams = nn.ModuleList(
            nn.Sequential(*(Lite3x3(width) for _ in range(depth + 1)))
            for depth in range(STREAM_COUNT)
        )
        self.gate = AggregationGate(width)
        self.expand = _create_pointwise_conv(
            width, out_channels, has_relu=False, instance_norm=instance_norm == "residual"
        )
        self.shortcut = (
            nn.Identity()
            if in_channels == out_channels
            else _create_pointwise_conv(in_channels, out_channels, has_relu=False)
        )
        self.output_norm = (
            _create_norm(out_channels, is_instance_norm=True)
            if instance_norm == "output"
            else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        reduced_maps = self.reduce(x)
        first_stream, *other_streams = (self.gate(stream(reduced_maps)) for stream in self.streams)
        return self.add_residual(x, sum(other_streams, first_stream))

    def add_residual(self, x: Tensor, gated_maps: Tensor) -> Tensor:
        return torch.relu(self.output_norm(self.expand(gated_maps) + self.shortcut(x)))


class OSNet(nn.Module):
    """Maps normalised images (N, 3, H, W) to features (N, `features`)."""

    def __init__(self, variant: Variant = "plain", width: float = 1.0, features: int = 512) -> None:
        super().__init__()
        self.name = f"osnet-{variant}-x{width:g}".replace("-plain", "")
        stem_channels, *stages = (round(channels * width) for channels in FULL_WIDTH_CHANNELS)
        self.stem = nn.Sequential(
            OrderedDict(
                conv=nn.Conv2d(3, stem_channels, 7, stride=2, padding=3, bias=False),
                norm=_create_norm(stem_channels, is_instance_norm=variant != "plain"),
                relu=nn.ReLU(inplace=True),
                pool=nn.MaxPool2d(3, stride=2, padding=1),
            )
        )
        out_channels = [channels for channels in stages for _ in range(2)]
        in_channels = [stem_channels, *out_channels[:-1]]
        self.blocks = nn.ModuleList(
            map(OmniScaleBlock, in_channels, out_channels, INSTANCE_NORMS[variant], strict=True)
        )
        self.transitions = nn.ModuleList(
            _create_pointwise_conv(channels, channels) for channels in stages
        )
        self.pools = nn.ModuleList(nn.AvgPool2d(2) for _ in stages[1:])
        self.pooled = True  # PCB's head takes the maps instead.
        self.head: nn.Module = nn.Sequential(
            nn.Linear(stages[-1], features), nn.BatchNorm1d(features), nn.ReLU(inplace=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for stage, transition in enumerate(self.transitions):
            if stage:
                x = self.pools[stage - 1](x)
            x = transition(self.blocks[2 * stage + 1](self.blocks[2 * stage](x)))
        features: Tensor = self.head(x.mean((2, 3)) if self.pooled else x)
        return features
