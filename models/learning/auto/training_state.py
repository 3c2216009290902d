"""The state of `auto` between self-training rounds: bands, pair graphs and hyperparameters."""

from dataclasses import replace
from typing import Any

import numpy as np

from models.arrays import Floats
from models.learning.auto.bands import Band, PairScatter
from models.learning.auto.fusion import Fusion
from models.learning.auto.initialization import initialize_hyperparameters
from models.learning.auto.pair_graphs import (
    build_labelled_graph,
    build_pair_graph,
    build_pseudo_pair_graph,
    create_empty_graph,
)
from models.learning.auto.reduction import Reduction
from models.learning.auto.tracklets import Tracklets
from models.learning.auto.tuning import MIN_IDENTITIES, CrossValidator
from models.learning.head import UNKNOWN

_SEARCH_LENGTH = 1024
_MIN_UNPAIRED_TRACKLETS = 8
# Self-training stops once the cosine between consecutive pseudo-pair graphs exceeds this.
_STOP_COSINE = 0.98
# The minimum ridge factor, interpolated between two counts of paired images. Few pseudo-pairs are
# mostly false, and whitening their differences removes the discriminative directions.
_PAIRED_IMAGE_COUNTS = (250, 450)
_MIN_RIDGE_FACTORS = (3.0, 1.0)


class TrainingState:
    def __init__(
        self, reductions: list[Reduction], frames: list[Floats], tracklets: Tracklets
    ) -> None:
        """Build the bands. Empties `frames`, the bands' coordinates, to limit peak memory."""
        self.round_count = 0
        self._tracklets = tracklets
        self._unpaired_rows = np.flatnonzero(
            ~np.isin(tracklets.identities, tracklets.paired_identities)
        )
        self._labelled_graph = build_labelled_graph(tracklets.identities)
        self._pseudo_graph = create_empty_graph(len(tracklets.views))
        self._extractors = np.repeat(
            np.arange(len(reductions)), [len(reduction.bases) for reduction in reductions]
        )
        self._bands = [
            Band.from_frames(
                len(basis), frames.pop(0), tracklets.tracklet_ids, self._labelled_graph
            )
            for reduction in reductions
            for basis in reduction.bases
        ]
        energies = np.concatenate([reduction.energies for reduction in reductions])
        self._params, self._needs_weak_ridge = initialize_hyperparameters(
            self._bands, self._extractors, energies, tracklets.views
        )
        self._initial_weights = self._params.weights
        self._initial_ridge_factors = self._params.ridge_factors
        self._is_tuned = self._has_converged = False

    @property
    def can_self_train(self) -> bool:
        return len(self._unpaired_rows) >= _MIN_UNPAIRED_TRACKLETS and not self._has_converged

    @property
    def pseudo_pair_count(self) -> int:
        return round(float(self._pseudo_graph.sum()) / 2)

    def tune_hyperparameters(self) -> None:
        """Select hyperparameters by cross-validation, if enough identities are labelled."""
        if len(self._tracklets.paired_identities) >= MIN_IDENTITIES:
            validator = CrossValidator(self._tracklets, self._labelled_graph)
            self._params = validator.select_hyperparameters(
                self._bands, self._extractors, self._initial_weights
            )
            self._is_tuned = True

    def update_pseudo_pairs(self, rng: np.random.Generator) -> None:
        """Run one round: recompute the pseudo-pairs from the current subspaces."""
        vectors = self.fit_fusion(_SEARCH_LENGTH).transform(self._bands)
        cameras, is_labelled = self._tracklets.cameras, self._tracklets.identities != UNKNOWN
        cannot_link = build_pair_graph(self._tracklets.different, len(cameras))
        previous_graph = self._pseudo_graph
        current_graph = build_pseudo_pair_graph(
            vectors, self._unpaired_rows, cameras, is_labelled, cannot_link, rng
        )
        norms = np.linalg.norm(previous_graph.data) * np.linalg.norm(current_graph.data)
        self._has_converged = (
            not current_graph.nnz or (previous_graph * current_graph).sum() > _STOP_COSINE * norms
        )
        self._pseudo_graph = current_graph
        self._bands = [
            replace(band, pseudo_scatter=PairScatter.from_graph(band.values, self._pseudo_graph))
            for band in self._bands
        ]
        if not self._is_tuned:
            self._regularize_by_pair_count()
        self.round_count += 1

    def _regularize_by_pair_count(self) -> None:
        image_count = self._bands[0].count_paired_images(self._params.pseudo_pair_weight)
        min_factor = np.interp(image_count, _PAIRED_IMAGE_COUNTS, _MIN_RIDGE_FACTORS).round(2)
        min_factors = np.where(self._needs_weak_ridge, 0, min_factor)
        ridge_factors = np.maximum(self._initial_ridge_factors, min_factors)
        self._params = replace(self._params, ridge_factors=ridge_factors)

    def fit_fusion(self, length: int) -> Fusion:
        return Fusion.fit(
            self._bands, self._params, self._labelled_graph, self._pseudo_graph, length
        )

    def build_report(self) -> dict[str, Any]:
        """Return the fit's statistics as JSON values. Each list has one entry per extractor."""
        first_indices = np.unique(self._extractors, return_index=True)[1]
        return {
            "sightings": len(self._tracklets.views),
            "paired_identities": len(self._tracklets.paired_identities),
            "cross_validated": self._is_tuned,
            "rounds": self.round_count,
            "pseudo_pairs": self.pseudo_pair_count,
            "pseudo_pair_weight": self._params.pseudo_pair_weight,
            "weights": np.bincount(self._extractors, self._params.weights).round(3).tolist(),
            "ridge_factors": self._params.ridge_factors[first_indices].tolist(),
        }
