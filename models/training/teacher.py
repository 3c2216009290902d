"""Fits a subspace model whose embeddings provide an ImageNet network's initial clusters."""

from threadpoolctl import threadpool_limits

from models.arrays import Floats
from models.cpu_count import CPU_COUNT
from models.estimator import ProgressCallback
from models.learning.examples import Descriptor, LabelArrays
lazy from models.learning.auto.estimator import Auto

# The fractions of the time budget by which descriptor extraction and the fit must end.
EXTRACTION_DEADLINE = 0.15
FIT_DEADLINE = 0.25


def fit_teacher_embeddings(
    descriptors: list[Descriptor], labels: LabelArrays, seed: int, on_progress: ProgressCallback
) -> Floats:
    """Fit `auto` to `descriptors`, and return its embeddings of the same images."""
    with threadpool_limits(CPU_COUNT, "blas"):
        estimator = Auto().fit(descriptors, **vars(labels), seed=seed, on_progress=on_progress)
        return estimator.transform(descriptors, cameras=labels.cameras)
