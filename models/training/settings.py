"""The settings of `self-train` and `supervised`. The gateway imports them without PyTorch."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from models.errors import TrainingError
from models.estimator import MethodSettings
from models.learning import sampling
from models.learning.examples import LabelArrays

STUDENT_BACKBONE = "mobilenetv3_large_100.ra_in1k"
MIN_IMAGE_COUNT = 32

_BATCH_SIZES = (32, 64, 128)
_MIN_STEPS_PER_EPOCH = 64


def get_default_backbone(*, on_gpu: bool) -> str:
    """Return the timm backbone to start from if the gallery's model has no trainable network."""
    return "resnet50.tv_in1k" if on_gpu else "resnet18.a1_in1k"


def count_independent_images(labels: LabelArrays) -> int:
    """Count the images, with each track as one."""
    return len(np.unique(sampling.get_evaluation_views(labels, cross_camera=False)))


class NetworkSettings(MethodSettings):
    # Whether a subspace model's embeddings provide the first clusters.
    uses_teacher: ClassVar[bool] = False
    # An ImageNet network's input size is reduced until the time budget allows this many epochs.
    target_epochs: ClassVar[int] = 8
    default_min_images: ClassVar[int] = 2000

    max_minutes: float = Field(
        default=30, gt=0, le=10_000, description="The time budget, which scales the schedule."
    )
    max_epochs: float | None = Field(
        default=None,
        gt=0,
        le=10_000,
        description="The maximum number of passes over the images. By default, 50 on a CPU and "
        "100 on a GPU.",
    )
    batch_size: int | None = Field(
        default=None,
        ge=8,
        le=1024,
        description="Images per step. By default, 32 on a CPU and up to 128 on a GPU.",
    )
    learning_rate: float = Field(
        default=1.5e-3,
        gt=0,
        le=1,
        description="AdamW's peak learning rate, for weights of the magnitude of OSNet's.",
    )
    height: int | None = Field(
        default=None,
        ge=32,
        le=512,
        multiple_of=32,
        description="The height of the new network's input, which is half as wide. By default, "
        "selected to fit the time budget.",
    )
    min_images: int | None = Field(
        default=None,
        ge=0,
        le=500_000,
        description="With fewer images, counting a track as one, a network that has re-ID weights "
        "is returned unchanged, since training would lower its accuracy. By default, 150 for "
        "`supervised`, and otherwise 2000.",
    )

    @property
    def training_seconds(self) -> float:
        """The time budget, less a reserve for export, validation and activation."""
        return 60 * self.max_minutes * 0.95

    @property
    def preset_backbone(self) -> str | None:
        """The backbone that overrides the active model's network, unless the user names one."""
        return None

    @property
    def can_freeze(self) -> bool:
        """Whether a short time budget may freeze the network's first stage."""
        return True

    def get_width(self, height: int) -> int:
        return height // 2

    def get_min_images(self) -> int:
        return self.default_min_images if self.min_images is None else self.min_images

    def get_max_epochs(self, *, on_gpu: bool) -> float:
        return self.max_epochs or (100 if on_gpu else 50)

    def get_batch_size(self, image_count: int, *, on_gpu: bool) -> int:
        """By default a GPU takes larger batches, if `image_count` leaves enough steps."""
        max_size = image_count // _MIN_STEPS_PER_EPOCH if on_gpu else 0
        sizes = [size for size in _BATCH_SIZES if size <= max_size]
        return self.batch_size or max(sizes, default=_BATCH_SIZES[0])


def check_labeled_identities(method: str, labels: LabelArrays, location: str = "") -> None:
    views = sampling.get_evaluation_views(labels, cross_camera=False)
    if (count := len(sampling.find_multi_view_identities(labels.identities, views))) < 2:
        raise TrainingError(
            f"{method} needs 2 labelled identities{location} that are each seen twice, "
            f"and has {count}"
        )


def check_image_count(method: str, labels: LabelArrays) -> None:
    if (count := count_independent_images(labels)) < MIN_IMAGE_COUNT:
        raise TrainingError(
            f"{method} needs at least {MIN_IMAGE_COUNT} images, with a track counted as one, "
            f"and has {count}: use the method auto"
        )


class DistillableSettings(NetworkSettings):
    distill: bool | None = Field(
        default=None,
        description="Whether to distill the trained network into a small one. By default, if a "
        "GPU trains a large network.",
    )


class SupervisedSettings(DistillableSettings):
    only_labelled = True
    default_min_images = 150

    def validate_labels(self, labels: LabelArrays) -> None:
        check_labeled_identities("supervised", labels)


class SelfTrainSettings(DistillableSettings):
    uses_teacher = True

    clusterings: int | None = Field(
        default=None,
        ge=1,
        le=500,
        description="The maximum number of clustering rounds. By default, 12 on a CPU and 30 on "
        "a GPU.",
    )
    radius: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="The Jaccard distance within which images cluster. By default, it adapts.",
    )

    def get_clusterings(self, *, on_gpu: bool) -> int:
        return self.clusterings or (30 if on_gpu else 12)

    def validate_labels(self, labels: LabelArrays) -> None:
        check_image_count("self-train", labels)
