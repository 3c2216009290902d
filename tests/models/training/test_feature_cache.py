"""Tests the frozen first stage: the split, the cache of its maps, and runs that use them."""

import os
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_model

from models.extractors.spec import WEIGHTS_FILE, NetworkSpec
from models.networks.first_stage import split_network
from models.networks.trainable import load_network, load_pcb
from models.training import feature_cache
from models.training.hardware import Hardware
from models.training.self_train import SelfTrain
from models.training.spa.method import Spa
from models.training.supervised import Supervised
from models.training.trainer import Trainer
from tests.models.networks.random_weights import SMALL_PREPROCESSING
from tests.models.training.synthetic_tasks import (
    build_task,
    compute_cross_camera_rank1,
    delete_images,
    force_frozen_fraction,
)

SIZE = (64, 32)


def create_trainer(task):
    stored_network = task.initial_network
    network = load_network(stored_network.spec, stored_network.directory, for_training=True)
    return Trainer(network, task.images, Hardware.detect("cpu"))


def read_cache_file(trainer):
    descriptor = trainer._feature_cache._file.fileno()
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet", "test_convnext", "mobilenetv3_small_050"]
)
def test_a_convolutional_backbone_splits_at_stride_8(tmp_path, name):
    save_model(timm.create_model(name, num_classes=0), str(tmp_path / WEIGHTS_FILE))
    spec = NetworkSpec(
        architecture=f"timm:{name}", folder=tmp_path.name, preprocessing=SMALL_PREPROCESSING
    )
    network = load_network(spec, tmp_path, for_training=True)
    split, images = split_network(network), torch.randn(2, 3, 96, 48)
    maps = split.first_stage(images)
    assert maps.shape[2:] == (12, 6)
    torch.testing.assert_close(split.later_stages(maps), network.module(images))
    parameters = [*split.first_stage.parameters(), *split.later_stages.parameters()]
    assert sorted(map(id, parameters)) == sorted(map(id, network.module.parameters()))


@pytest.mark.parametrize(("kind", "max_bytes"), [("osnet", 2**30), ("timm", 50_000), ("timm", 0)])
def test_cached_maps_yield_the_features_of_the_pixels(tmp_path, monkeypatch, kind, max_bytes):
    monkeypatch.setattr(feature_cache, "MAX_FILE_BYTES", max_bytes)
    task, _ = build_task(tmp_path, kind, 7, 2, is_labelled=True)
    trainer, rows = create_trainer(task), np.arange(42)[::-1]
    trainer.hardware = replace(trainer.hardware, dtype=torch.float32)
    trainer.update_batch_norms([rows] * 20, SIZE)
    _, expected = trainer.embed_images(rows, SIZE)
    files = set(tmp_path.iterdir())
    trainer.freeze_first_stage(42, SIZE, tmp_path, lambda: None, has_mirrors=True)
    actual_rows, actual = trainer.embed_images(rows, SIZE)
    assert actual_rows.tolist() == rows.tolist()
    torch.testing.assert_close(actual, expected, atol=5e-3, rtol=0)
    assert len(read_cache_file(trainer)) <= max_bytes
    assert set(tmp_path.iterdir()) == files
    trainer.unfreeze_first_stage()


def test_a_batch_mixes_an_image_and_its_mirror(tmp_path):
    task, _ = build_task(tmp_path, "timm", 2, 1, is_labelled=True)
    trainer = create_trainer(task)
    trainer.freeze_first_stage(6, SIZE, tmp_path, lambda: None, has_mirrors=True)
    _, maps = trainer._feature_cache.load_batch(np.full(40, 3))
    _, pixels = trainer.loader.load_existing(np.array([3]), SIZE)
    expected = trainer._feature_cache._first_stage.compute_maps(torch.cat([pixels, pixels.flip(2)]))
    assert maps.unique(dim=0).equal(expected.unique(dim=0))
    trainer.unfreeze_first_stage()


def test_the_maps_of_a_deleted_image_are_overwritten_though_it_is_not_sampled(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(feature_cache, "_PURGE_INTERVAL_SECONDS", 0)
    task, _ = build_task(tmp_path, "timm", 2, 1, is_labelled=True)
    deleted_rows = set()
    trainer = create_trainer(
        replace(task, images=delete_images(task.images, deleted_rows.__contains__))
    )
    trainer.freeze_first_stage(6, SIZE, tmp_path, lambda: None, has_mirrors=True)
    deleted_rows.add(4)
    trainer.embed_images(np.array([0]), SIZE)
    contents = np.frombuffer(read_cache_file(trainer), np.uint8).reshape(6, -1)
    assert contents.any(axis=1).tolist() == [True, True, True, True, False, True]
    assert trainer._feature_cache.load_batch(np.array([1, 4, 5]))[0].tolist() == [1, 1, 5]
    trainer.unfreeze_first_stage()


def test_a_frozen_run_resumes_and_then_unfreezes(tmp_path, monkeypatch):
    force_frozen_fraction(monkeypatch, 0.5)
    path, messages = tmp_path / "checkpoint", []
    task, _ = build_task(
        tmp_path, "timm", 12, 2, is_labelled=True, device="cpu", checkpoint_path=path
    )
    method = SelfTrain(max_epochs=8, clusterings=4)

    def interrupt_second_round(update):
        if (update.metrics or {}).get("round") == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        method.fit(replace(task, on_progress=interrupt_second_round))
    initial_weights = create_trainer(task).network.module.state_dict()
    frozen_weights = torch.load(path)["trainer"]["network"]
    method.fit(replace(task, on_progress=lambda update: messages.append(update.message)))
    final_weights = method.network_.module.state_dict()
    first_key, later_key = "backbone.conv1.0.weight", "backbone.layer4.0.conv1.weight"
    assert frozen_weights[first_key].equal(initial_weights[first_key])
    assert not frozen_weights[later_key].equal(initial_weights[later_key])
    assert not final_weights[first_key].equal(initial_weights[first_key])
    events = [message.split()[0] for message in messages if message[:5] not in ("", "round")]
    assert events == ["caching", "resuming", "unfreezing"]
    assert method.report_["steps"] == 18


def test_supervised_training_on_cached_maps_improves_rank1(tmp_path, monkeypatch):
    """A random first stage generalizes poorly, so this scores new poses of the same people."""
    force_frozen_fraction(monkeypatch, 1)
    task, _ = build_task(tmp_path, "timm", 40, 2, is_labelled=True, device="cpu")
    untrained_network = load_network(task.initial_network.spec, tmp_path)
    trained_network = Supervised(max_epochs=15).fit(task).network_
    initial_rank1, trained_rank1 = (
        compute_cross_camera_rank1(network, range(40))
        for network in (untrained_network, trained_network)
    )
    assert trained_rank1 > initial_rank1 + 0.1


def test_spa_trains_on_cached_maps_of_both_domains(tmp_path, monkeypatch):
    force_frozen_fraction(monkeypatch, 1)
    task, _ = build_task(tmp_path, "timm", 12, 2, is_labelled=True, device="cpu")
    method = Spa(gan_steps=2, source_steps=2, iterations=1, max_epochs=1)
    trained_network = method.fit(replace(task, source=task.images)).network_.module
    initial_network = load_pcb(task.initial_network.spec, tmp_path).module
    is_frozen = [
        trained_network.get_parameter(name).equal(initial_network.get_parameter(name))
        for name in (f"backbone.layer{index}.0.conv1.weight" for index in (2, 3))
    ]
    assert is_frozen == [True, False]
