"""Embeds a gallery's images with a newly trained model, each image once per job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from app.registry.embedder import Outputs
from app.registry.model_record import Model
from app.services.models.crop_embedding import embed_stored_crops, read_cameras
from models.arrays import Floats
from worker.attempt import Attempt
from worker.gpu_pipeline import create_gpu_pipeline


@dataclass
class ModelVectors:
    """The vectors of `model`, which are not stored until it is activated.

    Attributes:
        extracted: extractor outputs by image id, which the model's activation reuses.
    """

    attempt: Attempt
    model: Model
    extracted: Mapping[int, Outputs]

    def load_vectors(
        self, ids: Sequence[int], progress: Callable[[int, int], None]
    ) -> dict[int, Floats]:
        """Return the vectors of the `ids` that still exist."""
        context, name, gallery = self.attempt.context, self.model.name, self.attempt.read_gallery()
        missing_count = sum(image_id not in self.extracted for image_id in ids)
        pipeline = create_gpu_pipeline(self.attempt, name, missing_count)
        vectors: dict[int, Floats] = {}
        cameras = read_cameras(context, ids)
        for batch in embed_stored_crops(context, gallery, name, cameras, self.extracted, pipeline):
            vectors |= batch
            progress(len(vectors), len(ids))
        if self.model.head is None:  # Then a vector is the output of its only extractor.
            [method] = context.registry.get_pipeline(name).methods
            outputs = {image_id: {method: vector} for image_id, vector in vectors.items()}
            self.extracted = {**self.extracted, **outputs}
        return vectors
