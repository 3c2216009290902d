"""Runs a frozen first stage once for each image, and stores its feature maps on disk."""

import io
import shutil
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import batched
from pathlib import Path
from tempfile import TemporaryFile, gettempdir

import numpy as np
import torch
from torch import Tensor, nn

from models.arrays import Integers
from models.cpu_count import CPU_COUNT
from models.extractors.preprocessing import Preprocessing
from models.extractors.runtime import compile_for_cpu, core
from models.networks.export import normalize_pixels
from models.training.image_loader import ImageLoader, replace_deleted_rows
from models.training.task import Size

MAX_FILE_BYTES = 8 * 2**30
_MAX_FREE_DISK_FRACTION = 0.25
_INFERENCE_BATCH_SIZE = 4
_CHUNK_SIZE = 32
_PURGE_INTERVAL_SECONDS = 10
_MAX_FLOAT16 = torch.finfo(torch.float16).max


class CompiledFirstStage:
    """A snapshot of a first stage in OpenVINO, which has twice PyTorch's throughput."""

    def __init__(self, module: nn.Module, preprocessing: Preprocessing, size: Size) -> None:
        images, onnx = torch.zeros(_INFERENCE_BATCH_SIZE, 3, *size), io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(deepcopy(module).eval(), (images,), onnx, dynamo=False)  # type: ignore[arg-type]
        self._model = compile_for_cpu(core.read_model(onnx.getvalue()), "float32")
        _, channels, height, width = self._model.output().shape
        self._preprocessing, self.size, self.shape = preprocessing, size, (height, width, channels)

    def compute_maps(self, pixels: Tensor) -> Tensor:
        """Return the float16 maps (N, h, w, C) of bytes (N, H, W, RGB). Thread-safe."""
        request = self._model.create_infer_request()
        maps = torch.empty(len(pixels), *self.shape, dtype=torch.float16)
        for offset in range(0, len(pixels), _INFERENCE_BATCH_SIZE):
            batch = pixels[offset : offset + _INFERENCE_BATCH_SIZE]
            padded = batch[torch.arange(_INFERENCE_BATCH_SIZE) % len(batch)]
            inputs = normalize_pixels(padded, self._preprocessing).contiguous().numpy()
            outputs = torch.from_numpy(request.infer(inputs, share_inputs=True)[0][: len(batch)])
            outputs.clamp_(-_MAX_FLOAT16, _MAX_FLOAT16)
            maps[offset : offset + len(batch)] = outputs.permute(0, 2, 3, 1)
        return maps


class FeatureCache:
    """The maps of the first `row_count` rows, in an unlinked file in `directory`.

    The file is read a batch at a time, so it adds nothing to the process's memory. The maps of rows
    that exceed its size limit are computed on each load. Those of deleted images are overwritten.

    Args:
        has_mirrors: whether to store the maps of each image's mirror too.
    """

    def __init__(
        self,
        first_stage: CompiledFirstStage,
        loader: ImageLoader,
        row_count: int,
        directory: Path | None,
        *,
        has_mirrors: bool,
    ) -> None:
        self._first_stage, self._loader = first_stage, loader
        self._orientation_count = 1 + has_mirrors
        self._map_bytes = torch.float16.itemsize * int(np.prod(first_stage.shape))
        self._row_bytes = self._orientation_count * self._map_bytes
        free_bytes = shutil.disk_usage(directory or gettempdir()).free
        max_bytes = min(MAX_FILE_BYTES, int(_MAX_FREE_DISK_FRACTION * free_bytes))
        self._capacity = min(row_count, max_bytes // self._row_bytes)
        self._is_stored = np.zeros(len(loader.images), dtype=bool)
        self._file = TemporaryFile(dir=directory)  # noqa: SIM115
        self._next_purge_time = 0.0

    def close(self) -> None:
        self._file.close()

    def _compute_chunk(self, rows: Integers) -> tuple[Integers, Tensor]:
        rows, pixels = self._loader.decode_images(rows, self._first_stage.size)
        orientations = (pixels, pixels.flip(2))[: self._orientation_count]
        return rows, torch.stack(list(map(self._first_stage.compute_maps, orientations)), 1)

    def store_maps(self, on_chunk: Callable[[], object]) -> None:
        """Compute and write the maps of all rows that fit, calling `on_chunk` between chunks."""
        chunks = map(np.array, batched(range(self._capacity), _CHUNK_SIZE, strict=False))
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            for rows, maps in pool.map(self._compute_chunk, chunks, buffersize=2 * CPU_COUNT):
                for row, values in zip(rows.tolist(), maps.numpy(), strict=True):
                    self._file.seek(row * self._row_bytes)
                    self._file.write(values)
                self._is_stored[rows] = True
                self._purge_deleted()
                on_chunk()

    def _purge_deleted(self) -> None:
        """Zero the maps of deleted images, including images that no batch samples."""
        if time.monotonic() < self._next_purge_time:
            return
        rows = np.flatnonzero(self._is_stored)
        for row in rows[~self._loader.images.mask_existing(rows)].tolist():
            self._file.seek(row * self._row_bytes)
            self._file.write(bytes(self._row_bytes))
            self._is_stored[row] = False
        self._file.flush()
        self._next_purge_time = time.monotonic() + _PURGE_INTERVAL_SECONDS

    def load_existing(self, rows: Integers, *, mirror: bool = False) -> tuple[Integers, Tensor]:
        """Return the `rows` that are not deleted, in order, and their maps (N, h, w, C).

        With `mirror`, each row gets a random one of the stored orientations.
        """
        self._purge_deleted()
        rows = rows[self._loader.images.mask_existing(rows)]
        computed = {}
        if len(missing_rows := np.unique(rows[~self._is_stored[rows]])):
            computed = dict(zip(*self._compute_chunk(missing_rows), strict=True))
            rows = rows[self._is_stored[rows] | np.isin(rows, list(computed))]
        orientations = torch.randint(self._orientation_count if mirror else 1, (len(rows),))
        maps = torch.empty(len(rows), *self._first_stage.shape, dtype=torch.float16)
        for row, orientation, output in zip(
            rows.tolist(), orientations.tolist(), maps, strict=True
        ):
            if row in computed:
                output.copy_(computed[row][orientation])
            else:
                self._file.seek(row * self._row_bytes + orientation * self._map_bytes)
                self._file.readinto(output.numpy())
        return rows, maps

    def load_batch(self, rows: Integers) -> tuple[Integers, Tensor]:
        """Like `ImageLoader.load_batch`, with random orientations."""
        return replace_deleted_rows(rows, *self.load_existing(rows, mirror=True), torch.tensor)
