"""XQDA: cross-view quadratic discriminant analysis (Liao, Hu, Zhu and Li, CVPR 2015)."""

import numpy as np

from models.estimator import ProgressCallback, ProgressUpdate
from models.learning.examples import Descriptor, LabelArrays
from models.learning.mkssl.kernel_estimator import KernelEstimator
from models.learning.mkssl.kernel_fit import fit_kernel
from models.learning.mkssl.settings import XqdaSettings, get_view_ids
from models.learning.scatter import compute_identity_scatter


class Xqda(KernelEstimator[XqdaSettings]):
    """Learns from labelled images only, in the span of the landmarks.

    As in its authors' code, the subspace is spanned by singular vectors and not eigenvectors.
    `distances` is eᵀMe, which can be negative.
    """

    Settings = XqdaSettings

    def _fit(
        self,
        settings: XqdaSettings,
        descriptors: list[Descriptor],
        labels: LabelArrays,
        rng: np.random.Generator,
        on_progress: ProgressCallback,
    ) -> None:
        kernel_matrix = fit_kernel(
            descriptors, labels, rng, "plain", settings.landmarks, labelled_only=True
        )
        on_progress(ProgressUpdate(0.6, "computed the kernel"))
        basis, labels = kernel_matrix.compute_orthonormal_basis(), kernel_matrix.labels
        coordinates = kernel_matrix.values @ basis
        positive_scatter = compute_identity_scatter(
            coordinates, labels.identities, get_view_ids(labels)
        )
        all_pairs_scatter = compute_identity_scatter(
            coordinates, np.zeros_like(labels.identities), get_view_ids(labels)
        )
        ridge = settings.ridge * np.eye(basis.shape[1])
        intra_covariance = positive_scatter.within / positive_scatter.pair_count + ridge
        extra_covariance = (all_pairs_scatter.within - positive_scatter.within) / (
            all_pairs_scatter.pair_count - positive_scatter.pair_count
        )

        vectors, singular_values, _ = np.linalg.svd(
            np.linalg.solve(intra_covariance, extra_covariance)
        )
        subspace = vectors[:, : max(np.count_nonzero(singular_values > 1), 1)]
        metric = np.linalg.inv(subspace.T @ intra_covariance @ subspace)
        metric -= np.linalg.pinv(subspace.T @ extra_covariance @ subspace, hermitian=True)
        scales, axes = np.linalg.eigh(metric)
        scales, axes = scales[::-1], axes[:, ::-1]
        projection = basis @ (subspace @ axes) * np.sqrt(np.abs(scales))
        self._set_fitted_state(
            kernel_matrix,
            projection,
            np.copysign(1, scales),
            labelled_pairs=positive_scatter.pair_count,
        )
