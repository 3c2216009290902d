"""Training tasks with small networks and synthetic images from three cameras."""

import io
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file, save_model

from models.extractors.spec import WEIGHTS_FILE, NetworkSpec
from models.learning.examples import LabelArrays
from models.networks.export import compute_torch_features
from models.training import network_method
from models.training.task import ImageSet, StoredNetwork, TrainingTask
from tests.models.networks.random_weights import (
    SMALL_PREPROCESSING,
    convert_to_torchreid,
    create_random_osnet,
)
from tests.support.synthetic_cameras import draw_camera_jpeg

TIMM_ARCHITECTURE = "test_resnet"

_needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("auto", marks=_needs_gpu)])


def write_osnet_file(directory):
    save_file(
        convert_to_torchreid(create_random_osnet("plain")), path := directory / "small.safetensors"
    )
    return path


def create_timm_network():
    torch.manual_seed(0)
    return timm.create_model(TIMM_ARCHITECTURE, num_classes=0)


def build_samples(identities, shot_count):
    return np.array(
        [
            (person, camera, shot)
            for person in identities
            for camera in range(3)
            for shot in range(shot_count)
        ]
    )


def draw_sample(sample):
    return Image.open(io.BytesIO(draw_camera_jpeg(*map(int, sample))))


def build_task(directory, kind, identity_count, shot_count, *, is_labelled, **overrides):
    module = create_random_osnet("plain") if kind == "osnet" else create_timm_network()
    save_model(module, str(directory / WEIGHTS_FILE))
    architecture = module.name if kind == "osnet" else f"timm:{TIMM_ARCHITECTURE}"
    samples = np.random.default_rng(0).permutation(build_samples(range(identity_count), shot_count))
    unknown_ids = np.full(len(samples), -1)
    spec = NetworkSpec(
        architecture=architecture, folder=directory.name, preprocessing=SMALL_PREPROCESSING
    )
    labels = LabelArrays(samples[:, 0] if is_labelled else unknown_ids, samples[:, 1], unknown_ids)
    images = ImageSet(lambda rows: map(draw_sample, samples[rows]), labels)
    task = TrainingTask(StoredNetwork(spec, directory), images)
    return replace(task, **overrides), samples


def replace_spec(task, **changes):
    network = task.initial_network
    spec = network.spec.model_copy(update=changes)
    return replace(task, initial_network=replace(network, spec=spec))


def force_frozen_fraction(monkeypatch, fraction):
    """Make each run freeze its first stage, as under a short time budget."""
    plan_budget = network_method.plan_budget
    monkeypatch.setattr(
        network_method,
        "plan_budget",
        lambda *args, **kwargs: replace(plan_budget(*args, **kwargs), frozen_fraction=fraction),
    )


def delete_images(images, is_deleted):
    """Return `images` without the rows for which `is_deleted(row)` is true when they are read."""

    def read_crops(rows):
        crops = zip(rows, images.read_crops(rows), strict=True)
        return [None if is_deleted(row) else crop for row, crop in crops]

    def mask_existing(rows):
        return np.array([not is_deleted(row) for row in rows], dtype=bool)

    return ImageSet(read_crops, images.labels, mask_existing)


def compute_cross_camera_rank1(network, identities, shot=9):
    """Return cross-camera rank-1 for `identities`, in a pose that was not trained on."""
    samples = build_samples(identities, 1) + np.array([0, 0, shot])
    size = network.preprocessing.width, network.preprocessing.height
    pixels = np.stack([np.asarray(draw_sample(sample).resize(size, 2)) for sample in samples])
    features = compute_torch_features(network.module.eval(), network.preprocessing, pixels)
    features = features / np.linalg.norm(features, axis=1, keepdims=True)
    cosines = features @ features.T - 9 * (samples[:, None, 1] == samples[:, 1])
    return (samples[cosines.argmax(axis=1), 0] == samples[:, 0]).mean()
