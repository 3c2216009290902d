"""CUHK01 (Li, Zhao and Wang, ACCV 2012): `campus/0001001.png`, identity then image number."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from models.datasets.base import HalvedDataset, sample_one_per_identity
from models.datasets.file_discovery import read_samples
from models.datasets.records import Sample, Split


class Cuhk01(HalvedDataset):
    """The CUHK01 reader. Images 1 and 2 are from camera 0, and 3 and 4 from camera 1.

    With `shots=1` the gallery has one random image per identity. With 2, identities are ranked
    by both images of each camera.
    """

    shots: int = Field(default=1, ge=1, le=2)

    def read_views(self, root: Path) -> tuple[list[Sample], list[Sample]]:
        return (
            read_samples(root, "campus", r"(?P<identity>\d{4})00[12]", 0),
            read_samples(root, "campus", r"(?P<identity>\d{4})00[34]", 1),
        )

    def count_training_identities(self, identity_count: int) -> int:
        return (identity_count + 1) // 2 if self.shots == 1 else identity_count // 2

    def finalize_split(self, split: Split, rng: np.random.Generator) -> Split:
        if self.shots == 2:
            return replace(split, pooled=True)
        return replace(split, gallery=sample_one_per_identity(split.gallery, rng))
