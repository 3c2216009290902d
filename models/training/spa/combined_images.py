"""The paper's T': the target's images, followed by the source's or their translations."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from torch import Tensor

from models.arrays import Integers, Mask
from models.errors import TrainingError
from models.estimator import Metrics
from models.groups import intersect_groups
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN
from models.training.budget import sample_batch_norm_rows
from models.training.clustering.pseudo_labels import (
    center_by_camera,
    cluster_images,
    compact_labels,
)
from models.training.proxies import assign_proxies
from models.training.run import TrainingRun
from models.training.spa.pck_means import Constraints, run_pck_means
from models.training.spa.presets import Preset
from models.training.task import ImageSet


class CombinedImages:
    """Concatenates both domains, and makes the run's trainer load from the result."""

    def __init__(self, run: TrainingRun, preset: Preset, source: ImageSet) -> None:
        self._run, self._preset = run, preset
        self._target, self._source = run.task.images, source
        self._target_count = run.budget.images
        self.size = run.budget.height, run.budget.width
        self.count = self._target_count + len(source)
        self._in_source = np.arange(self.count) >= self._target_count
        target_labels, source_labels = self._target.labels.select_rows(run.rows), source.labels

        def concatenate_disjoint(*arrays: Integers, keep_unknown: bool = True) -> Integers:
            values = np.concatenate(arrays)
            disjoint = intersect_groups(self._in_source.astype(np.int64), values)
            return np.where((values == UNKNOWN) & keep_unknown, UNKNOWN, disjoint)

        self._labels = LabelArrays(
            concatenate_disjoint(target_labels.identities, source_labels.identities),
            concatenate_disjoint(target_labels.cameras, source_labels.cameras, keep_unknown=False),
            concatenate_disjoint(target_labels.tracks, source_labels.tracks),
        )
        self.cameras = self._labels.cameras
        self.proxy_cameras = np.where(self._in_source, -1, self.cameras)
        run.trainer.set_images(ImageSet(self._read_crops, self._labels, self._mask_existing))
        run.freeze_first_stage(self.count)

    def _read_crops(self, rows: Integers) -> Iterator[Image.Image | None]:
        in_source = self._in_source[rows]
        targets = iter(self._target.read_crops(rows[~in_source]))
        sources = iter(self._source.read_crops(rows[in_source] - self._target_count))
        return (next(sources if is_source else targets) for is_source in in_source)

    def _mask_existing(self, rows: Integers) -> Mask:
        in_source, exists = self._in_source[rows], np.empty(len(rows), dtype=bool)
        exists[~in_source] = self._target.mask_existing(rows[~in_source])
        exists[in_source] = self._source.mask_existing(rows[in_source] - self._target_count)
        return exists

    def get_source_labels(self) -> Integers:
        """Return the source's identities by row, with -1 for the target's images."""
        identities = compact_labels(self._source.labels.identities)
        return np.concatenate([np.full(self._target_count, -1), identities])

    def restrict_to_target(self, labels: Integers) -> Integers:
        """Set the source's `labels` to -1, and renumber the others."""
        return compact_labels(np.where(self._in_source, -1, labels))

    def split_by_camera(self, labels: Integers) -> Integers:
        """Return a class for each label in each target camera, and for each source label."""
        return assign_proxies(labels, self.proxy_cameras)

    def update_batch_norms(self, rows: Integers) -> None:
        self._run.trainer.update_batch_norms(sample_batch_norm_rows(rows, self._run.rng), self.size)

    def embed_images(self) -> tuple[Integers, Tensor]:
        return self._run.trainer.embed_images(np.arange(self.count), self.size)

    def center_features(self, rows: Integers, features: Tensor) -> Tensor:
        """Return the vectors to cluster and rank. The published method does not center them."""
        if self._preset.as_published:
            return features
        return center_by_camera(features, self.cameras[rows])

    def cluster_vectors(self, rows: Integers, vectors: Tensor) -> tuple[Integers, Metrics]:
        """Return the pseudo-labels of T_U by row, with -1 for the other images.

        DBSCAN gives the target's initial clusters and outliers, so no cluster count is needed.
        """
        labels, in_source = self._labels.select_rows(rows), self._in_source[rows]
        targets, state = np.flatnonzero(~in_source), self._run.shared_state
        if not len(targets):
            raise TrainingError("training stopped: all of the target's images have been erased")
        previous_k1 = state.get("neighbours", 0)
        clusters = cluster_images(vectors[targets], labels.select_rows(targets), None, previous_k1)
        state["neighbours"] = clusters.neighbor_count
        initial_labels = clusters.count + labels.identities
        initial_labels[targets] = clusters.labels
        is_labeled = labels.identities != UNKNOWN
        tracks = np.where(labels.tracks == UNKNOWN, UNKNOWN, self.count + labels.tracks)
        groups = np.where(is_labeled, labels.identities, tracks)
        inliers, pseudo_labels = np.flatnonzero(initial_labels >= 0), np.full(self.count, -1)
        pseudo_labels[rows[inliers]] = run_pck_means(
            vectors[inliers],
            compact_labels(initial_labels[inliers]),
            Constraints(groups[inliers], is_labeled[inliers], in_source[inliers]),
            self._run.rng,
            max_iterations=self._preset.max_pck_iterations,
        )
        cluster_count = int(self.restrict_to_target(pseudo_labels).max()) + 1
        return pseudo_labels, clusters.metrics | {"clusters": cluster_count}
