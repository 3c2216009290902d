"""Runs the GPU pipeline on the CPU device, so that every machine tests it."""

from types import SimpleNamespace

import numpy as np
import pytest

from app.services.context import open_context
from app.services.models.crop_embedding import embed_stored_crops, extract_stored_crops
from models.training.hardware import Hardware
from tests.models.training.synthetic_tasks import write_osnet_file
from tests.support.jobs import wait_for_success
from tests.support.service import run_reid_checked, run_service
from tests.support.stores import build_settings
from tests.support.synthetic_cameras import populate_gallery
from worker import gpu_pipeline


@pytest.mark.parametrize("database", ["sqlite"])
def test_gpu_pipeline_reproduces_the_served_vectors_with_and_without_a_head(
    store, tmp_path, monkeypatch
):
    store |= {"REID_MODEL": "small", "REID_PRECISION": "float32"}
    run_reid_checked("models", "add", write_osnet_file(tmp_path), "--size", "64x32", **store)
    with run_service(**store) as service:
        api = service.client
        cameras = dict.fromkeys(populate_gallery(api, range(12)))
        body = {"method": "mkssl", "name": "head", "extractors": ["gog", "small"], "holdout": 0}
        wait_for_success(api, api.post("/train", json=body))
    monkeypatch.setattr(gpu_pipeline, "find_gpu", lambda attempt: Hardware.detect("cpu"))
    with open_context(build_settings(store, precision="float32")) as context:
        attempt, gallery = (
            SimpleNamespace(context=context, log=print),
            context.get_gallery("default"),
        )
        for model in ("small", "head"):
            pipeline = gpu_pipeline.create_gpu_pipeline(attempt, model, 1000)
            assert isinstance(pipeline, gpu_pipeline.GpuPipeline)
            cpu_methods = pipeline.cpu_pipeline.methods
            [descriptors] = extract_stored_crops(context, list(cameras)[::2], cpu_methods)
            [expected] = embed_stored_crops(context, gallery, model, cameras)
            [actual] = embed_stored_crops(context, gallery, model, cameras, descriptors, pipeline)
            cosines = np.stack([actual[key] for key in expected]) @ np.stack([*expected.values()]).T
            assert cosines.diagonal().min() > 0.999
            assert cosines.min() < 0.9
