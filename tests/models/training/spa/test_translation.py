"""Tests the GAN's networks, its replay buffer, and the translation quality check."""

from math import exp

import numpy as np
import pytest
import torch
from torch import nn

from models.networks.translation import Discriminator, Generator, Siamese
from models.training.spa.style_transfer import ReplayBuffer
from models.training.spa.translation_check import compare_pixels, compute_squared_mmd
from tests.models.networks.random_weights import SMALL_PREPROCESSING, draw_input_batch


def count_weights(network):
    return sum(weight.numel() for weight in network.parameters())


def test_full_width_networks_match_the_published_architectures():
    with torch.device("meta"):
        generator, discriminator = Generator(), Discriminator(64, has_instance_norm=True)
        siamese_network, images = Siamese(64, (256, 128)), torch.empty(2, 3, 256, 128)
    assert (count_weights(generator), count_weights(discriminator)) == (11_378_179, 2_764_737)
    assert (generator(images).shape, discriminator(images).shape) == (images.shape, (2, 1, 30, 14))
    linear_shapes = [
        layer.weight.shape for layer in siamese_network.modules() if isinstance(layer, nn.Linear)
    ]
    assert (linear_shapes, siamese_network(images).shape) == ([(256, 2048), (256, 256)], (2, 256))


def test_a_full_replay_buffer_exchanges_half_of_the_translations():
    buffer, rng = ReplayBuffer((1, 1, 1), torch.device("cpu")), np.random.default_rng(0)
    inputs = torch.arange(450.0).view(-1, 1, 1, 1)
    outputs = torch.cat(
        [
            buffer.exchange_images(batch, torch.tensor(buffer.plan_exchange(len(batch), rng)))
            for batch in inputs.split(5)
        ]
    )
    assert outputs[:50].equal(inputs[:50])
    assert 0.4 < (outputs[50:] == inputs[50:]).float().mean() < 0.6
    assert (
        torch.cat([outputs[50:], buffer._slots[:50]])
        .flatten()
        .sort()
        .values.equal(inputs.flatten())
    )


@pytest.mark.parametrize(
    ("translate", "expected_fault"),
    [
        (lambda x: 0.6 * x + torch.tensor([70, 30, 0]), None),
        (lambda x: 255 - x, "inverted"),
        (lambda x: (x - torch.tensor([0, 0, 255])).abs(), "inverted"),
        (lambda x: x + 0.4, "copied"),
        (lambda x: 255 * torch.rand_like(x), "garbled"),
        (lambda x: 0 * x + 90, "garbled"),
    ],
)
def test_a_faulty_generator_is_detected(translate, expected_fault):
    originals = torch.tensor(draw_input_batch(SMALL_PREPROCESSING)).float()
    assert compare_pixels(originals, translate(originals))[0] == expected_fault


def test_the_mmd_excludes_self_similarity():
    source_features, target_features = torch.tensor([[0.0], [1.0]]), torch.tensor([[1.0], [3.0]])
    cross_term = (exp(-0.5) + exp(-4.5) + 1 + exp(-2)) / 4
    expected = exp(-0.5) + exp(-2) - 2 * cross_term
    assert compute_squared_mmd(
        source_features, target_features, torch.tensor(2.0)
    ) == pytest.approx(expected)
