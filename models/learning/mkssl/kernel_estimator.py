"""The base class of MKSSL and its baselines, which each learn a projection of kernel values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from models.arrays import Doubles, Floats
from models.estimator import Estimator
from models.learning.eigen import solve_generalized_eigenproblem
from models.learning.examples import Descriptors, validate_descriptors
from models.learning.head import UNKNOWN
from models.learning.mkssl.kernel_fit import KernelMatrix
from models.learning.mkssl.kernel_head import KernelHead
from models.learning.mkssl.settings import MAX_DIMENSION, LandmarkSettings, MkfslSettings


class KernelEstimator[SettingsT: LandmarkSettings](Estimator[SettingsT]):
    """A kernel method. `distances` uses its paper's metric, which `head_` approximates.

    Attributes:
        projection_: (landmarks, D), into that metric's space.
        signs_: (D,) the sign of each squared difference in that metric, 1 or -1.
    """

    head_: KernelHead
    projection_: Floats
    signs_: Floats

    def _set_fitted_state(
        self,
        kernel_matrix: KernelMatrix,
        projection: Doubles,
        signs: Doubles | None = None,
        **report: Any,
    ) -> None:
        """Set the fitted attributes. `head_` keeps the leading directions with positive sign."""
        self.projection_ = projection.astype(np.float32)
        self.signs_ = (np.ones(projection.shape[1]) if signs is None else signs).astype(np.float32)
        positive_projection = self.projection_.take(
            np.flatnonzero(self.signs_ > 0)[:MAX_DIMENSION], axis=1
        )
        embeddings = kernel_matrix.values @ positive_projection
        height = np.sqrt(embeddings.var(axis=0).sum()) + 1e-6
        viewpoint = np.append(embeddings.mean(axis=0), height).astype(np.float32)
        kernel = kernel_matrix.kernel
        self.head_ = KernelHead(**vars(kernel), projection=positive_projection, viewpoint=viewpoint)
        weights = kernel.linear + kernel.weights.sum(axis=1)
        self.report_ = {
            "images": len(kernel_matrix.values),
            "landmarks": len(positive_projection),
            "dimension": len(viewpoint),
            "descriptor_weights": (weights / weights.sum()).tolist(),
        } | report

    def distances(
        self,
        probes: Descriptors,
        gallery: Descriptors,
        *,
        probe_cameras: ArrayLike | None = None,
        gallery_cameras: ArrayLike | None = None,
    ) -> Floats:
        queries, targets = self._project_descriptors(probes), self._project_descriptors(gallery)
        # Without centring, the near-constant leading direction would exhaust float32 precision.
        centre = targets.sum(axis=0) / np.float32(max(len(targets), 1))
        queries, targets = queries - centre, targets - centre
        squares = (queries**2 @ self.signs_)[:, None] + targets**2 @ self.signs_
        distances = squares - 2 * (queries * self.signs_) @ targets.T
        return np.asarray(distances if (self.signs_ < 0).any() else distances.clip(0))

    def _project_descriptors(self, descriptors: Descriptors) -> Floats:
        values = [descriptor.values for descriptor in validate_descriptors(descriptors)]
        return self.head_.project_descriptors(values, self.projection_)


def fit_discriminant(
    scatter: Doubles, penalty: Doubles, kernel_matrix: KernelMatrix, settings: MkfslSettings
) -> Doubles:
    """Return the leading discriminant directions (landmarks, D), each of unit length."""
    identities = np.setdiff1d(kernel_matrix.labels.identities, UNKNOWN)
    image_count, landmark_count = kernel_matrix.values.shape
    # Keeping nearly every direction that a sample of the images spans would undo the learning.
    max_count = MAX_DIMENSION if landmark_count == image_count else landmark_count // 8
    dimension = settings.dimension or max(min(len(identities) - 1, max_count), 2)
    eigenvalues, directions = solve_generalized_eigenproblem(
        scatter, penalty, dimension, settings.ridge
    )
    # With few pairs the scatter has low rank, and directions beyond its rank are arbitrary.
    directions = directions[:, : max(np.count_nonzero(eigenvalues > 1e-3), 2)]
    return np.asarray(directions / np.linalg.norm(directions, axis=0))
