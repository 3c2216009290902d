"""Small networks, and their export to ONNX with the options that users commonly choose."""

import warnings

import torch
from torch import nn

from tests.models.networks.random_weights import SMALL_PREPROCESSING, randomize_norm_layers


class Residual(nn.Module):
    """Has a grouped, a pointwise and a strided convolution, and both kinds of shortcut."""

    def __init__(self):
        super().__init__()

        def create_conv(*shape, **options):
            return nn.Sequential(nn.Conv2d(*shape, **options), nn.BatchNorm2d(shape[1]))

        self.stem = create_conv(3, 16, 3, stride=2, padding=1)
        self.grouped_conv, self.pointwise_conv = (
            create_conv(16, 16, 3, padding=1, groups=4),
            create_conv(16, 16, 1),
        )
        self.strided_conv = create_conv(16, 24, 3, stride=2, padding=1)
        self.shortcut = create_conv(16, 24, 1, 2)
        self.head = nn.Sequential(nn.Linear(24, 20), nn.BatchNorm1d(20))

    def forward(self, x):
        x = self.stem(x).relu()
        x = (x + self.pointwise_conv(self.grouped_conv(x).relu())).relu()
        x = (self.strided_conv(x) + self.shortcut(x)).relu()
        return self.head(x.mean((2, 3)))


class WrappedNetwork(nn.Module):
    def __init__(self, network, preprocess=lambda x: x, postprocess=lambda x: x):
        super().__init__()
        self.network, self.preprocess, self.postprocess = network, preprocess, postprocess

    def forward(self, x):
        return self.postprocess(self.network(self.preprocess(x)))


def build_small_network():
    torch.manual_seed(0)
    return randomize_norm_layers(Residual())


def write_onnx(
    network, path, *, batch_size=None, layout="nchw", dtype=torch.float32, dynamic_axes=(0,)
):
    """Export `network` to `path`. `dynamic_axes` is ignored if `batch_size` is given."""
    example = torch.zeros(
        batch_size or 1, 3, SMALL_PREPROCESSING.height, SMALL_PREPROCESSING.width, dtype=dtype
    )
    if layout == "nhwc":
        network = WrappedNetwork(network, preprocess=lambda x: x.permute(0, 3, 1, 2))
        example = example.permute(0, 2, 3, 1)
    axes = None if batch_size else {"x": {axis: f"axis{axis}" for axis in dynamic_axes}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(), (example,), path, dynamo=False, input_names=["x"], dynamic_axes=axes
        )
    return path
