"""Tests SPA on synthetic source and target images, on the CPU and on a GPU if there is one."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_model

from models.errors import ModelError, TrainingError
from models.extractors.spec import WEIGHTS_FILE
from models.figures import draw_figure
from models.learning.examples import LabelArrays
from models.networks.trainable import load_network, load_pcb
from models.training.spa.method import Spa
from models.training.spa.settings import SpaSettings
from models.training.supervised import Supervised
from models.training.task import ImageSet, StoredNetwork
from tests.models.training.synthetic_tasks import (
    build_samples,
    build_task,
    compute_cross_camera_rank1,
    delete_images,
    draw_sample,
    on_each_device,
    replace_spec,
)

COLOUR_CAST = np.array([35, 0, -35])


def build_source_images(identities, draw=draw_sample):
    samples = build_samples(identities, 1)
    labels = LabelArrays(samples[:, 0], samples[:, 1], np.full(len(samples), -1))
    return ImageSet(lambda rows: map(draw, samples[rows]), labels)


def draw_with_cast(sample, cast=0):
    pixels = 0.6 * draw_figure(*map(int, sample)) + 50 + cast
    return Image.fromarray(pixels.astype(np.uint8))


def get_stage_names(estimator):
    return [stage["name"] for stage in estimator.report_["stages"]]


@on_each_device
@pytest.mark.slow_with(device="cpu")
def test_strans_learns_a_colour_cast(tmp_path, device):
    sample_reports, source = [], build_source_images(range(100, 130), draw_with_cast)
    task, samples = build_task(
        tmp_path, "timm", 30, 1, is_labelled=False, device=device, source=source
    )
    task = replace(
        task,
        images=replace(
            task.images,
            read_crops=lambda rows: (
                draw_with_cast(sample, COLOUR_CAST) for sample in samples[rows]
            ),
        ),
        on_samples=sample_reports.append,
    )
    estimator = Spa(stages="strans", gan_steps=60, source_steps=1).fit(task)
    assert get_stage_names(estimator) == ["style transfer", "source training"]
    assert [samples.step for samples in sample_reports] == [12, 24, 36, 48, 60]
    for translations, read_crops, expected in (
        (sample_reports[-1].source, source.read_crops, COLOUR_CAST),
        (sample_reports[-1].target, task.images.read_crops, -COLOUR_CAST),
    ):
        original_mean, translated_mean = (
            np.mean([np.mean(image, axis=(0, 1)) for image in images], axis=0)
            for images in (read_crops(np.array(list(translations))), translations.values())
        )
        assert np.linalg.norm(translated_mean - original_mean - expected) < 0.5 * np.linalg.norm(
            COLOUR_CAST
        )
    report = estimator.report_["translation"]
    assert (report["fault"], report["correlation"] > 0.7) == (None, True)
    assert report["style_after"] < report["style_before"] / 2


@on_each_device
def test_strain_improves_on_the_source_alone(tmp_path, device):
    source = build_source_images(range(100, 140))
    task, _ = build_task(tmp_path, "timm", 20, 4, is_labelled=False, device=device, source=source)
    source_only_estimator = Spa(stages="neither", source_steps=30).fit(task)
    estimator = Spa(stages="strain", source_steps=30, iterations=2, max_epochs=6).fit(task)
    phases = [
        f"iteration {iteration}, {phase}"
        for iteration in (1, 2)
        for phase in ("triplets", "classification")
    ]
    assert (get_stage_names(source_only_estimator), get_stage_names(estimator)) == (
        ["source training"],
        ["source training", *phases],
    )
    source_only_rank1, adapted_rank1 = (
        compute_cross_camera_rank1(method.network_, range(20))
        for method in (source_only_estimator, estimator)
    )
    assert adapted_rank1 > source_only_rank1 + 0.1


@on_each_device
@pytest.mark.slow_with(device="cpu")
def test_the_paper_preset_runs_for_a_few_steps(tmp_path, device):
    source, sample_reports = build_source_images(range(100, 102)), []
    task, _ = build_task(tmp_path, "timm", 3, 4, is_labelled=True, device=device, source=source)
    save_model(timm.create_model("resnet50", num_classes=0), str(tmp_path / WEIGHTS_FILE))
    task = replace_spec(task, architecture="timm:resnet50")
    short_schedule = {"gan_steps": 1, "source_steps": 1, "iterations": 1, "max_epochs": 0.1}
    method = Spa(preset="paper", batch_size=8, height=96, **short_schedule)
    estimator = method.fit(replace(task, on_samples=sample_reports.append))
    assert [stage["steps"] for stage in estimator.report_["stages"]] == [1, 1, 1, 1]
    assert {image.size for image in sample_reports[0].source.values()} == {(128, 256)}
    assert estimator.report_["translation"]["fault"] in ("garbled", "inverted")
    module, images = estimator.network_.module, torch.randn(1, 3, 384, 128)
    assert module.backbone.forward_features(images).shape == (1, 2048, 24, 8)
    torch.testing.assert_close(module(images).view(6, 256).norm(dim=1), torch.ones(6))
    paper_settings = SpaSettings(preset="paper")
    assert (paper_settings.height, paper_settings.get_width(384), paper_settings.batch_size) == (
        384,
        128,
        64,
    )


def test_fit_resumes_within_each_stage_while_images_are_erased(tmp_path):
    file, messages, deleted_rows = tmp_path / "checkpoint", [], []

    source = build_source_images(range(100, 110))
    task, _ = build_task(
        tmp_path, "timm", 12, 2, is_labelled=True, device="cpu", checkpoint_path=file
    )
    source = delete_images(source, deleted_rows.__contains__)
    task = replace(
        task, source=source, images=delete_images(task.images, deleted_rows.__contains__)
    )
    method, interrupted_stages = Spa(gan_steps=4, source_steps=3, iterations=1, max_epochs=3), set()

    def interrupt_once_per_stage(step):
        messages.append(step.message)
        if step.metrics and step.metrics["stage"] not in interrupted_stages:
            interrupted_stages.add(step.metrics["stage"])
            raise InterruptedError

    def record_optimizer_steps():
        stage_state = torch.load(file)["loop"]["course"]
        optimiser = stage_state.get("optimiser") or stage_state["optimisers"][0]
        step_counts.append(int(optimiser["state"][0]["step"]))

    step_counts = []
    task = replace(task, on_progress=interrupt_once_per_stage, on_checkpoint=record_optimizer_steps)
    for attempt in range(4):
        with pytest.raises(InterruptedError):
            method.fit(task)
        deleted_rows += [attempt, 10 + attempt]
    estimator = method.fit(task)
    resume_messages = [
        message.partition(" on ")[0] for message in messages if message.startswith("resuming")
    ]
    assert resume_messages == [
        f"resuming from step 1 of {name}" for name in get_stage_names(estimator)
    ]
    assert [stage["steps"] for stage in estimator.report_["stages"]] == [4, 3, 2, 8]
    assert [count for count, _ in groupby(step_counts)][:11] == [1, 2, 3, 4, 1, 2, 3, 1, 2, 1, 2]


@pytest.mark.parametrize("kind", ["osnet", "timm"])
def test_a_pcb_network_is_served_and_can_be_trained_again(tmp_path, kind):
    task, _ = build_task(
        tmp_path, kind, 12, 1, is_labelled=True, source=build_source_images(range(100, 104))
    )
    trained_network = Spa(stages="neither", source_steps=3, min_images=0).fit(task).network_
    (directory := tmp_path / "trained").mkdir()
    spec = trained_network.save_to_directory(directory)
    assert (spec.architecture[-4:], spec.open(tmp_path, "float32").dimension) == ("+pcb", 1536)
    for reloaded_network in (
        load_pcb(spec, directory),
        load_network(spec, directory, for_training=True),
    ):
        torch.testing.assert_close(
            reloaded_network.module.state_dict(), trained_network.module.state_dict()
        )
    retrained_estimator = Supervised(max_epochs=1, min_images=0).fit(
        replace(task, initial_network=StoredNetwork(spec, directory))
    )
    assert retrained_estimator.network_.architecture == spec.architecture


def test_an_invalid_source_or_backbone_is_rejected(tmp_path):
    task, _ = build_task(tmp_path, "timm", 12, 1, is_labelled=False)
    with pytest.raises(TrainingError, match="needs a source"):
        Spa().fit(task)
    with pytest.raises(TrainingError, match="2 labelled identities in the source"):
        Spa().fit(replace(task, source=build_source_images([100])))
    vit = timm.create_model("test_vit", num_classes=0, img_size=(64, 32))
    save_model(vit, str(tmp_path / WEIGHTS_FILE))
    with pytest.raises(ModelError, match="needs a convolutional network"):
        load_pcb(
            task.initial_network.spec.model_copy(update={"architecture": "timm:test_vit"}), tmp_path
        )
