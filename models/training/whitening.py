"""Whitens the variation within identities in closed form, inside OSNet's last linear layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import fuse_linear_bn_weights

from models.arrays import Integers
from models.networks.osnet import OSNet
from models.training.clustering.pseudo_labels import compact_labels, sum_by_group
from models.training.task import Size
from models.training.trainer import Trainer

_MAX_IMAGE_COUNT = 4096
# Added to the covariance, as a multiple of its mean nonzero eigenvalue.
_RIDGE = 1.0
_MIN_RIDGE = 1e-6


def compute_whitening(features: Tensor, labels: Integers, rank: int) -> Tensor:
    """Return the inverse square root (D, D) of the regularized covariance within `labels`."""
    counts = torch.tensor(np.bincount(labels), device=features.device)
    residuals = features - (sum_by_group(features, labels) / counts[:, None])[labels]
    variances, directions = torch.linalg.eigh(residuals.T @ residuals / len(labels))
    ridge = _RIDGE * variances.sum() / rank + _MIN_RIDGE
    whitening: Tensor = directions * (ridge / (variances + ridge)).sqrt() @ directions.T
    return whitening


@torch.no_grad()
def whiten_output(trainer: Trainer, labels: Integers, size: Size) -> None:
    """Fold the whitening into an OSNet's linear head. Other networks have no such layer to change.

    Args:
        labels: (N,) each row's identity or cluster, or -1.
    """
    module = trainer.network.module
    if not isinstance(module, OSNet) or not module.pooled:  # An unpooled one has PCB's head.
        return
    head: Any = module.head
    linear, norm = head[0], head[1]
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.argsort(labels[rows], kind="stable")][:_MAX_IMAGE_COUNT]
    rows, features = trainer.embed_images(rows, size)
    whitening = compute_whitening(features, compact_labels(labels[rows]), min(linear.weight.shape))
    weight, bias = fuse_linear_bn_weights(
        linear.weight,
        linear.bias,
        norm.running_mean,
        norm.running_var,
        norm.eps,
        norm.weight,
        norm.bias,
    )
    linear.weight.copy_(whitening @ weight)
    linear.bias.copy_(whitening @ bias)
    norm.reset_parameters()
