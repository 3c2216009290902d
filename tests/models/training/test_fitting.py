"""Tests the training loop through both methods, on the CPU and on a GPU if there is one."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_model

from models.arrays import l2_normalize
from models.errors import ModelError, TrainingError
from models.extractors.spec import WEIGHTS_FILE, NetworkSpec
from models.networks.gpu_embedding import DeviceNetwork
from models.networks.trainable import load_network
from models.training.hardware import Hardware
from models.training.self_train import SelfTrain
from models.training.spa.method import Spa
from models.training.supervised import Supervised
from tests.models.networks.random_weights import SMALL_PREPROCESSING
from tests.models.training.synthetic_tasks import (
    build_task,
    compute_cross_camera_rank1,
    delete_images,
    on_each_device,
    replace_spec,
)


@on_each_device
@pytest.mark.parametrize("kind", ["osnet", "timm"])
@pytest.mark.slow_with(kind="osnet", device="cpu")
def test_supervised_training_improves_rank1_on_unseen_identities(tmp_path, kind, device):
    """Chance is 0.05. A single seed is too noisy in so few steps, so the gain is averaged."""
    task, _ = build_task(tmp_path, kind, 40, 2, is_labelled=True, device=device)
    initial_rank1 = compute_cross_camera_rank1(
        load_network(task.initial_network.spec, tmp_path), range(100, 120)
    )
    runs = [Supervised(max_epochs=15).fit(replace(task, seed=seed)) for seed in range(3)]
    gains = [
        compute_cross_camera_rank1(run.network_, range(100, 120)) - initial_rank1 for run in runs
    ]
    assert min(gains) > 0.1
    assert np.mean(gains) > 0.25
    assert runs[0].report_["steps"] == 113
    assert ("CPU" in runs[0].report_["hardware"]) == (device == "cpu")


@on_each_device
@pytest.mark.slow_with(device="cpu")
def test_teacher_embeddings_let_a_random_network_learn_without_labels(tmp_path, device):
    task, samples = build_task(tmp_path, "osnet", 24, 4, is_labelled=False, device=device)
    rng = np.random.default_rng(0)
    teacher_embeddings = l2_normalize(
        rng.normal(size=(24, 32))[samples[:, 0]] + 0.5 * rng.normal(size=(len(samples), 32))
    )
    method = SelfTrain(max_epochs=16, clusterings=2, min_images=0)
    estimator = method.fit(replace(task, teacher_embeddings=teacher_embeddings))
    first_round, *_, last_round = estimator.report_["history"]
    assert (first_round["round"], first_round["clusters"], last_round["round"]) == (1, 24, 2)
    assert last_round["proxy_loss"] < first_round["proxy_loss"]
    assert compute_cross_camera_rank1(estimator.network_, range(20)) > 0.3  # Chance is 0.05.


@pytest.mark.parametrize(
    "method", [SelfTrain(), Spa(), Supervised()], ids=lambda method: type(method).__name__
)
def test_a_small_set_leaves_a_reid_network_unchanged(tmp_path, method):
    task, _ = build_task(tmp_path, "osnet", 12, 1, is_labelled=True)
    estimator = method.fit(replace(task, source=task.images))
    initial_network = load_network(task.initial_network.spec, tmp_path)
    assert estimator.network_.architecture == initial_network.architecture
    torch.testing.assert_close(
        estimator.network_.module.state_dict(), initial_network.module.state_dict()
    )
    assert "36 images" in estimator.report_["unchanged"]


def test_a_resumed_fit_restores_its_weights_and_optimiser(tmp_path):
    file, steps = tmp_path / "checkpoint", []
    task, _ = build_task(
        tmp_path, "timm", 24, 4, is_labelled=False, device="cpu", checkpoint_path=file
    )
    method = SelfTrain(max_epochs=4, clusterings=2)

    def crash_in_second_round(step):
        if (step.metrics or {}).get("round") == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        method.fit(replace(task, on_progress=crash_in_second_round))
    resumed_checkpoint = torch.load(file)
    completed_steps = resumed_checkpoint["loop"]["position"]["steps"]
    method.fit(replace(task, on_progress=lambda step: steps.append(step) or len(steps) > 1))
    final_checkpoint = torch.load(file)
    assert (completed_steps, final_checkpoint["loop"]["position"]["steps"]) == (19, 20)
    assert steps[0].message.startswith("resuming from step 19")
    step_counts = [
        state["step"] for state in final_checkpoint["loop"]["course"]["optimiser"]["state"].values()
    ]
    assert set(map(int, step_counts)) == {20}
    assert final_checkpoint["loop"]["course"]["people"].equal(
        resumed_checkpoint["loop"]["course"]["people"]
    )
    initial_weights, resumed_weights, final_weights = (
        weights["backbone.conv1.0.weight"]
        for weights in (
            load_network(
                task.initial_network.spec, tmp_path, for_training=True
            ).module.state_dict(),
            resumed_checkpoint["trainer"]["network"],
            final_checkpoint["trainer"]["network"],
        )
    )
    norms = (
        state["trainer"]["network"]["backbone.bn1.running_mean"]
        for state in (resumed_checkpoint, final_checkpoint)
    )
    assert not torch.equal(*norms)
    assert (
        0
        < (final_weights - resumed_weights).norm()
        < (resumed_weights - initial_weights).norm() / 2
    )


def test_the_minimum_budget_yields_one_step_on_the_first_images(tmp_path):
    task, _ = build_task(tmp_path, "timm", 50, 2, is_labelled=True)
    estimator = Supervised(max_minutes=1e-6).fit(task)
    assert (estimator.report_["steps"], len(estimator.rows_)) == (1, 256)


@on_each_device
def test_deleted_images_are_skipped(tmp_path, device):
    task, _ = build_task(tmp_path, "timm", 10, 2, is_labelled=True, device=device)
    updates = []

    def fit_with_deletions(is_deleted, **settings):
        updates.clear()
        images = delete_images(task.images, is_deleted)
        return Supervised(**settings).fit(replace(task, images=images, on_progress=updates.append))

    estimator = fit_with_deletions(
        lambda row: row % 2 if len(updates) > 2 else row % 7 == 0, max_epochs=4
    )
    assert estimator.report_["history"][-1]["step"] == 8
    with pytest.raises(TrainingError, match="all of its images have been erased"):
        fit_with_deletions(lambda row: True)
    with pytest.raises(TrainingError, match="50 consecutive batches were empty"):
        fit_with_deletions(lambda row: len(updates) > 2)


@on_each_device
@pytest.mark.parametrize("kind", ["osnet", "timm"])
def test_a_trained_network_is_served_and_can_be_trained_again(tmp_path, kind, device):
    task, _ = build_task(tmp_path, kind, 8, 2, is_labelled=True, device=device)
    trained_network = Supervised(max_epochs=4, height=96, min_images=0).fit(task).network_
    (directory := tmp_path / "trained").mkdir()
    spec = trained_network.save_to_directory(directory)
    extractor = spec.open(tmp_path, "float32")
    assert (spec.is_fine_tuned, extractor.size) == (True, (96, 48))

    torch_device, pixels = (
        Hardware.detect(device).device,
        extractor.generate_test_batch(range(50, 54)),
    )
    vectors = DeviceNetwork(torch_device, spec, directory, extractor).embed(pixels)
    assert (vectors * extractor.embed(pixels)).sum(axis=1).min() > 0.999
    assert (vectors @ vectors.T).min() < 0.99
    descriptors = DeviceNetwork(torch_device, spec, directory, extractor, with_stripes=True).embed(
        pixels
    )
    assert len(extractor.parts) == 3
    assert (descriptors * extractor.describe(pixels)).sum(axis=1).min() > 3 * 0.999
    with pytest.raises(ModelError, match="differ from the served"):
        DeviceNetwork(torch_device, task.initial_network.spec, tmp_path, extractor)

    reloaded_network = load_network(spec, directory, for_training=True)
    assert reloaded_network.architecture == spec.architecture
    torch.testing.assert_close(
        reloaded_network.module.state_dict(), trained_network.module.state_dict()
    )


@pytest.mark.parametrize(("name", "expected_height"), [("resnet18", 4), ("resnet10t", 2)])
def test_a_resnet_keeps_its_resolution_unless_it_pools(tmp_path, name, expected_height):
    save_model(timm.create_model(name, num_classes=0), str(tmp_path / WEIGHTS_FILE))
    spec = NetworkSpec(
        architecture=f"timm:{name}", folder=tmp_path.name, preprocessing=SMALL_PREPROCESSING
    )
    backbone = load_network(spec, tmp_path, for_training=True).module.backbone
    assert backbone.forward_features(torch.zeros(1, 3, 64, 32)).shape[2] == expected_height


def test_a_square_transformer_is_trained_at_a_persons_aspect_ratio(tmp_path):
    task, _ = build_task(tmp_path, "timm", 8, 2, is_labelled=True, device="cpu")
    save_model(timm.create_model("test_vit", num_classes=0), str(tmp_path / WEIGHTS_FILE))
    square_preprocessing = SMALL_PREPROCESSING.model_copy(update={"height": 160, "width": 160})
    task = replace_spec(task, architecture="timm:test_vit", preprocessing=square_preprocessing)
    trained_network = Supervised(max_epochs=1).fit(task).network_
    (directory := tmp_path / "trained").mkdir()
    spec = trained_network.save_to_directory(directory)
    assert spec.open(tmp_path, "float32").size == (256, 128)
    reloaded_network = load_network(spec, directory, for_training=True)
    torch.testing.assert_close(
        reloaded_network.module.state_dict(), trained_network.module.state_dict()
    )


@on_each_device
def test_a_student_learns_from_its_teacher_and_resumes_within_distillation(tmp_path, device):
    path = tmp_path / "checkpoint"
    task, _ = build_task(
        tmp_path, "timm", 40, 2, is_labelled=True, device=device, checkpoint_path=path
    )
    task, method = replace(task, student=task.initial_network), Supervised(max_epochs=40)

    def interrupt_distillation(update):
        if update.message.startswith("distillation"):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        method.fit(replace(task, on_progress=interrupt_distillation))
    method.fit(task)
    stages = [(stage["name"], stage["steps"]) for stage in method.report_["stages"]]
    assert stages == [("fine-tuning", 300), ("distillation", 300)]
    untrained_network = load_network(task.initial_network.spec, tmp_path)
    initial_rank1, trained_rank1 = (
        compute_cross_camera_rank1(network, range(100, 120))
        for network in (untrained_network, method.student_)
    )
    assert trained_rank1 > initial_rank1 + 0.2
    (directory := tmp_path / "student").mkdir()
    spec = method.student_.save_to_directory(directory)
    assert spec.open(tmp_path, "float32").dimension == 512
    reloaded_network = load_network(spec, directory, for_training=True)
    torch.testing.assert_close(
        reloaded_network.module.state_dict(), method.student_.module.state_dict()
    )


def test_a_run_that_max_epochs_ends_is_reproducible(tmp_path):
    task, _ = build_task(tmp_path, "timm", 8, 2, is_labelled=True, device="cpu")
    first_network, second_network = (
        Supervised(max_epochs=2).fit(task).network_.module for _ in range(2)
    )
    torch.testing.assert_close(
        first_network.state_dict(), second_network.state_dict(), rtol=0, atol=0
    )
