"""VIPeR (Gray, Brennan and Tao, PETS 2007): `cam_a/000_45.bmp` and `cam_b/000_90.bmp`."""

from pathlib import Path

from models.datasets.base import HalvedDataset
from models.datasets.file_discovery import read_samples
from models.datasets.records import Sample

_PATTERN = r"(?P<identity>\d+)_\d+"


class Viper(HalvedDataset):
    def read_views(self, root: Path) -> tuple[list[Sample], list[Sample]]:
        return read_samples(root, "cam_a", _PATTERN, 0), read_samples(root, "cam_b", _PATTERN, 1)
