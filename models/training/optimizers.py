"""Fused optimizers whose parameter groups each have a `peak` learning rate."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

# Parameters, and their peak learning rate.
ParameterGroup = tuple[Sequence[nn.Parameter], float]

# The root mean square of OSNet's weights, for which AdamW's learning rate is stated.
_REFERENCE_WEIGHT_RMS = 0.04


def create_adamw(*groups: ParameterGroup, weight_decay: float = 0.01) -> Optimizer:
    """Scale each group's learning rate by the magnitude of its weight matrices.

    Before a normalization layer only the relative update matters, and magnitudes vary tenfold.
    """
    scaled_groups = []
    for parameters, peak in groups:
        matrices = [parameter for parameter in parameters if parameter.ndim > 1]
        vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
        rms = torch.stack([matrix.detach().square().mean().sqrt() for matrix in matrices]).median()
        matrix_peak = peak * rms.item() / _REFERENCE_WEIGHT_RMS
        scaled_groups += [
            {"params": matrices, "peak": matrix_peak, "weight_decay": weight_decay},
            {"params": vectors, "peak": peak},
        ]
    return torch.optim.AdamW(scaled_groups, fused=True)


def create_sgd(*groups: ParameterGroup, nesterov: bool = False) -> Optimizer:
    optimizer = torch.optim.SGD(
        [{"params": list(parameters), "peak": peak} for parameters, peak in groups],
        momentum=0.9,
        weight_decay=5e-4,
        nesterov=nesterov,
        fused=True,
    )
    # Fused SGD leaves its buffers uninitialized if the loss scaler skips the first step.
    for parameters, _ in groups:
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def set_learning_rates(optimizer: Optimizer, factor: Tensor) -> None:
    """Set each rate to `factor` times its peak, as a tensor that a CUDA graph can update."""
    for group in optimizer.param_groups:
        group["lr"] = factor * group["peak"]
        group["capturable"] = factor.is_cuda and torch.cuda.is_current_stream_capturing()


def load_optimizer_state(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Load the moments and peak rates, which may come from another type of device."""
    current = optimizer.state_dict()
    for group, saved_group in zip(current["param_groups"], state["param_groups"], strict=True):
        group["peak"] = saved_group["peak"]
    current["state"] |= state["state"]
    optimizer.load_state_dict(current)


def compute_linear_decay(progress: float, warmup_fraction: float = 0.03) -> float:
    """Return the learning rate factor of a linear warm-up followed by a linear decay to zero."""
    return min(progress / warmup_fraction, 1) * (1 - progress)
