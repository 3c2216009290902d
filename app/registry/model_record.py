"""The database record of a model."""

import re
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, StringConstraints

from app.database.checkpoints import JobCheckpoint
from app.database.galleries import Gallery
from app.errors import ConflictError
from models.extractors.spec import ExtractorSpec, OutsideSpec
from models.learning.head import UNKNOWN

NAME_PATTERN = r"^\w[\w.-]{0,99}$"
NAME_RULE = "a model's name is up to 100 letters, digits, dots, _ and -"
MAX_DIMENSION = 16_384


def _validate_name(name: object) -> object:
    """Replace pydantic's message, which quotes `NAME_PATTERN`."""
    if isinstance(name, str) and not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(NAME_RULE)
    return name


ModelName = Annotated[str, StringConstraints(pattern=NAME_PATTERN), BeforeValidator(_validate_name)]


class HeadRecord(BaseModel):
    kind: str
    sha256: str = Field(description="The SHA-256 of the head file.")
    uses_cameras: bool = Field(description="Whether a vector depends on its image's camera.")


class Training(BaseModel):
    method: str
    settings: dict[str, Any]
    images: int
    labelled_identities: int
    fingerprint: str = Field(description="SHA-256 of the ids and labels trained on.")
    read_at: AwareDatetime = Field(description="When the ids and labels were read.")
    job: int | None = Field(description="Null if it was trained by another service.")
    report: dict[str, Any] = Field(description="The selected hyperparameters and metrics.")


class Model(JobCheckpoint):
    checkpoint_name = "Model"

    name: ModelName
    extractors: list[ExtractorSpec] = Field(min_length=1)
    head: HeadRecord | None = None
    dimension: int = Field(description="The length of its vectors.")
    cameras: list[str] = Field(
        default=[], description="The training cameras. Empty if the model ignores cameras."
    )
    parent: str | None = Field(default=None, description="The model that it was built on.")
    training: Training | None = None
    created_at: datetime

    @property
    def is_external(self) -> bool:
        return isinstance(self.extractors[0], OutsideSpec)

    def check_runnable(self) -> None:
        if self.is_external:
            raise ConflictError(
                f"{self.name} is an external model, which the service cannot run on images; "
                "POST /vectors and POST /match/batch take its vectors"
            )

    @cached_property
    def _camera_indices(self) -> dict[str, int]:
        return {camera: index for index, camera in enumerate(self.cameras)}

    def get_camera_index(self, camera: str | None, gallery: Gallery) -> int:
        """Return the head's index for `camera` of `gallery`, or `UNKNOWN`."""
        if camera is None or self.training is None:
            return UNKNOWN
        name_at_training = gallery.get_camera_name_at(camera, self.training.read_at)
        return self._camera_indices.get(name_at_training, self._camera_indices.get(camera, UNKNOWN))

    def has_camera(self, camera: str, gallery: Gallery) -> bool:
        return self.get_camera_index(camera, gallery) != UNKNOWN

    def get_centring_index(self, camera: str | None, gallery: Gallery) -> int:
        """Return the camera index that a vector is centred on. A change invalidates the vector."""
        uses_cameras = self.head is not None and self.head.uses_cameras
        return self.get_camera_index(camera, gallery) if uses_cameras else UNKNOWN
