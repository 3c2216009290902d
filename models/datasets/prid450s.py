"""PRID 450S (Roth et al. 2014): `cam_a/img_0001.png` and `cam_b/img_0001.png`, beside masks."""

from pathlib import Path

from models.datasets.base import HalvedDataset
from models.datasets.file_discovery import read_samples
from models.datasets.records import Sample

_PATTERN = r"img_(?P<identity>\d+)"


class Prid450s(HalvedDataset):
    def read_views(self, root: Path) -> tuple[list[Sample], list[Sample]]:
        return read_samples(root, "cam_a", _PATTERN, 0), read_samples(root, "cam_b", _PATTERN, 1)
