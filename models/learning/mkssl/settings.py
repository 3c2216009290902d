"""Settings of MKSSL and its baselines. The gateway imports them, so they must not need SciPy."""

from typing import Literal

import numpy as np
from pydantic import Field

from models.arrays import Integers
from models.errors import TrainingError
from models.estimator import MethodSettings
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN

# The embedding has one more dimension than the subspace.
MAX_DIMENSION = 2047
# With fewer, MKSSL's default subspace ranks other people worse than its descriptors do.
_MIN_GENERALIZING_IDENTITIES = 15


def get_view_ids(labels: LabelArrays) -> Integers:
    """Return each image's view id: its camera index, or a unique id if there is only one camera."""
    cameras, indices = np.unique(labels.cameras, return_inverse=True)
    return indices if len(cameras) > 1 else np.arange(len(indices))


class LandmarkSettings(MethodSettings):
    landmarks: int = Field(
        default=2048,
        ge=8,
        le=8192,
        description="Maximum number of training images that the model keeps as landmarks.",
    )

    def validate_labels(self, labels: LabelArrays) -> None:
        is_labelled = labels.identities != UNKNOWN
        identities = labels.identities[is_labelled]
        identity_count = len(np.unique(identities))
        if identity_count < 2:
            raise TrainingError(
                "this method needs labelled images of at least 2 identities, and found "
                f"{identity_count}: use the method auto"
            )
        if (
            len(np.unique(np.column_stack([identities, get_view_ids(labels)[is_labelled]]), axis=0))
            == identity_count
        ):
            pair = "images from two cameras" if np.ptp(labels.cameras) else "two images"
            raise TrainingError(f"this method needs a labelled pair, and no identity has {pair}")


class XqdaSettings(LandmarkSettings):
    ridge: float = Field(
        default=0.001,
        ge=1e-6,
        le=1000,
        description="Added to the diagonal of the covariance within identities.",
    )


class MkfslSettings(LandmarkSettings):
    kernel: Literal["multi", "linear"] = Field(
        default="multi", description="11 Gaussian kernels for each descriptor, or a linear one."
    )
    ridge: float = Field(
        default=0.01,
        ge=1e-6,
        le=1000,
        description="Regularisation, as a fraction of the mean eigenvalue of the pairs' scatter.",
    )
    dimension: int | None = Field(
        default=None,
        ge=2,
        le=MAX_DIMENSION,
        description="Size of the subspace. By default one less than the labelled identities, "
        "and with more images than landmarks at most an eighth of the landmarks.",
    )


class MksdaSettings(MkfslSettings):
    k: int = Field(default=2, ge=1, le=50, description="Neighbours of each image in the graph.")
    smoothness: float = Field(
        default=0.1, ge=0, le=1000, description="Weight of the graph of neighbours."
    )


class MksslSettings(MkfslSettings):
    eta: float = Field(
        default=1.0, ge=0, le=1000, description="Weight of a pseudo-pair against a labelled pair."
    )
    k: int = Field(
        default=2, ge=1, le=50, description="An image's neighbours, for `mutual` and `or` pairs."
    )
    rounds: int = Field(
        default=10, ge=0, le=100, description="Maximum number of self-training rounds."
    )
    pairs: Literal["assignment", "mutual", "or"] = Field(
        default="assignment",
        description="How unlabelled images pair: one to one, or if both or either is a neighbour.",
    )
    least_cosine: float = Field(
        default=0.3,
        ge=-1,
        lt=1,
        description="Minimum cosine of a pseudo-pair (exclusive), after camera centring.",
    )

    def validate_job_labels(self, labels: LabelArrays) -> None:
        """Also require enough identities, unless they cover most of the images."""
        self.validate_labels(labels)
        is_labelled = labels.identities != UNKNOWN
        count = len(np.unique(labels.identities[is_labelled]))
        if count < _MIN_GENERALIZING_IDENTITIES and is_labelled.mean() < 0.5 and not self.dimension:
            raise TrainingError(
                f"mkssl has {count} labelled identities, and with fewer than "
                f"{_MIN_GENERALIZING_IDENTITIES} it lowers the accuracy on the unlabelled images: "
                f"use the method auto, or set dimension (by default {count - 1}) to train anyway"
            )
