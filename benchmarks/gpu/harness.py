"""Builds training tasks from dataset files, and scores networks without the service."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from models.datasets.records import Sample, Split
from models.evaluation.metrics import Scores, score_rankings
from models.evaluation.split_scoring import get_labels
from models.extractors.sources import Source
from models.learning.protocol import mask_labels
from models.networks.trainable import TorchNetwork
from models.training.hardware import Hardware
from models.training.task import ImageSet, StoredNetwork
from models.training.trainer import Trainer
from worker.export import export_source


def open_images(samples: Sequence[Sample], *, labeled: bool = False) -> tuple[ImageSet, list[int]]:
    """Return `samples` in a random order, and that order."""
    order, sample_labels = mask_labels(samples, None, int(labeled), np.random.default_rng(0))
    paths = [samples[index].path for index in order]
    images = ImageSet(
        lambda rows: (Image.open(paths[row]).convert("RGB") for row in rows), sample_labels
    )
    return images, order.tolist()


@contextmanager
def export_backbone(location: str) -> Iterator[StoredNetwork]:
    with TemporaryDirectory() as directory:
        yield StoredNetwork(
            export_source(Source(location=location), Path(directory)), Path(directory)
        )


def score_network(network: TorchNetwork, split: Split) -> Scores:
    """Rank the whole gallery by cosine, with the network in PyTorch's mixed precision."""
    images, order = open_images(split.probes + split.gallery)
    size = network.preprocessing.height, network.preprocessing.width
    _, features = Trainer(network, images, Hardware.detect()).embed_images(np.argsort(order), size)
    probes, gallery = torch.tensor_split(features, [len(split.probes)])
    rankings = (probes @ gallery.T).argsort(descending=True).cpu().numpy()
    return score_rankings(
        rankings,
        get_labels(split.probes),
        get_labels(split.gallery),
        drop_same_camera=split.drop_same_camera,
    )
