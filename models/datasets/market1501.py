"""Market-1501 (Zheng et al., ICCV 2015): `query/0001_c1s1_001051_00.jpg`, in one fixed split."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from models.datasets.base import Dataset
from models.datasets.file_discovery import read_samples
from models.datasets.records import Partition, Split
from models.errors import DatasetError

# Matches distractors (identity 0000), but not junk images (identity -1).
_PATTERN = r"(?P<identity>\d+)_c(?P<camera>\d+).*"
_FRAME = re.compile(r"(?:^|/)-?\d+_c(\d{1,9})s(\d{1,9})_(\d{1,9})_[^/]*$", re.IGNORECASE)
_DIRECTORIES = "bounding_box_train", "query", "bounding_box_test"
FRAME_RATE = 25


def compute_frame_numbers(names: Iterable[str]) -> dict[str, int]:
    """Number the frames of each camera consecutively, for the `names` that have a frame.

    A name has a frame within a sequence, whose length is taken as its highest frame in `names`.
    """
    keys_by_name = {
        name: tuple(map(int, match.groups())) for name in names if (match := _FRAME.search(name))
    }
    lengths = {
        (camera, sequence): frame for camera, sequence, frame in sorted(keys_by_name.values())
    }
    offsets, totals = {}, Counter[int]()
    for (camera, sequence), length in lengths.items():
        offsets[camera, sequence] = totals[camera]
        totals[camera] += length
    return {
        name: offsets[camera, sequence] + frame
        for name, (camera, sequence, frame) in keys_by_name.items()
    }


def list_dataset_names(directory: Path) -> list[str]:
    """Return the names in all three of Market-1501's directories, if `directory` is one of them."""
    if directory.name not in _DIRECTORIES:
        return []
    return [path.name for name in _DIRECTORIES for path in (directory.parent / name).glob("*")]


class Market1501(Dataset):
    times: bool = Field(default=False, description="Read capture times from the file names.")

    def read_splits(
        self, root: Path, *, seed: int = 0, partitions: Sequence[Partition] | None = None
    ) -> list[Split]:
        if partitions is not None:
            raise DatasetError("Market-1501 has one fixed split, and takes no splits file")
        parts = [read_samples(root, directory, _PATTERN) for directory in _DIRECTORIES]
        if self.times:
            frames = compute_frame_numbers(list_dataset_names(parts[0][0].path.parent))
            seconds = {name: frame / FRAME_RATE for name, frame in frames.items()}
            parts = [
                [replace(sample, seconds=seconds.get(sample.path.name)) for sample in samples]
                for samples in parts
            ]
        train, probes, gallery = parts
        return [Split(train, probes, gallery, drop_same_camera=True)]
