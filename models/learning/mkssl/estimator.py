"""MKSSL: self-trained subspace learning on multiple kernels (Yang, Wang, Hong, Tian, Rui 2017)."""

import numpy as np

from models.arrays import Doubles, Integers, l2_normalize
from models.estimator import ProgressCallback, ProgressUpdate
from models.learning.examples import Descriptor, LabelArrays
from models.learning.head import UNKNOWN
from models.learning.mkssl.kernel_estimator import KernelEstimator, fit_discriminant
from models.learning.mkssl.kernel_fit import CosineFunction, KernelMatrix, fit_kernel
from models.learning.mkssl.settings import MksslSettings, get_view_ids
from models.learning.pairs import find_pseudo_pairs
from models.learning.scatter import compute_identity_scatter, compute_pair_scatter, sum_by_group

_CONVERGENCE_COSINE = 0.98
# Weight, in images, with which a camera's mean is shrunk towards the overall mean.
_PRIOR_IMAGES = 5


class Mkssl(KernelEstimator[MksslSettings]):
    """Learns from labelled pairs, then alternates between finding pseudo-pairs and refitting.

    Unlike the paper, it puts the ridge on the pairs' differences, which makes the eigenproblem
    well-posed, and pairs images with each camera's mean removed, by default one to one. The result
    ignores row order. `pairs="or"` is the paper's rule, `rounds=1` its MKSSL(1st), and
    `kernel="linear"` its linear form.
    """

    Settings = MksslSettings
    cosine_function: CosineFunction | None = None

    def _fit(
        self,
        settings: MksslSettings,
        descriptors: list[Descriptor],
        labels: LabelArrays,
        rng: np.random.Generator,
        on_progress: ProgressCallback,
    ) -> None:
        kernel_matrix = fit_kernel(
            descriptors,
            labels,
            rng,
            settings.kernel,
            settings.landmarks,
            labelled_only=False,
            cosine_function=self.cosine_function,
        )
        labelled_scatter = compute_identity_scatter(
            kernel_matrix.values,
            kernel_matrix.labels.identities,
            get_view_ids(kernel_matrix.labels),
        )
        projection = fit_discriminant(
            labelled_scatter.total, labelled_scatter.within, kernel_matrix, settings
        )
        update = ProgressUpdate(0.3, f"learned from {labelled_scatter.pair_count} labelled pairs")
        pairs = np.empty((0, 2), dtype=np.int64)
        pair_counts: list[int] = []
        while not on_progress(update) and len(pair_counts) < settings.rounds:
            previous_pairs, pairs = pairs, _select_pairs(kernel_matrix, projection, settings)
            overlap = _compute_overlap(previous_pairs, pairs)
            if overlap == 1:
                break
            pseudo_scatter = compute_pair_scatter(kernel_matrix.values, pairs)
            total_scatter = labelled_scatter.total + settings.eta * pseudo_scatter.total
            within_scatter = labelled_scatter.within + settings.eta * pseudo_scatter.within
            projection = fit_discriminant(total_scatter, within_scatter, kernel_matrix, settings)
            pair_counts.append(len(pairs))
            if overlap >= _CONVERGENCE_COSINE:
                break
            progress = 0.3 + 0.7 * len(pair_counts) / settings.rounds
            update = ProgressUpdate(
                progress, f"round {len(pair_counts)}: {len(pairs)} pseudo-pairs"
            )
        self._set_fitted_state(
            kernel_matrix,
            projection,
            labelled_pairs=labelled_scatter.pair_count,
            pseudo_pairs=pair_counts,
        )


def _select_pairs(
    kernel_matrix: KernelMatrix, projection: Doubles, settings: MksslSettings
) -> Integers:
    labels, embeddings = kernel_matrix.labels, kernel_matrix.values @ projection
    embeddings -= embeddings.mean(axis=0)
    _, cameras = np.unique(labels.cameras, return_inverse=True)
    sums, sizes, _ = sum_by_group(embeddings, cameras)
    embeddings -= (sums / (sizes[:, None] + _PRIOR_IMAGES))[cameras]
    rows = np.flatnonzero(labels.identities == UNKNOWN)
    pairs = find_pseudo_pairs(
        l2_normalize(embeddings[rows].astype(np.float32)),
        labels.cameras[rows],
        labels.tracks[rows],
        settings.k,
        rule=settings.pairs,
        min_cosine=settings.least_cosine,
    )
    return rows[pairs]


def _compute_overlap(first_pairs: Integers, second_pairs: Integers) -> float:
    """Return the cosine between two graphs given as pair lists, or 1 if both are empty."""
    if not len(first_pairs) or not len(second_pairs):
        return float(len(first_pairs) == len(second_pairs))
    shared_count = (
        len(first_pairs)
        + len(second_pairs)
        - len(np.unique(np.vstack([first_pairs, second_pairs]), axis=0))
    )
    return float(shared_count / np.sqrt(len(first_pairs) * len(second_pairs)))
