"""The base class of the methods that train a network, from loading weights to the report."""

import time
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch

from models.arrays import Integers
from models.errors import TrainingError
from models.estimator import Configurable, ProgressUpdate
from models.networks.trainable import TorchNetwork, UnchangedNetwork, load_network
from models.training.budget import Budget, plan_budget
from models.training.hardware import Hardware
from models.training.run import StageSpec, TrainingRun
from models.training.settings import NetworkSettings, count_independent_images
from models.training.task import TrainingTask
from models.training.trainer import Trainer


def _finalize_network(network: TorchNetwork, height: int, width: int) -> TorchNetwork:
    preprocessing = network.preprocessing.model_copy(update={"height": height, "width": width})
    return replace(network, module=network.module.cpu().eval(), preprocessing=preprocessing)


def _check_set_size(settings: NetworkSettings, task: TrainingTask) -> str | None:
    """Return why training would lower the initial network's accuracy, or None."""
    count, min_count = count_independent_images(task.images.labels), settings.get_min_images()
    if count >= min_count or not task.initial_network.spec.is_reid_trained:
        return None
    return (
        f"the network is unchanged: {count} images, with a track counted as one, are fewer than "
        f"min_images ({min_count}), so training would lower its accuracy; "
        "use the method auto"
    )


class NetworkMethod[SettingsT: NetworkSettings](Configurable, ABC):
    """Trains a network on a `TrainingTask`. A subclass plans the stages.

    Attributes:
        network_: the trained network.
        student_: the small network that it was distilled into, if the task has a student.
        rows_: the rows of `task.images` that it was trained on.
        report_: the run's settings and metrics, as JSON.
    """

    Settings: ClassVar[type[NetworkSettings]]
    network_: TorchNetwork
    student_: TorchNetwork | None
    rows_: Integers
    report_: dict[str, Any]

    @abstractmethod
    def _plan_stages(self, settings: SettingsT, run: TrainingRun) -> list[StageSpec]: ...

    def _load_network(self, task: TrainingTask) -> TorchNetwork:
        stored = task.initial_network
        return load_network(stored.spec, stored.directory, for_training=True)

    def fit(self, task: TrainingTask) -> Self:
        settings = cast(SettingsT, self.Settings(**self.get_params()))
        settings.validate_labels(task.images.labels)
        if reason := _check_set_size(settings, task):
            self._keep_initial_network(task, reason)
            return self
        try:
            self._train_network(settings, task)
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            raise TrainingError(
                f"the GPU failed ({str(error).splitlines()[0][:200]}); lower batch_size or height, "
                "or set REID_DEVICE=cpu"
            ) from error
        return self

    def _keep_initial_network(self, task: TrainingTask, reason: str) -> None:
        task.on_progress(ProgressUpdate(1, reason))
        stored = task.initial_network
        self.network_ = UnchangedNetwork.load(stored.spec, stored.directory)
        self.student_, self.rows_ = None, np.arange(len(task.images))
        preprocessing = self.network_.preprocessing
        self.report_ = {
            "unchanged": reason,
            "height": preprocessing.height,
            "width": preprocessing.width,
            "steps": 0,
            "epochs": 0,
            "stages": [],
            "history": [],
        }

    def _train_network(self, settings: SettingsT, task: TrainingTask) -> None:
        torch.manual_seed(task.seed)
        rng, hardware = np.random.default_rng(task.seed), Hardware.detect(task.device)
        trainer = Trainer(self._load_network(task), task.images, hardware)
        checkpoint = None
        if task.checkpoint_path and task.checkpoint_path.exists():
            checkpoint = torch.load(task.checkpoint_path, "cpu", weights_only=True)
            checkpoint["budget"].pop("starts_small", None)  # Older checkpoints have this field.
            budget = Budget(**checkpoint["budget"])
        else:
            seconds = settings.training_seconds - (time.monotonic() - task.start_time)
            embeddings = task.teacher_embeddings
            image_count = len(task.images if embeddings is None else embeddings)
            is_reid_trained = task.initial_network.spec.is_reid_trained
            budget = plan_budget(
                trainer, settings, image_count, seconds, rng, is_reid_trained=is_reid_trained
            )
        run, size = TrainingRun(task, trainer, budget, rng), budget.size
        stages = self._plan_stages(settings, run)
        if not checkpoint:
            run.log_message(
                f"training {budget.images} images of {size[0]} x {size[1]} on {hardware}"
            )
        try:
            run.run_stages(stages, checkpoint)
        finally:
            trainer.unfreeze_first_stage()

        self.network_ = _finalize_network(trainer.network, *size)
        self.student_ = run.student and _finalize_network(run.student, *size)
        self.rows_ = run.rows
        stage_reports = run.finished_stages
        self.report_ = {
            "height": budget.height,
            "width": budget.width,
            "frozen_fraction": round(budget.frozen_fraction, 2),
            "hardware": str(hardware),
            "steps": sum(stage["steps"] for stage in stage_reports),
            "epochs": round(sum(stage["images"] for stage in stage_reports) / budget.images, 1),
            "seconds": round(run.elapsed_seconds),
            **run.report_fields,
            "stages": stage_reports,
            "history": run.history,
        }
