"""GRID (Loy, Xiang and Gong, CVPR 2009): `probe/0001_1_….jpeg` and `gallery/0001_2_….jpeg`.

Identity 0000 marks the distractors of the gallery.
"""

from pathlib import Path

from models.datasets.base import HalvedDataset
from models.datasets.file_discovery import read_samples
from models.datasets.records import Sample

_PATTERN = r"(?P<identity>\d+)_(?P<camera>\d+)_.*"


class Grid(HalvedDataset):
    def read_views(self, root: Path) -> tuple[list[Sample], list[Sample]]:
        return read_samples(root, "probe", _PATTERN), read_samples(root, "gallery", _PATTERN)
