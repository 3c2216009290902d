"""MKFSL, the fully supervised baseline of Yang et al. (2017)."""

import numpy as np

from models.estimator import ProgressCallback, ProgressUpdate
from models.learning.examples import Descriptor, LabelArrays
from models.learning.mkssl.kernel_estimator import KernelEstimator, fit_discriminant
from models.learning.mkssl.kernel_fit import fit_kernel
from models.learning.mkssl.settings import MkfslSettings, get_view_ids
from models.learning.scatter import compute_identity_scatter


class Mkfsl(KernelEstimator[MkfslSettings]):
    """MKSSL's first solve, with only labelled images as landmarks."""

    Settings = MkfslSettings

    def _fit(
        self,
        settings: MkfslSettings,
        descriptors: list[Descriptor],
        labels: LabelArrays,
        rng: np.random.Generator,
        on_progress: ProgressCallback,
    ) -> None:
        kernel_matrix = fit_kernel(
            descriptors, labels, rng, settings.kernel, settings.landmarks, labelled_only=True
        )
        on_progress(ProgressUpdate(0.8, "computed the kernel"))
        labelled_scatter = compute_identity_scatter(
            kernel_matrix.values,
            kernel_matrix.labels.identities,
            get_view_ids(kernel_matrix.labels),
        )
        projection = fit_discriminant(
            labelled_scatter.total, labelled_scatter.within, kernel_matrix, settings
        )
        self._set_fitted_state(
            kernel_matrix, projection, labelled_pairs=labelled_scatter.pair_count
        )
