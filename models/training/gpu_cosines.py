"""Computes the cosines behind MKSSL's kernels with PyTorch, which dominate the cost of a fit."""

import math

import torch
from torch.nn import functional

from models.arrays import Floats, Integers
from models.learning.examples import Descriptor

_ROWS_PER_BLOCK = 1024


def compute_cosines_on_device(
    device: torch.device, descriptor: Descriptor, mean: Floats, rows: Integers, landmark_count: int
) -> tuple[Floats, Floats]:
    """Return the normalized landmarks (L, length), and each row's cosines to them (N, L)."""
    device_mean = torch.tensor(mean, device=device)

    def normalize_rows(block: Integers) -> torch.Tensor:
        centered = torch.from_numpy(descriptor.values[block]).to(device).float() - device_mean
        parts = torch.split(centered, list(descriptor.parts), dim=1)
        return torch.cat([functional.normalize(part) for part in parts], 1) / math.sqrt(len(parts))

    landmarks = normalize_rows(rows[:landmark_count])
    cosines = [
        (normalize_rows(rows[offset : offset + _ROWS_PER_BLOCK]) @ landmarks.T).cpu()
        for offset in range(0, len(rows), _ROWS_PER_BLOCK)
    ]
    return landmarks.cpu().numpy(), torch.cat(cosines).numpy()
