"""The inputs of a method that trains a network. Callers can build them without PyTorch."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from models.arrays import Doubles, Floats, Integers, Mask
from models.estimator import ProgressCallback
from models.extractors.spec import NetworkSpec
from models.learning.examples import LabelArrays

# Height and width.
Size = tuple[int, int]


@dataclass(frozen=True)
class ImageSet:
    """Training images, addressed by row.

    Attributes:
        read_crops: decodes the RGB crops of some rows, with None for a deleted one. It is called
            from several threads.
        mask_existing: returns a mask of the rows that are not deleted, without decoding them.
        times: capture times in seconds, with NaN for an unknown one.
    """

    read_crops: Callable[[Integers], Iterable[Image.Image | None]]
    labels: LabelArrays
    mask_existing: Callable[[Integers], Mask] = lambda rows: np.ones(len(rows), dtype=bool)
    times: Doubles | None = None

    def __len__(self) -> int:
        return len(self.labels.cameras)


@dataclass(frozen=True)
class StoredNetwork:
    """A network's description, and the directory that holds its weights."""

    spec: NetworkSpec
    directory: Path


@dataclass(frozen=True)
class TranslationSamples:
    """Translations of a few images into the other domain's style, keyed by their rows."""

    step: int
    source: dict[int, Image.Image]
    target: dict[int, Image.Image]


@dataclass(frozen=True)
class TrainingTask:
    """The data and callbacks of one call of `NetworkMethod.fit`.

    Attributes:
        images: under a short time budget, only the first rows are used.
        teacher_embeddings: unit vectors of the first rows, from a model that is more accurate on
            these images than `initial_network`.
        source: another domain's labeled images, for a method that needs them.
        student: a small network to distill the trained one into.
        start_time: the monotonic time from which the budget counts.
        checkpoint_path: a file to resume from, if it exists, and to keep up to date.
        on_checkpoint: called after each replacement of that file.
    """

    initial_network: StoredNetwork
    images: ImageSet
    teacher_embeddings: Floats | None = None
    source: ImageSet | None = None
    student: StoredNetwork | None = None
    seed: int = 0
    device: Literal["auto", "cpu"] = "auto"
    start_time: float = field(default_factory=time.monotonic)
    checkpoint_path: Path | None = None
    on_progress: ProgressCallback = lambda step: False
    on_samples: Callable[[TranslationSamples], None] = lambda samples: None
    on_checkpoint: Callable[[], None] = lambda: None
