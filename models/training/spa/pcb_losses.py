"""The losses of STrain, on parts (P, N, length). Each is averaged over N and summed over P."""

import torch
from torch import Tensor

# Positives come from the first half of a ranking, and negatives from the second.
RANKING_LENGTH = 40


def compute_cluster_triplet_loss(parts: Tensor, clusters: Tensor, margin: float) -> Tensor:
    """Return CTL: each unit anchor against its hardest positive and its hardest negative."""
    distances, is_positive = 1 - parts @ parts.mT, clusters[:, None] == clusters
    hardest_positive = distances.masked_fill(~is_positive, -torch.inf).amax(2)
    hardest_negative = distances.masked_fill(is_positive, torch.inf).amin(2)
    return (margin + hardest_positive - hardest_negative).relu().mean(1).sum()


def compute_ranking_triplet_loss(
    anchors: Tensor, positives: Tensor, negatives: Tensor, rank_gaps: Tensor, margin: float
) -> Tensor:
    """Return RTL on unit parts. The margin grows with `rank_gaps`, and a gap of 0 is skipped."""
    is_valid, excess = rank_gaps > 0, (anchors * (negatives - positives)).sum(2)
    violations = (margin * rank_gaps / RANKING_LENGTH + excess).relu()
    return (violations * is_valid).sum() / is_valid.sum().clamp(min=1)


def compute_classification_loss(parts: Tensor, classifiers: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy under `classifiers` (P, K, length). Eq. 11 lacks its minus sign.

    `targets` (N, K) marks each image's class, or several classes of equal weight.
    """
    losses = -(parts @ classifiers.mT).log_softmax(2).sum(0)
    return ((losses * targets).sum(1) / targets.sum(1)).mean()
