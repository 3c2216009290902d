"""`auto`: camera-centred descriptors, self-trained band by band and fused.

See docs/subspace-methods.md.
"""

from functools import partial

import numpy as np

from models.arrays import Floats, Integers
from models.estimator import Estimator, ProgressCallback, ProgressUpdate
from models.learning.auto.fusion import build_unsupervised_projections
from models.learning.auto.head import AutoHead
from models.learning.auto.pair_graphs import assign_unique_ids
from models.learning.auto.reduction import (
    Reduction,
    argsort_by_checksum,
    reduce_descriptor,
    select_centred_cameras,
)
from models.learning.auto.settings import AutoSettings
from models.learning.auto.tracklets import Tracklets, factorize_keys
from models.learning.auto.training_state import TrainingState
from models.learning.examples import Descriptor, LabelArrays

# Fewer tracklets give a poorer estimate of the redundant directions, so the output is longer.
_MIN_TRACKLETS_FOR_SHORT = 2048
_SHORT_DIM, _LONG_DIM = 1024, 2048
# A round takes about as long as reducing descriptors of this length.
_ROUND_COST = 8000


class _Progress:
    """Converts completed cost to overall progress, and records whether a stop was requested."""

    def __init__(self, on_progress: ProgressCallback, cost: float) -> None:
        self._on_progress, self._total_cost, self._completed_cost = on_progress, cost, 0.0
        self.is_stopped = False

    def report_stage(self, message: str, cost: float = 0, fraction: float = 1) -> None:
        """Report that `fraction` of a stage with the given `cost` is complete."""
        update = ProgressUpdate(
            min((self._completed_cost + cost * fraction) / self._total_cost, 1), message
        )
        self._completed_cost += cost if fraction == 1 else 0
        self.is_stopped |= bool(self._on_progress(update))


class Auto(Estimator[AutoSettings]):
    """Learns from any fraction of labelled images, and selects its own hyperparameters."""

    Settings = AutoSettings

    def _fit(
        self,
        settings: AutoSettings,
        descriptors: list[Descriptor],
        labels: LabelArrays,
        rng: np.random.Generator,
        on_progress: ProgressCallback,
    ) -> None:
        training_cost = (settings.rounds + 2) * _ROUND_COST if settings.learn else 0
        progress = _Progress(
            on_progress, sum(sum(descriptor.parts) for descriptor in descriptors) + training_cost
        )
        order = argsort_by_checksum(descriptors, labels)
        labels = labels.select_rows(order)
        reductions, frames = _reduce_descriptors(descriptors, order, labels, progress)
        bases = [basis for reduction in reductions for basis in reduction.bases]
        camera_ids = select_centred_cameras(labels.cameras)
        self.report_ = {"images": len(order), "centred_cameras": len(camera_ids)}

        mixing: tuple[Floats, ...] = ()
        if settings.learn:
            tracklets = Tracklets.from_images(labels, frames, rng)
            state = TrainingState(reductions, frames, tracklets)
            _run_self_training(state, settings.rounds, rng, progress)
            is_large = len(tracklets.views) >= _MIN_TRACKLETS_FOR_SHORT
            fusion = state.fit_fusion(_SHORT_DIM if is_large else _LONG_DIM)
            projections = [
                basis @ subspace for basis, subspace in zip(bases, fusion.subspaces, strict=True)
            ]
            weights, mixing = fusion.weights, fusion.mixing
            self.report_ |= state.build_report() | {"stopped_early": progress.is_stopped}
        else:
            projections = build_unsupervised_projections(bases, _LONG_DIM, rng)
            weights = np.concatenate([reduction.energies for reduction in reductions]) / len(
                reductions
            )
        self.head_ = AutoHead(
            cameras=camera_ids,
            means=tuple(reduction.means for reduction in reductions),
            parts=tuple(reduction.parts for reduction in reductions),
            bands=np.array([len(reduction.bases) for reduction in reductions], dtype=np.int64),
            projections=tuple(projections),
            weights=weights,
            mixing=mixing,
        )
        on_progress(ProgressUpdate(1, "fitted"))


def _reduce_descriptors(
    descriptors: list[Descriptor], order: Integers, labels: LabelArrays, progress: _Progress
) -> tuple[list[Reduction], list[Floats]]:
    """Return each extractor's reduction, and the coordinates of every band."""
    tracks = factorize_keys(assign_unique_ids(labels.tracks))
    weights = (1 / np.bincount(tracks)[tracks]).astype(np.float32)
    reductions, frames = [], []
    for descriptor_number, descriptor in enumerate(descriptors, 1):
        callback = partial(
            progress.report_stage, f"reducing descriptor {descriptor_number}", sum(descriptor.parts)
        )
        reduction, coordinates = reduce_descriptor(
            descriptor, order, labels.cameras, weights, callback
        )
        reductions.append(reduction)
        frames += coordinates
    return reductions, frames


def _run_self_training(
    state: TrainingState, max_rounds: int, rng: np.random.Generator, progress: _Progress
) -> None:
    if not progress.is_stopped:
        state.tune_hyperparameters()
        progress.report_stage("weighted the descriptors", _ROUND_COST)
    while state.round_count < max_rounds and state.can_self_train and not progress.is_stopped:
        state.update_pseudo_pairs(rng)
        progress.report_stage(
            f"round {state.round_count}: {state.pseudo_pair_count} pseudo-pairs", _ROUND_COST
        )
    if state.pseudo_pair_count and not progress.is_stopped:
        state.tune_hyperparameters()
