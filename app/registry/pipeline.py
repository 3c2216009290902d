"""A loaded model: its extractor methods, and the head that maps their outputs to vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.database.galleries import Gallery
from app.registry.embedder import Method, Outputs
from app.registry.model_record import Model
from models.arrays import Floats
from models.learning.head import Head


@dataclass(frozen=True)
class Pipeline:
    model: Model
    methods: list[Method]
    head: Head | None

    def compute_vectors(
        self, outputs: Sequence[Outputs], cameras: Sequence[str | None], gallery: Gallery
    ) -> Floats:
        """Return the vectors of `outputs`. The head runs here, as it is faster on large batches."""
        if not outputs:
            return np.empty((0, self.model.dimension), dtype=np.float32)
        blocks = [
            np.stack([output[method] for output in outputs], dtype=np.float32)
            for method in self.methods
        ]
        if self.head is None:
            return blocks[0]
        camera_indices = [self.model.get_camera_index(camera, gallery) for camera in cameras]
        return self.head.apply(blocks, np.array(camera_indices))
