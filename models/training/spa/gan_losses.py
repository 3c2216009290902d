"""The losses of STrans. A pair is given as the cosine between its two unit embeddings."""

import torch
from torch import Tensor
from torch.nn import functional

CONTRASTIVE_MARGIN = 2.0
CIRCLE_MARGIN = 0.25
CIRCLE_SCALE = 64.0


def compute_adversarial_loss(*fake_scores: Tensor) -> Tensor:
    """Return the generators' least-squares loss, as in SPGAN. The paper gives no formula."""
    return torch.stack([(scores - 1).square().mean() for scores in fake_scores]).sum()


def compute_discriminator_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    return (compute_adversarial_loss(real_scores) + fake_scores.square().mean()) / 2


def compute_l1_loss(*pairs: tuple[Tensor, Tensor]) -> Tensor:
    """Return the sum of each pair's mean absolute difference, for the cycle and identity losses."""
    return torch.stack([functional.l1_loss(*pair) for pair in pairs]).sum()


def compute_contrastive_loss(positive: Tensor, negative: Tensor) -> Tensor:
    negative_distances = (2 - 2 * negative).clamp(min=1e-8).sqrt()
    violations = (CONTRASTIVE_MARGIN - negative_distances).relu()
    return torch.cat([2 - 2 * positive, violations.square()]).mean() / 2


def compute_circle_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Return the circle loss on cosines (Sun et al. 2020), divided by its scale.

    The weights of the paper's Eq. 5 would favor the best pairs. Undivided, it would dominate the
    other losses.
    """
    positive_terms = (1 + CIRCLE_MARGIN - positive.detach()).relu() * (1 - CIRCLE_MARGIN - positive)
    negative_terms = (negative.detach() + CIRCLE_MARGIN).relu() * (negative - CIRCLE_MARGIN)
    exponent = (CIRCLE_SCALE * positive_terms).logsumexp(0)
    exponent = exponent + (CIRCLE_SCALE * negative_terms).logsumexp(0)
    return functional.softplus(exponent) / CIRCLE_SCALE
