"""The record types that every dataset reader returns."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from models.errors import DatasetError


@dataclass(frozen=True)
class Sample:
    """An image. `seconds` is its capture time, if the dataset was read with times."""

    path: Path
    identity: int
    camera: int
    seconds: float | None = None


@dataclass(frozen=True)
class Split:
    """One train/test split of a dataset. Training and test identities are disjoint.

    Attributes:
        train: sorted in the partition's identity order, if the split came from a partition.
        drop_same_camera: ignore gallery images with the probe's identity and camera.
        pooled: rank identities by all their images, instead of ranking single images.
    """

    train: list[Sample]
    probes: list[Sample]
    gallery: list[Sample]
    drop_same_camera: bool = False
    pooled: bool = False


class Partition(BaseModel):
    """The training and test identity ids of a split."""

    train: list[int]
    test: list[int]


def read_partitions(path: Path) -> list[Partition]:
    """Read a JSON list of {"train": [identities], "test": [identities]}."""
    try:
        partitions = TypeAdapter(list[Partition]).validate_json(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError, ValidationError) as error:
        raise DatasetError(f"cannot read the splits in {path}: {error}") from error
    if not partitions:
        raise DatasetError(f"{path} contains no splits")
    return partitions
