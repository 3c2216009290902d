"""`self-train`: alternates between clustering the images and training on the clusters."""

from functools import partial

import torch
from torch import Tensor

from models.arrays import Integers
from models.estimator import Metrics
from models.training.clustering.pseudo_labels import center_by_camera, cluster_images
from models.training.distillation import plan_distillation
from models.training.network_method import NetworkMethod
from models.training.proxy_contrast import ProxyContrastStage
from models.training.run import StageSpec, TrainingRun
from models.training.settings import SelfTrainSettings

# The weight of the teacher embeddings in clustering falls from 1 to 0 over this many epochs.
_TEACHER_EPOCHS = 8


def _assign_pseudo_labels(
    run: TrainingRun,
    radius: float | None,
    rows: Integers,
    features: Tensor,
    epochs: float,
    previous_metrics: Metrics,
) -> tuple[Integers, Metrics]:
    embeddings, labels = run.task.teacher_embeddings, run.task.images.labels.select_rows(rows)
    vectors = center_by_camera(features, labels.cameras)
    if embeddings is not None and epochs < _TEACHER_EPOCHS:
        teacher = center_by_camera(torch.tensor(embeddings[rows]).to(vectors), labels.cameras)
        weight = epochs / _TEACHER_EPOCHS
        vectors = torch.cat([weight**0.5 * vectors, (1 - weight) ** 0.5 * teacher], dim=1)
    times = None if run.task.images.times is None else run.task.images.times[rows]
    previous_k1 = previous_metrics.get("neighbours", 0)
    clusters = cluster_images(vectors, labels, radius, previous_k1, times=times)
    return clusters.labels, clusters.metrics


class SelfTrain(NetworkMethod[SelfTrainSettings]):
    """Trains on unlabeled images, and uses whatever identity labels and tracks they have."""

    Settings = SelfTrainSettings

    def _plan_stages(self, settings: SelfTrainSettings, run: TrainingRun) -> list[StageSpec]:
        label_images = partial(_assign_pseudo_labels, run, settings.radius)
        create = partial(ProxyContrastStage, run, settings, label_images, is_pseudo_labeled=True)
        on_gpu = run.trainer.hardware.is_gpu
        max_images = settings.get_max_epochs(on_gpu=on_gpu) * run.budget.images
        return [
            StageSpec("self-training", create, max_images, settings.get_clusterings(on_gpu=on_gpu)),
            *plan_distillation(run, settings, max_images),
        ]
