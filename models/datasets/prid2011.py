"""PRID 2011 (Hirzer et al., SCIA 2011), single-shot: `single_shot/cam_a/person_0001.png`."""

from pathlib import Path

from models.datasets.base import HalvedDataset
from models.datasets.file_discovery import read_samples
from models.datasets.records import Sample

_PATTERN = r"person_(?P<identity>\d+)"
_MAX_COMMON_ID = 200  # Above it, the cameras use the same id for different people.


class Prid2011(HalvedDataset):
    def read_views(self, root: Path) -> tuple[list[Sample], list[Sample]]:
        probe_samples = read_samples(root, "cam_a", _PATTERN, 0)
        gallery_samples = read_samples(root, "cam_b", _PATTERN, 1)
        return [
            sample for sample in probe_samples if sample.identity <= _MAX_COMMON_ID
        ], gallery_samples
