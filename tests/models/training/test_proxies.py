import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.training.proxies import MOMENTUM, TEMPERATURE, ProxyMemory
from models.training.sampler import GroupSampler


def build_unit_vectors(*degrees):
    return torch.tensor(
        [[math.cos(math.radians(angle)), math.sin(math.radians(angle))] for angle in degrees]
    )


@pytest.fixture
def memory():
    """Two identities, each in two cameras, and an outlier."""
    cluster_labels, cameras = np.array([0, 0, 0, 1, 1, -1]), np.array([0, 0, 1, 0, 1, 0])
    memory = ProxyMemory(cluster_labels, cameras, torch.device("cpu"), is_pseudo_labeled=True)
    memory.reset_vectors(build_unit_vectors(-10, 10, 30, 40, 70, 180), np.arange(6))
    return memory


def compute_expected_loss(positives, negatives):
    """Return the contrastive loss of an image at the given angles from the proxies."""
    weights = [
        math.exp(math.cos(math.radians(angle)) / TEMPERATURE) for angle in (*positives, *negatives)
    ]
    return np.mean([-math.log(weight / sum(weights)) for weight in weights[: len(positives)]])


def test_losses_match_the_papers_formula(memory):
    losses = memory.compute_losses(build_unit_vectors(25), torch.tensor([0]))
    assert losses["proxy_loss"] == pytest.approx(compute_expected_loss([25, 5], [15, 45]), abs=1e-4)


def test_association_crosses_clusters_and_takes_one_proxy_per_camera(memory):
    losses = memory.compute_losses(build_unit_vectors(38), torch.tensor([3]))
    assert losses["proxy_loss"] == pytest.approx(compute_expected_loss([2, 32], [8, 38]), abs=1e-4)
    assert losses["association_loss"] == pytest.approx(
        compute_expected_loss([2, 8], [32, 38]), abs=1e-4
    )


def test_a_proxy_is_updated_sequentially_with_momentum(memory):
    expected = build_unit_vectors(0)[0]
    for feature in build_unit_vectors(90, 45):
        expected = MOMENTUM * expected + (1 - MOMENTUM) * feature
        expected /= expected.norm()
    memory.update_vectors(build_unit_vectors(90, 45), torch.tensor([0, 1]), 2)
    torch.testing.assert_close(
        memory.vectors, torch.cat([expected[None], build_unit_vectors(30, 40, 70)])
    )


@given(st.lists(st.integers(1, 6), min_size=1, max_size=12), st.integers(1, 4))
def test_every_group_is_sampled_once_before_any_repeats(sizes, images_per_group):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(-1, len(sizes)), [3, *sizes]))
    sampler = GroupSampler(groups, images_per_group)
    batches = np.array([sampler.sample_batch(images_per_group, rng) for _ in sizes])
    assert sorted(groups[batches[:, 0]]) == list(range(len(sizes)))
    for rows in batches:
        [group] = set(groups[rows])
        assert len(set(rows)) == min(images_per_group, sizes[group])
