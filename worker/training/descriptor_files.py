"""Stores a training job's descriptors in files, so that extraction can resume."""

import time
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from app.registry.embedder import Method, Outputs
from app.services.models.crop_embedding import (
    EMBEDDING_BATCH_SIZE,
    extract_stored_crops,
    read_cameras,
)
from models.arrays import Integers
from models.atomic_files import write_atomically
from models.errors import TrainingError
from models.learning.examples import Descriptor
from worker.attempt import Attempt

_CHECKPOINT_SECONDS = 2
# The number of images that are extracted even after the deadline.
_MIN_IMAGE_COUNT = 256


class DescriptorFiles:
    """One file per method, with a row per image id. `extracted_count` rows are filled."""

    def __init__(self, attempt: Attempt, ids: list[int], methods: list[Method]) -> None:
        self._attempt, self._ids, self._methods = attempt, ids, methods
        self._count_path = attempt.directory / "done"
        with attempt.lock_per_image_files() as is_allowed:
            self.extracted_count = (
                int(self._count_path.read_text()) if is_allowed and self._count_path.exists() else 0
            )
            self._arrays = [
                self._open_array(index, method)
                if is_allowed
                else self._create_temporary_array(len(ids), method)
                for index, method in enumerate(methods)
            ]
            if is_allowed and attempt.has_storage:
                self._download_rows()
        self._uploaded_count = self.extracted_count

    def _download_rows(self) -> None:
        while file := self._attempt.restore_file(f"rows-{self.extracted_count}.npz"):
            with np.load(file) as archive:
                blocks = list(archive.values())
            for array, block in zip(self._arrays, blocks, strict=True):
                array[self.extracted_count : self.extracted_count + len(block)] = block
            self.extracted_count += len(blocks[0])
            file.unlink()

    def _upload_rows(self) -> None:
        """Upload only the rows added since the last call, as the files may take gigabytes."""
        if self.extracted_count > self._uploaded_count:
            file = self._attempt.directory / f"rows-{self._uploaded_count}.npz"
            np.savez(
                file,
                *(array[self._uploaded_count : self.extracted_count] for array in self._arrays),
            )
            self._attempt.persist_file(file.name)
            self._uploaded_count = self.extracted_count
            file.unlink()

    def _open_array(self, index: int, method: Method) -> np.memmap[Any, Any]:
        path, shape = (
            self._attempt.directory / f"{index}.npy",
            (len(self._ids), sum(method[0].parts)),
        )
        if not self.extracted_count:
            path.unlink(missing_ok=True)  # A stalled attempt may still have it mapped.
        mode = "r+" if self.extracted_count else "w+"
        array: np.memmap[Any, Any] = open_memmap(path, mode, np.float16, shape)
        return array

    def _create_temporary_array(self, row_count: int, method: Method) -> np.memmap[Any, Any]:
        """Create a memory map on an unlinked file, which is freed when the process exits."""
        with TemporaryFile(dir=self._attempt.directory) as file:
            return np.memmap(file, np.float16, "w+", shape=(row_count, sum(method[0].parts)))

    def extract_descriptors(
        self, start_progress: float, end_progress: float, deadline: float
    ) -> None:
        """Resume extraction until all rows are filled or the monotonic `deadline` passes."""
        attempt, total = self._attempt, len(self._ids)
        if self.extracted_count:
            attempt.log(f"Resuming, with {self.extracted_count} of {total} images extracted")
        start_time, report_progress = (
            time.monotonic(),
            attempt.start_stage("extracting", start_progress, end_progress),
        )
        rows, checkpoint_time = (
            {image_id: row for row, image_id in enumerate(self._ids)},
            start_time,
        )
        for batch in extract_stored_crops(
            attempt.context, self._ids[self.extracted_count :], self._methods
        ):
            for method, array in zip(self._methods, self._arrays, strict=True):
                for image_id, outputs in batch.items():
                    array[rows[image_id]] = outputs[method]
            self.extracted_count, now = (
                min(self.extracted_count + EMBEDDING_BATCH_SIZE, total),
                time.monotonic(),
            )
            report_progress(
                max(
                    self.extracted_count / total,
                    min((now - start_time) / max(deadline - start_time, 1), 1),
                ),
                1,
            )
            if now > deadline and self.extracted_count >= _MIN_IMAGE_COUNT:
                break
            if now > checkpoint_time + _CHECKPOINT_SECONDS:
                self._save_checkpoint()
                checkpoint_time = now
        self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        if self._attempt.has_storage:
            with self._attempt.lock_per_image_files() as is_allowed:
                if is_allowed:
                    self._upload_rows()
            return
        for array in self._arrays:
            array.flush()
        with (
            self._attempt.context.database.write(),  # Raises if the lease was lost.
            write_atomically(self._count_path) as temporary_path,
        ):
            temporary_path.write_text(str(self.extracted_count))

    def find_existing_rows(self) -> Integers:
        """Return the indices of the filled rows whose images have not been erased."""
        extracted_ids = self._ids[: self.extracted_count]
        rows = np.flatnonzero(
            np.isin(extracted_ids, list(read_cameras(self._attempt.context, extracted_ids)))
        )
        if not len(rows):
            raise TrainingError("training stopped: all of its images have been erased")
        return rows

    def read_descriptors(self, rows: Integers) -> list[Descriptor]:
        """Return the descriptors of ascending `rows`, copied to new files if there are gaps."""
        descriptors = []
        for method, array in zip(self._methods, self._arrays, strict=True):
            if rows[-1] >= len(rows):
                compacted_array = self._create_temporary_array(len(rows), method)
                array = np.take(array, rows, axis=0, out=compacted_array, mode="clip")
            descriptors.append(Descriptor(array[: len(rows)], method[0].parts))
        return descriptors

    def get_outputs_by_id(self) -> dict[int, Outputs]:
        arrays = [np.asarray(array) for array in self._arrays]
        return {
            image_id: {
                method: array[row] for method, array in zip(self._methods, arrays, strict=True)
            }
            for row, image_id in enumerate(self._ids[: self.extracted_count])
        }
