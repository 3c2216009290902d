from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from models.networks.trainable import load_network
from models.training.hardware import Hardware
from models.training.trainer import Trainer
from models.training.whitening import compute_whitening, whiten_output
from tests.models.training.synthetic_tasks import build_task


def test_whitening_shrinks_only_the_direction_that_varies_within_labels():
    features = torch.tensor([[5.0, 1], [5, -1], [-5, 1], [-5, -1]])
    whitening = compute_whitening(features, np.array([0, 0, 1, 1]), rank=2)
    torch.testing.assert_close(whitening, torch.tensor([[1, 0], [0, 3**-0.5]]))


def test_the_folded_head_outputs_the_whitened_features(tmp_path):
    task, samples = build_task(tmp_path, "osnet", 4, 2, is_labelled=True)
    network = load_network(task.initial_network.spec, tmp_path, for_training=True)
    trainer = Trainer(network, task.images, replace(Hardware.detect("cpu"), dtype=torch.float32))
    rows, labels, size = np.arange(len(samples)), samples[:, 0], (64, 32)
    _, original_features = trainer.embed_images(rows, size)
    whitening = compute_whitening(
        original_features, labels, min(network.module.head[0].weight.shape)
    )
    whiten_output(trainer, labels, size)
    _, whitened_features = trainer.embed_images(rows, size)
    torch.testing.assert_close(
        whitened_features, functional.normalize(original_features @ whitening), atol=1e-3, rtol=0
    )
    assert not torch.allclose(whitened_features, original_features, atol=1e-2)
