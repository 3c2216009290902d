"""The networks of SPGAN (Deng et al. 2018), and a light generator.

Images are (N, 3, H, W), with values from -1 to 1.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_SLOPE = 0.2
# Under Adam, these set how quickly each of `ResidualGenerator`'s residuals can grow.
_GLOBAL_GAIN = 2.0
_LOCAL_GAIN = 0.03
# The Siamese network downsamples each side by this factor.
SIAMESE_STRIDE = 64


class _InstanceNorm(nn.Module):
    """Instance norm as a batch norm of each image, which is faster in channels-last format."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [functional.batch_norm(image, None, None, training=True) for image in torch.split(x, 1)]
        )


def _add_instance_norm(conv: nn.Conv2d | nn.ConvTranspose2d, activation: nn.Module) -> nn.Module:
    return nn.Sequential(conv, _InstanceNorm(), activation)


def _create_reflection_conv(in_channels: int, out_channels: int, size: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, size, padding=size // 2, padding_mode="reflect")


def _initialize_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _add_instance_norm(_create_reflection_conv(channels, channels, 3), nn.ReLU())
        self.second = _add_instance_norm(
            _create_reflection_conv(channels, channels, 3), nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(x))
        return x + residual


class Generator(nn.Module):
    """The paper's generator, which synthesizes the whole image."""

    def __init__(self) -> None:
        super().__init__()
        channel_pairs = list(pairwise((64, 128, 256)))
        self.layers = nn.Sequential(
            _add_instance_norm(_create_reflection_conv(3, 64, 7), nn.ReLU()),
            *(
                _add_instance_norm(nn.Conv2d(narrow_width, wide_width, 3, 2, 1), nn.ReLU())
                for narrow_width, wide_width in channel_pairs
            ),
            *(_ResidualBlock(256) for _ in range(9)),
            *(
                _add_instance_norm(
                    nn.ConvTranspose2d(wide_width, narrow_width, 3, 2, 1, 1), nn.ReLU()
                )
                for narrow_width, wide_width in reversed(channel_pairs)
            ),
            _create_reflection_conv(64, 3, 7),
        )
        _initialize_weights(self)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.layers(images)
        return outputs.float().tanh()


class ResidualGenerator(nn.Module):
    """A generator for a few hundred steps, which adds a zero-initialized residual to its input.

    One layer sets the colours, the tone curve and the sharpness of the whole image. A small
    network adds local changes, at a quarter of the size so that it cannot add fine patterns.
    """

    def __init__(self) -> None:
        super().__init__()
        self.overall, last_conv = nn.Conv2d(9, 3, 1), _create_reflection_conv(32, 3, 3)
        self.local = nn.Sequential(
            _add_instance_norm(nn.Conv2d(3, 32, 4, 4), nn.ReLU()),
            _ResidualBlock(32),
            _ResidualBlock(32),
            last_conv,
        )
        _initialize_weights(self)
        for layer in (self.overall, last_conv):
            nn.init.zeros_(layer.weight)

    def forward(self, images: Tensor) -> Tensor:
        detail = images - functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
        global_residual = self.overall(
            torch.cat([images, images * images.abs(), 4 * detail], dim=1)
        )
        local_residual = functional.interpolate(
            self.local(images), images.shape[2:], mode="bilinear"
        )
        outputs: Tensor = (
            images + _GLOBAL_GAIN * global_residual.float() + _LOCAL_GAIN * local_residual.float()
        )
        return outputs


class Discriminator(nn.Module):
    """Scores overlapping patches, with 1 for real and 0 for translated.

    Args:
        has_instance_norm: as in the paper. Without it, color and contrast are learned sooner.
    """

    def __init__(self, width: int, *, has_instance_norm: bool) -> None:
        super().__init__()
        block = _add_instance_norm if has_instance_norm else nn.Sequential
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 4, 2, 1),
            nn.LeakyReLU(_SLOPE),
            *(
                block(
                    nn.Conv2d(multiplier * width, 2 * multiplier * width, 4, stride, 1),
                    nn.LeakyReLU(_SLOPE),
                )
                for multiplier, stride in ((1, 2), (2, 2), (4, 1))
            ),
            nn.Conv2d(8 * width, 1, 4, 1, 1),
        )
        if has_instance_norm:
            _initialize_weights(self)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.layers(images)
        return scores.float()


class Siamese(nn.Module):
    """Embeds images of one `size` as unit vectors. It follows the paper's text, not its Table 2."""

    def __init__(self, width: int, size: tuple[int, int]) -> None:
        super().__init__()
        cell_count = (size[0] // SIAMESE_STRIDE) * (size[1] // SIAMESE_STRIDE)
        self.layers = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2d(in_channels, out_channels, 4, 2, 1),
                    nn.LeakyReLU(_SLOPE),
                    nn.MaxPool2d(2),
                )
                for in_channels, out_channels in pairwise((3, width, 2 * width, 4 * width))
            ),
            nn.Flatten(),
            nn.Linear(4 * width * cell_count, 4 * width),
            nn.LeakyReLU(_SLOPE),
            nn.Dropout(0.5),
            nn.Linear(4 * width, 4 * width),
        )

    def forward(self, images: Tensor) -> Tensor:
        return functional.normalize(self.layers(images).float())
