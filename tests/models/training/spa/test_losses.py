"""Tests each loss against a small, analytically computed case."""

from math import exp, log, sqrt

import pytest
import torch
from torch import tensor

from models.training.spa import gan_losses, pcb_losses
from models.training.spa.pcb_stages import compute_centroids


def build_unit_vectors(*degrees):
    """Return one part (1, N, 2) of unit vectors at the angles `degrees`."""
    angles = torch.deg2rad(tensor(degrees, dtype=torch.float32))
    return torch.stack([angles.cos(), angles.sin()], dim=1)[None]


def test_adversarial_loss_targets_a_score_of_one():
    loss = gan_losses.compute_adversarial_loss(tensor([0.0, 0.5]), tensor([3.0]))
    assert loss.item() == pytest.approx((1 + 0.25) / 2 + 4)


def test_discriminator_loss_targets_one_for_real_and_zero_for_translated():
    loss = gan_losses.compute_discriminator_loss(tensor([1.0, 0.0]), tensor([0.5, -0.1]))
    assert loss.item() == pytest.approx((0.5 + 0.13) / 2)


def test_l1_loss_sums_the_mean_difference_of_each_direction():
    forward_pair, backward_pair = (
        (tensor([1.0, -1.0]), tensor([0.5, 0.0])),
        (tensor([0.2]), tensor([0.3])),
    )
    assert gan_losses.compute_l1_loss(forward_pair, backward_pair).item() == pytest.approx(
        0.75 + 0.1
    )


def test_contrastive_loss_targets_cosines_of_one_and_minus_one():
    # Cosines of 0.5, 0 and -1 are distances of 1, the root of 2, and 2.
    loss = gan_losses.compute_contrastive_loss(tensor([0.5, 1.0]), tensor([0.0, -1.0]))
    assert loss.item() == pytest.approx((1 + 0 + (2 - sqrt(2)) ** 2 + 0) / (2 * 4))


def test_contrastive_loss_has_a_gradient_where_a_negative_pair_coincides():
    negative_cosines = tensor([1.0], requires_grad=True)
    gan_losses.compute_contrastive_loss(tensor([1.0]), negative_cosines).backward()
    assert negative_cosines.grad.isfinite().all()


def test_circle_loss_weights_hard_pairs_most_and_detaches_its_weights():
    positive_cosines, negative_cosines = (
        tensor([0.7, 0.75], requires_grad=True),
        tensor([0.3, -0.5]),
    )
    # Positives: 64 * 0.55 * 0.05 and 0. Negatives: 64 * 0.55 * 0.05, and 0 as its weight is 0.
    term = exp(1.76) + 1
    loss = gan_losses.compute_circle_loss(positive_cosines, negative_cosines)
    assert loss.item() == pytest.approx(log(1 + term**2) / 64)
    loss.backward()
    slope = term**2 / (1 + term**2) / term
    assert positive_cosines.grad.tolist() == pytest.approx(
        [-0.55 * exp(1.76) * slope, -0.5 * slope]
    )


def test_cluster_triplets_take_each_anchors_hardest_pair():
    parts, clusters = build_unit_vectors(0, 60, 90, 180), tensor([0, 0, 1, 1])
    distance_30 = 1 - sqrt(3) / 2  # The distance over 30 degrees.
    anchor_losses = [0, 0.3 + 0.5 - distance_30, 0.3 + 1 - distance_30, 0]
    assert pcb_losses.compute_cluster_triplet_loss(parts, clusters, 0.3) == pytest.approx(
        sum(anchor_losses) / 4
    )
    two_part_loss = pcb_losses.compute_cluster_triplet_loss(parts.repeat(2, 1, 1), clusters, 0.3)
    assert two_part_loss == pytest.approx(sum(anchor_losses) / 2)
    assert pcb_losses.compute_cluster_triplet_loss(parts, tensor([0, 0, 0, 0]), 0.3) == 0


def test_ranking_triplets_scale_the_margin_by_the_rank_difference():
    anchors, positives, negatives = (
        build_unit_vectors(0, 0, 0),
        build_unit_vectors(60, 90, 0),
        build_unit_vectors(60, 60, 90),
    )
    loss = pcb_losses.compute_ranking_triplet_loss(
        anchors, positives, negatives, tensor([20, 4, 39]), 0.3
    )
    assert loss.item() == pytest.approx((0.15 + (0.03 + 1 - 0.5) + 0) / 3)


def test_classification_loss_sums_the_parts_cross_entropies():
    parts = tensor([[[1.0, 0.0], [0.0, 2.0]], [[0.0, 0.0], [1.0, 1.0]]])
    classifiers = tensor([[[1.0, 0.0], [0.0, 1.0]], [[3.0, 0.0], [0.0, 0.0]]])
    first_part_loss, second_part_loss = (
        log(1 + exp(-1)) + log(1 + exp(-2)),
        log(2) + log(1 + exp(3)),
    )
    loss = pcb_losses.compute_classification_loss(parts, classifiers, torch.eye(2))
    assert loss.item() == pytest.approx(first_part_loss / 2 + second_part_loss / 2)
    soft_label_loss = pcb_losses.compute_classification_loss(
        parts[:1, :1], classifiers[:1], torch.ones(1, 2)
    )
    assert soft_label_loss.item() == pytest.approx((log(1 + exp(-1)) + log(1 + exp(1))) / 2)


def test_classifiers_start_as_the_means_of_unit_parts():
    features = tensor([[3.0, 4.0], [0.0, 2.0], [5.0, 0.0], [9.0, 9.0]]).repeat(1, 6)
    features[:, :2] *= -1
    actual = compute_centroids(features, tensor([1, 1, 0, -1]).numpy())
    torch.testing.assert_close(actual[1:], tensor([[1.0, 0.0], [0.3, 0.9]]).expand(5, 2, 2))
    torch.testing.assert_close(actual[0], -actual[1])
