"""Runs extractors over a dataset's files, with the same decoding that serves requests."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from PIL import Image

from app.errors import RequestError
from app.images.crop import read_crop
from app.registry.embedder import Method, Outputs
from app.services.context import Context
from models.datasets.records import Sample
from models.errors import DatasetError
from models.learning.examples import Descriptor

_BATCH_SIZE = 512

ProgressReporter = Callable[[str, float, float], None]


def decode_file(path: Path, max_pixels: int) -> tuple[Image.Image, None]:
    try:
        return read_crop(path.read_bytes(), max_pixels=max_pixels).pixels, None
    except RequestError as error:
        raise DatasetError(f"{path}: {error}") from error


def extract_files(
    context: Context, samples: Sequence[Sample], methods: list[Method], progress: ProgressReporter
) -> Iterator[tuple[Sequence[Sample], list[Outputs]]]:
    for start in range(0, len(samples), _BATCH_SIZE):
        batch = samples[start : start + _BATCH_SIZE]
        decode_functions = [
            partial(decode_file, sample.path, context.settings.max_image_pixels) for sample in batch
        ]
        futures = context.embedder.submit(decode_functions, methods, urgent=False)
        yield batch, [future.result().outputs for future in futures]
        progress("Extracting", start + len(batch), len(samples))


class DescriptorStore:
    """Full descriptors of samples, as float16 in anonymous temporary files.

    Attributes:
        extracted_count: the number of samples extracted before the monotonic `deadline`.
    """

    def __init__(
        self,
        context: Context,
        samples: Sequence[Sample],
        methods: list[Method],
        progress: ProgressReporter,
        deadline: float = math.inf,
    ) -> None:
        self._rows = {sample: row for row, sample in enumerate(samples)}
        self._descriptors = []
        self.extracted_count = 0
        for extractor, _ in methods:
            with TemporaryFile(dir=context.settings.data_dir) as file:
                values = np.memmap(file, np.float16, shape=(len(samples), sum(extractor.parts)))
            self._descriptors.append(Descriptor(values, extractor.parts))
        for batch, outputs in extract_files(context, samples, methods, progress):
            rows = [self._rows[sample] for sample in batch]
            for method, descriptor in zip(methods, self._descriptors, strict=True):
                descriptor.values[rows] = [output[method] for output in outputs]
            self.extracted_count += len(batch)
            if time.monotonic() > deadline:
                break

    def get_descriptors(self, samples: Sequence[Sample]) -> list[Descriptor]:
        """Return the descriptors of `samples`, without a copy if their rows are contiguous."""
        rows = [self._rows[sample] for sample in samples]
        contiguous_rows = range(rows[0], rows[0] + len(rows)) if rows else range(0)
        selection = (
            slice(contiguous_rows.start, contiguous_rows.stop)
            if rows == list(contiguous_rows)
            else rows
        )
        return [
            Descriptor(descriptor.values[selection], descriptor.parts)
            for descriptor in self._descriptors
        ]
