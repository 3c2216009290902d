"""Runs torchreid through its own API, as a baseline. It must already be installed."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchreid.metrics import compute_distance_matrix, evaluate_rank
from torchreid.models import build_model
from torchreid.utils import FeatureExtractor

from models.arrays import Floats, Integers, l2_normalize
from models.datasets.records import Sample, Split
from models.evaluation.split_scoring import get_labels
from models.networks.checkpoints import read_checkpoint


def save_checkpoint(architecture: str, weights: Path | None, path: Path) -> Path:
    """Write a checkpoint for reid and torchreid. Without `weights`, use seeded random ones."""
    if weights:
        torch.save(read_checkpoint(weights), path)
        return path
    torch.manual_seed(0)
    network = build_model(architecture, num_classes=1, pretrained=False, use_gpu=False)
    torch.save(network.state_dict(), path)
    return path


class TorchreidExtractor:
    def __init__(self, architecture: str, checkpoint: Path) -> None:
        with contextlib.redirect_stdout(sys.stderr):
            self._extractor = FeatureExtractor(
                architecture, str(checkpoint), device="cpu", verbose=False
            )

    def extract_features(self, samples: Sequence[Sample], batch_size: int = 16) -> Floats:
        paths = [str(sample.path) for sample in samples]
        batches = [
            paths[offset : offset + batch_size] for offset in range(0, len(paths), batch_size)
        ]
        return l2_normalize(np.concatenate([self._extractor(batch).numpy() for batch in batches]))


def find_nearest(probe: Floats, gallery: Floats, k: int) -> Integers:
    distances = compute_distance_matrix(torch.from_numpy(probe[None]), torch.from_numpy(gallery))
    indices: Integers = distances[0].topk(k, largest=False).indices.numpy()
    return indices


def evaluate_features(split: Split, probes: Floats, gallery: Floats) -> tuple[Any, float]:
    """Return torchreid's CMC and mAP. Its evaluator always drops same-camera matches."""
    probe_labels, gallery_labels = get_labels(split.probes), get_labels(split.gallery)
    distances = compute_distance_matrix(
        torch.from_numpy(probes), torch.from_numpy(gallery), "cosine"
    ).numpy()
    cmc, mean_ap = evaluate_rank(
        distances,
        probe_labels.identities,
        gallery_labels.identities,
        probe_labels.cameras,
        gallery_labels.cameras,
    )
    return cmc, float(mean_ap)
