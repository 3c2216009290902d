"""Tests the plan of a run, with fixed costs in place of timings."""

import numpy as np
import pytest

from models.networks.trainable import load_network
from models.training.budget import plan_budget
from models.training.hardware import Hardware
from models.training.settings import SelfTrainSettings
from models.training.spa.settings import SpaSettings
from models.training.trainer import Trainer
from tests.models.networks.random_weights import SMALL_PREPROCESSING
from tests.models.training.synthetic_tasks import build_task, replace_spec

IMAGE_COUNT = 10_000


@pytest.fixture
def plan_minutes(tmp_path, monkeypatch):
    """At height 256, the first stage takes 3 ms for each image, and the others take 1 ms."""
    task, _ = build_task(tmp_path, "timm", 2, 1, is_labelled=True)
    preprocessing = SMALL_PREPROCESSING.model_copy(update={"height": 256, "width": 128})
    stored_network = replace_spec(task, preprocessing=preprocessing).initial_network
    network = load_network(stored_network.spec, tmp_path, for_training=True)
    trainer = Trainer(network, task.images, Hardware.detect("cpu"))
    load_batch = trainer.loader.load_batch

    def time_forward(pixels):
        seconds = 1e-3 * len(pixels) * (pixels.shape[1] / 256) ** 2
        return 3 * seconds, seconds

    monkeypatch.setattr(trainer.loader, "load_batch", lambda rows, size: load_batch(rows % 6, size))
    monkeypatch.setattr(trainer, "time_forward", time_forward)
    monkeypatch.setattr(trainer, "update_batch_norms", lambda *_: None)

    def plan_with_budget(minutes, settings=None, *, is_reid_trained=True):
        arguments = settings or SelfTrainSettings(), IMAGE_COUNT, 60 * minutes
        rng = np.random.default_rng(0)
        return plan_budget(trainer, *arguments, rng, is_reid_trained=is_reid_trained)

    return plan_with_budget


def test_a_longer_budget_unfreezes_the_first_stage_earlier(plan_minutes):
    budgets = [plan_minutes(minutes) for minutes in (10, 45, 100)]
    assert [round(budget.frozen_fraction, 1) for budget in budgets] == [1, 0.4, 0]
    assert [round(budget.epochs) for budget in budgets] == [16, 40, 43]


def test_a_short_budget_limits_the_images_of_a_reid_network_and_the_size_of_another(plan_minutes):
    reid_budget, imagenet_budget = plan_minutes(1), plan_minutes(2, is_reid_trained=False)
    assert (reid_budget.height, reid_budget.has_mirrors) == (256, False)
    assert reid_budget.images == pytest.approx(6000, rel=0.1)
    assert (imagenet_budget.height, imagenet_budget.images) == (128, IMAGE_COUNT)


def test_the_published_preset_never_freezes(plan_minutes):
    assert plan_minutes(10, SpaSettings(preset="paper")).frozen_fraction == 0
