"""Runs a model's networks on a GPU when a whole gallery is embedded again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from app.database.galleries import Gallery
from app.registry.embedder import Outputs
from app.registry.pipeline import Pipeline
from models.arrays import Floats
from models.errors import ModelError
from models.extractors.spec import NetworkSpec
from worker.attempt import JobProcess
from worker.gpu import MIN_GPU_IMAGES, find_gpu
lazy from models.extractors.network import Network
lazy from models.networks.gpu_embedding import DeviceNetwork


@dataclass(frozen=True)
class GpuPipeline(Pipeline):
    """Runs the networks of `cpu_pipeline` on a device. The embedder only decodes and resizes.

    Attributes:
        networks: keyed by the index of the method that each replaces.
    """

    cpu_pipeline: Pipeline
    networks: Mapping[int, DeviceNetwork]

    def compute_vectors(
        self, outputs: Sequence[Outputs], cameras: Sequence[str | None], gallery: Gallery
    ) -> Floats:
        outputs = [dict(output) for output in outputs]
        for index, network in self.networks.items():
            pixel_method, cpu_method = self.methods[index], self.cpu_pipeline.methods[index]
            # A training job passes the descriptors that it has already extracted.
            if pending_outputs := [output for output in outputs if cpu_method not in output]:
                pixels = np.stack([output[pixel_method] for output in pending_outputs]).view(
                    np.uint8
                )
                for output, features in zip(pending_outputs, network.embed(pixels), strict=True):
                    output[cpu_method] = features
        return self.cpu_pipeline.compute_vectors(outputs, cameras, gallery)


def create_gpu_pipeline(job: JobProcess, model_name: str, image_count: int) -> Pipeline | None:
    """Create a GPU pipeline for `model_name`, or return None to use the CPU pipeline."""
    registry = job.context.registry
    model = registry.get_model(model_name)
    specs = {
        index: spec
        for index, spec in enumerate(model.extractors)
        if isinstance(spec, NetworkSpec) and spec.is_trainable
    }
    if not specs or image_count < MIN_GPU_IMAGES or not (gpu := find_gpu(job)):
        return None
    cpu_pipeline = registry.get_pipeline(model_name)
    methods, networks = list(cpu_pipeline.methods), dict[int, DeviceNetwork]()
    for index, spec in specs.items():
        extractor = registry.open_extractor(spec)
        assert isinstance(extractor, Network)
        try:
            directory, has_head = registry.fetch_network(spec), model.head is not None
            network = DeviceNetwork(gpu.device, spec, directory, extractor, with_stripes=has_head)
        except (ModelError, RuntimeError) as error:
            job.log(f"Embedding on the CPU, because the GPU failed: {error}")
            return None
        methods[index], networks[index] = (extractor, np.asarray), network
    job.log(f"Embedding {image_count} images on the GPU")
    return GpuPipeline(model, methods, cpu_pipeline.head, cpu_pipeline, networks)
