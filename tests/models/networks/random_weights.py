"""Random networks with discriminative outputs, and conversion to torchreid's state dict keys."""

import re

import numpy as np
import torch
from PIL import Image
from torch import nn

from models.arrays import l2_normalize
from models.figures import draw_figure
from models.networks.export import compute_torch_features
from models.networks.osnet import OSNet
from models.networks.torchreid_format import PREPROCESSING

# With an integer pixel mean, OSNet's inference graph is exact.
SMALL_PREPROCESSING = PREPROCESSING.model_copy(
    update={"height": 64, "width": 32, "mean": (124 / 255, 116 / 255, 104 / 255)}
)


def draw_input_batch(preprocessing, count=6, first_identity=100):
    size, resample = (preprocessing.width, preprocessing.height), preprocessing.resample.upper()
    images = (
        Image.fromarray(draw_figure(identity, identity))
        for identity in range(first_identity, first_identity + count)
    )
    return np.stack(
        [np.asarray(image.resize(size, Image.Resampling[resample])) for image in images]
    )


@torch.no_grad()
def randomize_norm_layers(network, preprocessing=SMALL_PREPROCESSING):
    """Randomize each norm layer's scale, shift and statistics, near those of its real input.

    A newly initialized network maps all images to almost one vector, and its norm layers are
    identities, so it would agree with a faulty copy of itself.
    """
    torch.manual_seed(0)
    norm_types = (nn.BatchNorm1d, nn.BatchNorm2d, nn.InstanceNorm2d)
    norms = [module for module in network.eval().modules() if isinstance(module, norm_types)]
    batch_norms = [norm for norm in norms if norm.running_mean is not None]
    for norm in norms:
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.normal_(0.3, 0.3)
    for norm in batch_norms:
        norm.train().momentum = 1.0
    compute_torch_features(
        network, preprocessing, draw_input_batch(preprocessing, 16, first_identity=200)
    )
    for norm in batch_norms:
        norm.running_mean += 0.05 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean)
        norm.running_var *= torch.empty_like(norm.running_var).uniform_(1, 1.5)
    return network.eval()


def create_random_osnet(variant, preprocessing=SMALL_PREPROCESSING):
    torch.manual_seed(0)
    return randomize_norm_layers(OSNet(variant, 0.25), preprocessing)


def assert_same_directions(actual, expected, min_cosine=0.99999):
    """Assert row-wise cosines >= `min_cosine`, and that the `expected` rows are distinct."""
    expected = l2_normalize(expected)
    assert (expected @ expected.T).min() < 0.97
    assert (l2_normalize(np.asarray(actual)) * expected).sum(axis=1).min() >= min_cosine


def convert_to_torchreid(network):
    """Return the state dict in torchreid's format. `benchmarks.parity` checks real files."""
    is_ain = "ain" in network.name

    def rename_stream(match):
        depth, layer = map(int, match.groups())
        if is_ain:
            return f"conv2.{depth}.layers.{layer}"
        return f"conv2{'abcd'[depth]}.{layer}" if depth else "conv2a"

    def rename_key(key):
        if isinstance(network.get_submodule(key.rpartition(".")[0]), nn.InstanceNorm2d):
            key = re.sub(r"expand\.norm|output_norm", "IN", key)
        for pattern, replacement in (
            ("reduce|pointwise|stem", "conv1"),
            ("depthwise", "conv2"),
            ("expand", "conv3"),
            ("shortcut", "downsample"),
            ("squeeze", "fc1"),
            ("excite", "fc2"),
            ("head", "fc"),
            ("norm", "bn"),
            (r"streams\.(\d)\.(\d)", rename_stream),
            (r"blocks\.(\d)", lambda match: f"conv{int(match[1]) // 2 + 2}.{int(match[1]) % 2}"),
            (r"transitions\.0", "pool2.0" if is_ain else "conv2.2.0"),
            (r"transitions\.1", "pool3.0" if is_ain else "conv3.2.0"),
            (r"transitions\.2", "conv5"),
        ):
            key = re.sub(pattern, replacement, key)
        return key

    classifier = {"classifier.weight": torch.zeros(7, 512), "classifier.bias": torch.zeros(7)}
    return {rename_key(key): value for key, value in network.state_dict().items()} | classifier
