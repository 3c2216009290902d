"""The settings of `spa`. The gateway imports them without PyTorch."""

from typing import Any, Literal

from pydantic import Field, model_validator

from models.learning.examples import LabelArrays
from models.training.settings import (
    NetworkSettings,
    check_image_count,
    check_labeled_identities,
)

PAPER_BACKBONE = "resnet50.tv_in1k"
# Four iterations of two phases, each of 40 epochs, with no effective time limit.
_PAPER = {"height": 384, "batch_size": 64, "max_epochs": 320, "max_minutes": 10_000}


class SpaSettings(NetworkSettings):
    needs_source = True
    # Triplets take three images each, and every phase embeds all the images.
    target_epochs = 16

    preset: Literal["fast", "paper"] = Field(
        default="fast", description="`paper` has the published networks and schedule, for a GPU."
    )
    stages: Literal["both", "strans", "strain", "neither"] = Field(
        default="both",
        description="Style transfer (`strans`), self-training (`strain`), both, or only the "
        "training on the source that comes between them.",
    )
    gan_steps: int | None = Field(
        default=None,
        ge=1,
        le=10**8,
        description="The maximum steps of STrans. By default, the preset's.",
    )
    source_steps: int | None = Field(
        default=None,
        ge=1,
        le=10**8,
        description="The maximum steps on the source. By default, the preset's.",
    )
    iterations: int = Field(
        default=4, ge=1, le=100, description="The maximum iterations of STrain."
    )
    identity_weight: float = Field(
        default=0.4, ge=0, le=100, description="The weight of STrans's identity loss."
    )
    contrastive_weight: float = Field(
        default=0.6, ge=0, le=100, description="The weight of STrans's contrastive loss."
    )
    circle_weight: float = Field(
        default=0.4, ge=0, le=100, description="The weight of STrans's circle loss."
    )
    triplet_margin: float = Field(
        default=0.3,
        gt=0,
        le=2,
        description="The margin of STrain's triplet losses. The paper prints 2.",
    )

    @classmethod
    def apply_preset(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        return _PAPER | overrides if overrides.get("preset") == "paper" else overrides

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, overrides: dict[str, Any]) -> dict[str, Any]:
        return cls.apply_preset(overrides)

    @property
    def preset_backbone(self) -> str | None:
        return PAPER_BACKBONE if self.preset == "paper" else None

    @property
    def can_freeze(self) -> bool:
        return self.preset != "paper"

    def get_width(self, height: int) -> int:
        """Keep the 384 x 128 aspect ratio under the `paper` preset."""
        return height // 6 * 2 if self.preset == "paper" else super().get_width(height)

    def validate_labels(self, labels: LabelArrays) -> None:
        check_image_count("spa", labels)


def check_source(labels: LabelArrays) -> None:
    check_labeled_identities("spa", labels, " in the source")
