"""MKSDA: semi-supervised discriminant analysis (Cai, He and Han, ICCV 2007) on MKSSL's kernel."""

import numpy as np

from models.arrays import l2_normalize
from models.estimator import ProgressCallback, ProgressUpdate
from models.learning.examples import Descriptor, LabelArrays
from models.learning.head import UNKNOWN
from models.learning.mkssl.kernel_estimator import KernelEstimator, fit_discriminant
from models.learning.mkssl.kernel_fit import fit_kernel
from models.learning.mkssl.settings import MksdaSettings
from models.learning.pairs import find_pseudo_pairs
from models.learning.scatter import compute_pair_scatter, compute_weighted_scatter, sum_by_group


class Mksda(KernelEstimator[MksdaSettings]):
    """Discriminant analysis that keeps neighbours close, on the doubly centred kernel.

    Neighbours are found once, before any learning, and regardless of camera.
    """

    Settings = MksdaSettings

    def _fit(
        self,
        settings: MksdaSettings,
        descriptors: list[Descriptor],
        labels: LabelArrays,
        rng: np.random.Generator,
        on_progress: ProgressCallback,
    ) -> None:
        kernel_matrix = fit_kernel(
            descriptors, labels, rng, settings.kernel, settings.landmarks, labelled_only=False
        )
        on_progress(ProgressUpdate(0.5, "computed the kernel"))
        labels, values = kernel_matrix.labels, kernel_matrix.values
        coordinates = l2_normalize(
            (values @ kernel_matrix.compute_orthonormal_basis()).astype(np.float32)
        )
        single_camera_ids = np.zeros_like(labels.cameras)
        pairs = find_pseudo_pairs(
            coordinates, single_camera_ids, labels.tracks, settings.k, rule="or"
        )

        centred_values = values - values.mean(axis=0)
        centred_values -= centred_values.mean(axis=1, keepdims=True)
        sums, sizes, _ = sum_by_group(centred_values, labels.identities)
        between_scatter = compute_weighted_scatter(sums, 1 / sizes)
        penalty = compute_weighted_scatter(
            centred_values, (labels.identities != UNKNOWN).astype(np.int64)
        )
        penalty += settings.smoothness * compute_pair_scatter(centred_values, pairs).within
        projection = fit_discriminant(between_scatter, penalty, kernel_matrix, settings)
        # Centring a new image's kernel values among themselves is folded into the projection.
        self._set_fitted_state(
            kernel_matrix, projection - projection.mean(axis=0), neighbour_pairs=len(pairs)
        )
