"""3DPeS (Baltieri, Vezzani and Cucchiara 2011): `RGB/1_2_….bmp`, identity then view."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from models.datasets.base import HalvedDataset, sample_one_per_identity
from models.datasets.file_discovery import read_samples
from models.datasets.records import Sample, Split


class ThreeDPeS(HalvedDataset):
    """The 3DPeS reader. One random image per test identity is gallery; others are probes."""

    def read_views(self, root: Path) -> tuple[list[Sample], list[Sample]]:
        samples = read_samples(root, "RGB", r"(?P<identity>\d+)_(?P<camera>\d+)(_.*)?")
        return samples, samples

    def count_training_identities(self, identity_count: int) -> int:
        return (identity_count - 1) // 2  # 95 of 192, as in Yang et al. 2017.

    def finalize_split(self, split: Split, rng: np.random.Generator) -> Split:
        gallery = sample_one_per_identity(split.gallery, rng)
        return replace(
            split,
            gallery=gallery,
            probes=[sample for sample in split.probes if sample not in gallery],
        )
