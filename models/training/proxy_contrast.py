"""The main stage of `self-train` and `supervised`, which differ in how they label images."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.arrays import Integers
from models.estimator import Metrics
from models.training.loop import TrainingStage
from models.training.optimizers import compute_linear_decay, create_adamw, load_optimizer_state
from models.training.proxies import ProxyMemory
from models.training.run import TrainingRun
from models.training.sampler import GroupSampler
from models.training.schedule import Schedule
from models.training.settings import NetworkSettings
from models.training.whitening import whiten_output

# Takes rows, their unit features, the epochs so far and the previous round's metrics.
# Returns the rows' cluster labels, with -1 for none, and the new round's metrics.
LabelFunction = Callable[[Integers, Tensor, float, Metrics], tuple[Integers, Metrics]]

_IMAGES_PER_PROXY = 2
_WEIGHT_DECAY = 0.01


class ProxyContrastStage(TrainingStage):
    """Each round labels the images again, and resets each proxy to its images' mean."""

    def __init__(
        self,
        run: TrainingRun,
        settings: NetworkSettings,
        label_images: LabelFunction,
        *,
        is_pseudo_labeled: bool,
    ) -> None:
        self._run, self._trainer, self._hardware = run, run.trainer, run.trainer.hardware
        self.batch_size = settings.get_batch_size(run.budget.images, on_gpu=self._hardware.is_gpu)
        self._label_images, self._is_pseudo_labeled = label_images, is_pseudo_labeled
        self._cameras = run.task.images.labels.cameras
        run.freeze_first_stage(run.budget.images)
        parameters = list(run.trainer.network.module.parameters())
        run.trainer.optimizer = create_adamw(
            (parameters, settings.learning_rate), weight_decay=_WEIGHT_DECAY
        )

    def _set_labels(self, labels: Integers) -> None:
        self._memory = ProxyMemory(
            labels, self._cameras, self._hardware.device, is_pseudo_labeled=self._is_pseudo_labeled
        )
        self._sampler = GroupSampler(self._memory.proxy_indices, _IMAGES_PER_PROXY)
        self._trainer.set_objective(self._compute_losses)

    def begin_round(self, schedule: Schedule, previous_metrics: Metrics) -> Metrics:
        epochs = schedule.image_count / self._run.budget.images
        rows, features = self._trainer.embed_images(self._run.rows, self._run.budget.size)
        labels = np.full(len(self._cameras), -1)
        labels[rows], metrics = self._label_images(rows, features, epochs, previous_metrics)
        self._set_labels(labels)
        self._memory.reset_vectors(features, rows)
        return metrics

    def _compute_losses(self, batch: Tensor, rows: Tensor) -> dict[str, Tensor]:
        augmented = self._trainer.augment_batch(batch)
        features = functional.normalize(self._trainer.forward(augmented, training=True))
        losses = self._memory.compute_losses(features, rows)
        self._memory.update_vectors(features, rows, _IMAGES_PER_PROXY)
        return losses

    def run_step(self, schedule: Schedule) -> dict[str, Tensor]:
        return self._trainer.run_step(
            self._sampler.sample_batch(self.batch_size, self._run.rng),
            self._run.budget.size,
            compute_linear_decay(schedule.progress),
        )

    def end_stage(self, schedule: Schedule) -> None:
        whiten_output(self._trainer, self._memory.cluster_labels, self._run.budget.size)

    def state_dict(self) -> dict[str, Any]:
        return {
            "people": torch.tensor(self._memory.cluster_labels),
            "proxies": self._memory.vectors,
            "optimiser": self._trainer.optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_labels(state["people"].numpy())
        self._memory.vectors = state["proxies"].to(self._hardware.device)
        load_optimizer_state(self._trainer.optimizer, state["optimiser"])
