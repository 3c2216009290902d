"""The stages that train PCB: on the source's labels, and in the two phases of STrain."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.arrays import Integers
from models.estimator import Metrics
from models.networks.pcb import PART_COUNT, PART_LENGTH, split_parts
from models.training.augmentation import flip_and_crop
from models.training.clustering.pseudo_labels import compact_labels, sum_by_group
from models.training.loop import TrainingStage
from models.training.optimizers import load_optimizer_state
from models.training.proxies import ProxyMemory
from models.training.run import TrainingRun
from models.training.sampler import GroupSampler
from models.training.schedule import Schedule
from models.training.spa.combined_images import CombinedImages
from models.training.spa.pcb_losses import (
    RANKING_LENGTH,
    compute_classification_loss,
    compute_cluster_triplet_loss,
    compute_ranking_triplet_loss,
)
from models.training.spa.presets import PhaseConfig, Preset
from models.training.spa.ranking import rank_neighbors
from models.training.spa.settings import SpaSettings

_IMAGES_PER_CLUSTER = 4
_CLUSTER_TRIPLET_WEIGHT = 0.5
# A new optimizer has no estimate of the gradients' magnitude.
_WARMUP_STEPS = 10
# The norm of a centroid that initializes a classifier. Smaller norms converge slowly.
_CLASSIFIER_NORM = 2.0
# The weight of classifying by a single stripe, which is often ambiguous, in the `fast` preset.
_PART_LOSS_WEIGHT = 0.25


@dataclass(frozen=True)
class SpaContext:
    """The objects that all PCB stages of one run share."""

    run: TrainingRun
    settings: SpaSettings
    preset: Preset
    images: CombinedImages


class _PcbStage(TrainingStage):
    """`span` is the interval of the learning rate schedule that the stage covers."""

    _sampler: GroupSampler

    def __init__(self, context: SpaContext, phase: PhaseConfig, span: tuple[float, float]) -> None:
        self._run, self._preset, self._images = context.run, context.preset, context.images
        self._margin, self._phase, self._span = context.settings.triplet_margin, phase, span
        self._trainer, hardware = context.run.trainer, context.run.trainer.hardware
        self._device = hardware.device
        self.batch_size = context.settings.get_batch_size(
            self._run.budget.images, on_gpu=hardware.is_gpu
        )

    def _create_optimizer(self, *classifiers: nn.Parameter) -> None:
        parameters = list(self._trainer.network.module.named_parameters())
        backbone = [parameter for name, parameter in parameters if not name.startswith("head.")]
        stripes = [parameter for name, parameter in parameters if name.startswith("head.")]
        groups = zip((backbone, stripes, classifiers), self._phase.learning_rates, strict=False)
        self._trainer.optimizer = self._phase.create_optimizer(*groups)

    def _set_labels(self, labels: Integers) -> None:
        """Start training on new `labels`. A subclass also sets its sampler."""
        self._labels, self._device_labels = labels, torch.tensor(labels, device=self._device)
        self._run.shared_state["people"] = torch.tensor(labels)
        self._trainer.set_objective(self._compute_losses)

    def _forward(self, pixels: Tensor) -> Tensor:
        if self._preset.as_published:
            return self._trainer.forward(flip_and_crop(pixels, self._images.size), training=True)
        return self._trainer.forward(self._trainer.augment_batch(pixels), training=True)

    def _plan_batch(self, anchors: Integers) -> tuple[Integers, ...]:
        """Return the rows to load, followed by any further arguments of `_compute_losses`."""
        return (anchors,)

    @abstractmethod
    def _compute_losses(
        self, pixels: Tensor, rows: Tensor, *inputs: Tensor
    ) -> dict[str, Tensor]: ...

    def run_step(self, schedule: Schedule) -> dict[str, Tensor]:
        rows, *arrays = self._plan_batch(self._sampler.sample_batch(self.batch_size, self._run.rng))
        factor = self._phase.decay(float(np.interp(schedule.progress, (0, 1), self._span)))
        if not self._preset.as_published:
            factor *= min((schedule.image_count / self.batch_size + 1) / _WARMUP_STEPS, 1)
        return self._trainer.run_step(rows, self._images.size, factor, *arrays)

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self._trainer.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_labels(self._run.shared_state["people"].numpy())
        load_optimizer_state(self._trainer.optimizer, state["optimiser"])


class TripletStage(_PcbStage):
    """Each round clusters and ranks the images. A step minimizes L_RTL + 0.5 L_CTL."""

    def __init__(self, context: SpaContext, phase: PhaseConfig, span: tuple[float, float]) -> None:
        super().__init__(context, phase, span)
        self._create_optimizer()

    def _set_labels(self, labels: Integers) -> None:
        super()._set_labels(labels)
        clusters = labels if self._preset.as_published else self._images.restrict_to_target(labels)
        self._sampler = GroupSampler(clusters, _IMAGES_PER_CLUSTER)

    def begin_round(self, schedule: Schedule, previous_metrics: Metrics) -> Metrics:
        if not (self._preset.as_published or self._span[0]):
            self._images.update_batch_norms(self._run.rows)
        rows, features = self._images.embed_images()
        vectors = self._images.center_features(rows, features)
        labels, metrics = self._images.cluster_vectors(rows, vectors)
        self._set_labels(labels)
        inliers = np.flatnonzero(labels[rows] >= 0)
        rankings = rows[inliers][rank_neighbors(vectors[inliers], RANKING_LENGTH)]
        self._rankings = np.zeros((self._images.count, rankings.shape[1]), np.int64)
        self._rankings[rows[inliers]] = rankings
        return metrics

    def _plan_batch(self, anchors: Integers) -> tuple[Integers, ...]:
        half = self._rankings.shape[1] // 2
        priorities = self._run.rng.random((len(anchors), 2 * half))
        if not self._preset.as_published:
            # Camera bias is the main error. So prefer positives from other cameras, and negatives
            # from outside the anchor's cluster and then from its camera.
            neighbors, is_positive = self._rankings[anchors, : 2 * half], np.arange(2 * half) < half
            cameras = self._images.cameras
            in_cluster = self._labels[neighbors] == self._labels[anchors, None]
            priorities += (cameras[neighbors] != cameras[anchors, None]) == is_positive
            priorities += 2 * (~in_cluster & ~is_positive) + 0.5 * (in_cluster & is_positive)
        ranks = np.stack([priorities[:, :half].argmax(1), half + priorities[:, half:].argmax(1)])
        rows = np.concatenate([anchors, *self._rankings[anchors, ranks]])
        return rows, rows, ranks[1] - ranks[0]

    def _compute_losses(self, pixels: Tensor, rows: Tensor, *inputs: Tensor) -> dict[str, Tensor]:
        requested_rows, rank_gaps = inputs
        parts = functional.normalize(split_parts(self._forward(pixels)), dim=2)
        anchors, positives, negatives = parts.chunk(3, dim=1)
        is_complete = (rows == requested_rows).view(3, -1).all(0)
        ranking_loss = compute_ranking_triplet_loss(
            anchors, positives, negatives, rank_gaps * is_complete, self._margin
        )
        anchor_labels = self._device_labels[rows[: len(rank_gaps)]]
        cluster_loss = compute_cluster_triplet_loss(anchors, anchor_labels, self._margin)
        return {
            "ranking_loss": self._phase.loss_scale * ranking_loss,
            "cluster_loss": self._phase.loss_scale * _CLUSTER_TRIPLET_WEIGHT * cluster_loss,
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"rankings": torch.tensor(self._rankings)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rankings = state["rankings"].numpy()
        super().load_state_dict(state)


def compute_centroids(features: Tensor, classes: Integers) -> Tensor:
    """Return each class's mean of each unit part, as (P, K, length). -1 is in no class."""
    parts = functional.normalize(split_parts(features), dim=2)
    sizes = torch.tensor(np.bincount(classes + 1)[1:], device=features.device)
    return torch.stack([sum_by_group(part, classes + 1)[1:] / sizes[:, None] for part in parts])


def _center_features(features: Tensor) -> Tensor:
    """Join the unit parts and subtract their mean, since a ReLU confines them to one orthant."""
    joined_parts = functional.normalize(split_parts(features), dim=2).transpose(0, 1).flatten(1)
    return functional.normalize(joined_parts - joined_parts.mean(0))


class ClassificationStage(_PcbStage):
    """Minimizes cross-entropy over the clusters, with classifiers initialized as centroids.

    Unless as published, all parts together also get the proxy losses of `self-train`.
    """

    _is_pseudo_labeled = True

    def _set_labels(self, labels: Integers) -> None:
        """Unless as published, a cluster has a class in each camera, and all are targets."""
        super()._set_labels(labels)
        as_published = self._preset.as_published
        self._classes = labels if as_published else self._images.split_by_camera(labels)
        classes, first_rows = np.unique(self._classes, return_index=True)
        self._class_labels = self._device_labels[first_rows[classes >= 0]]
        singletons = compact_labels(np.where(labels < 0, -1, np.arange(len(labels))))
        self._sampler = GroupSampler(singletons if as_published else self._classes, 1)
        self._memory = ProxyMemory(
            labels,
            self._images.proxy_cameras,
            self._device,
            is_pseudo_labeled=self._is_pseudo_labeled,
        )

    def _set_classifiers(self, classifiers: Tensor) -> None:
        self._classifiers = nn.Parameter(classifiers.detach().to(self._device))
        self._create_optimizer(self._classifiers)

    def _initialize_from_centroids(
        self, labels: Integers, rows: Integers, features: Tensor
    ) -> None:
        existing_labels = np.full(len(labels), -1)
        existing_labels[rows] = compact_labels(labels[rows])
        self._set_labels(existing_labels)
        self._memory.reset_vectors(_center_features(features), rows)
        centroids = compute_centroids(features, self._classes[rows])
        scaled = _CLASSIFIER_NORM * functional.normalize(centroids, dim=2)
        self._set_classifiers(centroids if self._preset.as_published else scaled)

    def begin_round(self, schedule: Schedule, previous_metrics: Metrics) -> Metrics:
        rows, features = self._images.embed_images()
        metrics: Metrics = {}
        if self._preset.as_published:
            labels = self._run.shared_state["people"].numpy()
        else:  # Clustering costs little once the features are computed.
            vectors = self._images.center_features(rows, features)
            labels, metrics = self._images.cluster_vectors(rows, vectors)
        self._initialize_from_centroids(labels, rows, features)
        return metrics | {"classes": self._classifiers.shape[1]}

    def _compute_losses(self, pixels: Tensor, rows: Tensor, *inputs: Tensor) -> dict[str, Tensor]:
        features = self._forward(pixels)
        targets = self._device_labels[rows, None] == self._class_labels
        part_loss = compute_classification_loss(split_parts(features), self._classifiers, targets)
        if self._preset.as_published:
            return {"classification_loss": self._phase.loss_scale * part_loss}
        joined_parts = _center_features(features)
        proxy_losses = self._memory.compute_losses(joined_parts, rows)
        self._memory.update_vectors(joined_parts, rows, 1)
        return {"classification_loss": _PART_LOSS_WEIGHT * part_loss / PART_COUNT} | proxy_losses

    def state_dict(self) -> dict[str, Any]:
        state = {"classifiers": self._classifiers.data, "proxies": self._memory.vectors}
        return super().state_dict() | state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_classifiers(state["classifiers"])
        super().load_state_dict(state)
        # Older checkpoints have no proxies, and their classifiers approximate them.
        approximation = _center_features(state["classifiers"].transpose(0, 1).flatten(1))
        self._memory.vectors = state.get("proxies", approximation).to(self._device)


class SourceStage(ClassificationStage):
    """Minimizes cross-entropy over the source's identities."""

    _is_pseudo_labeled = False

    def begin_round(self, schedule: Schedule, previous_metrics: Metrics) -> Metrics:
        labels = self._images.get_source_labels()
        if self._preset.as_published:
            self._set_labels(labels)
            self._set_classifiers(
                0.001 * torch.randn(PART_COUNT, int(labels.max()) + 1, PART_LENGTH)
            )
        else:
            self._images.update_batch_norms(rows := np.flatnonzero(labels >= 0))
            embedded = self._trainer.embed_images(rows, self._images.size)
            self._initialize_from_centroids(labels, *embedded)
        return {"classes": self._classifiers.shape[1]}
