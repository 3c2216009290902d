"""Distills the trained network into a small one, which a CPU can serve at a high throughput."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from models.estimator import Metrics
from models.networks.trainable import load_student
from models.training.augmentation import splice_bodies
from models.training.loop import TrainingStage
from models.training.optimizers import compute_linear_decay, create_adamw, load_optimizer_state
from models.training.run import StageSpec, TrainingRun
from models.training.sampler import GroupSampler
from models.training.schedule import Schedule
from models.training.settings import NetworkSettings
from models.training.task import StoredNetwork
from models.training.trainer import Trainer

_STUDENT_DIMENSION = 512
# The stage's time, relative to that of the stage that trains the teacher.
_TIME_WEIGHT = 1 / 3
_LEARNING_RATE = 2e-3


class DistillationStage(TrainingStage):
    """The student regresses the teacher's principal components, on the same augmented images.

    Spliced images show it combinations of clothes that the training set lacks.
    """

    def __init__(self, run: TrainingRun, settings: NetworkSettings, student: StoredNetwork) -> None:
        self._run, self._teacher, hardware = run, run.trainer, run.trainer.hardware
        self._size = run.budget.height, run.budget.width
        self.batch_size = settings.get_batch_size(run.budget.images, on_gpu=hardware.is_gpu)
        network = load_student(student.spec, student.directory, _STUDENT_DIMENSION)
        # Both networks read the teacher's cached pixels, so the student is served with its filter.
        resample = {"resample": self._teacher.network.preprocessing.resample}
        network = replace(network, preprocessing=network.preprocessing.model_copy(update=resample))
        self._student = Trainer(network, run.task.images, hardware)
        self._student.loader = self._teacher.loader
        self._student.optimizer = create_adamw((list(network.module.parameters()), _LEARNING_RATE))
        self._student.set_objective(self._compute_losses)
        self._sampler = GroupSampler(run.rows, 1)

    def begin_round(self, schedule: Schedule, previous_metrics: Metrics) -> Metrics:
        _, features = self._teacher.embed_images(self._run.rows, self._size)
        components = torch.linalg.eigh(features.T @ features).eigenvectors.flip(1)
        missing_count = _STUDENT_DIMENSION - components.shape[1]  # A negative count truncates.
        self._projection = functional.pad(components, (0, missing_count))
        return {}

    def _compute_losses(self, pixels: Tensor, rows: Tensor) -> dict[str, Tensor]:
        pixels = self._teacher.augment_batch(splice_bodies(pixels))
        with torch.no_grad():
            targets = self._teacher.forward(pixels, training=False) @ self._projection
        cosines = torch.cosine_similarity(self._student.forward(pixels, training=True), targets)
        return {"distillation_loss": 1 - cosines.mean()}

    def run_step(self, schedule: Schedule) -> dict[str, Tensor]:
        rows = self._sampler.sample_batch(self.batch_size, self._run.rng)
        return self._student.run_step(rows, self._size, compute_linear_decay(schedule.progress))

    def end_stage(self, schedule: Schedule) -> None:
        self._run.student = self._student.network

    def state_dict(self) -> dict[str, Any]:
        return {
            "student": self._student.state_dict(),
            "optimizer": self._student.optimizer.state_dict(),
            "projection": self._projection,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._student.load_state_dict(state["student"])
        load_optimizer_state(self._student.optimizer, state["optimizer"])
        self._projection = state["projection"].to(self._teacher.hardware.device)


def plan_distillation(
    run: TrainingRun, settings: NetworkSettings, max_images: float
) -> list[StageSpec]:
    """Return the distillation stage, or nothing if the task has no student."""
    if run.task.student is None:
        return []
    create_stage = partial(DistillationStage, run, settings, run.task.student)
    return [StageSpec("distillation", create_stage, max_images, weight=_TIME_WEIGHT)]
