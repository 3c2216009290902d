"""Finds a dataset's images by their names."""

import re
from collections.abc import Iterator
from pathlib import Path

from models.datasets.records import Sample
from models.errors import DatasetError

_IMAGE_SUFFIX = r"(\.(bmp|jpe?g|png))+"


def _list_candidate_directories(root: Path, directory: str) -> Iterator[Path]:
    for prefix in ("", "*/", "*/*/"):
        yield from sorted(root.glob(prefix + directory))
    yield root


def read_samples(
    root: Path, directory: str, pattern: str, camera: int | None = None
) -> list[Sample]:
    """Return the images in `directory` whose stem matches `pattern`, sorted by name.

    `directory` may be `root` itself, or nested up to two extra levels, as unpacked archives are.
    `pattern` has a group `identity`, and a group `camera` unless `camera` is given.
    """
    regex = re.compile(pattern + _IMAGE_SUFFIX, re.IGNORECASE)
    for candidate in _list_candidate_directories(root, directory):
        if not candidate.is_dir() or candidate.absolute().name != Path(directory).name:
            continue
        samples = [
            Sample(path, int(match["identity"]), int(match["camera"]) if camera is None else camera)
            for path in sorted(candidate.iterdir())
            if (match := regex.fullmatch(path.name))
        ]
        if samples:
            return samples
    raise DatasetError(f"{root} has no directory {directory} with this dataset's images in it")
