"""The settings of `auto`. The gateway imports them, so they need no SciPy."""

from typing import ClassVar

from pydantic import Field

from models.errors import TrainingError
from models.estimator import MethodSettings
from models.learning.examples import LabelArrays

MIN_IMAGES = 8


class AutoSettings(MethodSettings):
    uses_answers: ClassVar[bool] = True

    learn: bool = Field(
        default=True,
        description="Learn subspaces and fusion weights. Without it, only centre each camera.",
    )
    rounds: int = Field(
        default=6,
        ge=0,
        le=30,
        description="Maximum number of self-training rounds. With 0, only labels are used.",
    )

    def validate_labels(self, labels: LabelArrays) -> None:
        if (image_count := len(labels.cameras)) < MIN_IMAGES:
            raise TrainingError(f"auto needs at least {MIN_IMAGES} images, and has {image_count}")
