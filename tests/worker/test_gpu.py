"""Tests jobs on a GPU. Skipped if no GPU is available."""

import numpy as np
import pytest
import sqlalchemy as sa
import torch

from app.database.tables import gpu_workers, unpack_vectors, vectors
from tests.models.training.synthetic_tasks import write_osnet_file
from tests.support.api_calls import embed_files
from tests.support.jobs import fetch_job_log, wait_for_success
from tests.support.service import run_service
from tests.support.stores import create_store, fetch_rows
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_training_and_re_embedding_on_the_gpu_match_gateway_vectors(tmp_path):
    with (
        create_store("sqlite", tmp_path / "data") as store,
        run_service(**store | {"REID_MODEL": write_osnet_file(tmp_path)}) as service,
    ):
        api = service.client
        samples_by_id = populate_gallery(api, range(200)) | populate_gallery(api, range(200, 400))
        job = wait_for_success(
            api, api.post("/train", json={"method": "supervised", "max_epochs": 8})
        )
        assert fetch_rows(store, sa.select(gpu_workers))
        result = job["result"]
        assert torch.cuda.get_device_name() in result["training"]["report"]["hardware"]
        assert result["activated"]
        assert "Embedding 1200 images on the GPU" in fetch_job_log(api, job)
        query = sa.select(vectors.c.image_id, vectors.c.data)
        blobs = dict(fetch_rows(store, query.where(vectors.c.model == result["model"])))
        sample_ids = list(samples_by_id)[::40]
        served_vectors = np.array(
            embed_files(
                api, *(draw_camera_jpeg(*samples_by_id[image_id]) for image_id in sample_ids)
            )
        )
    cosines = served_vectors @ unpack_vectors([blobs[image_id] for image_id in sample_ids]).T
    assert cosines.diagonal().min() > 0.998
    assert cosines.min() < 0.5


def test_gpu_embeddings_of_a_model_with_a_head_match_gateway_vectors(tmp_path):
    with (
        create_store("sqlite", tmp_path / "data") as store,
        run_service(**store | {"REID_MODEL": write_osnet_file(tmp_path)}) as service,
    ):
        api = service.client
        samples_by_id = populate_gallery(api, range(200)) | populate_gallery(api, range(200, 400))
        request = {"method": "mkssl", "activate": "never", "extractors": ["small"], "holdout": 0}
        job = wait_for_success(api, api.post("/train", json=request))
        assert "Computing the kernels on the GPU" in fetch_job_log(api, job)
        model = job["result"]["model"]
        job = wait_for_success(api, api.post(f"/models/{model}/activate"))
        assert "Embedding 1200 images on the GPU" in fetch_job_log(api, job)
        query = sa.select(vectors.c.image_id, vectors.c.data).where(vectors.c.model == model)
        blobs = dict(fetch_rows(store, query))
        image_ids = list(samples_by_id)[::40]
        served_vectors = np.array(
            embed_files(
                api, *(draw_camera_jpeg(*samples_by_id[image_id]) for image_id in image_ids)
            )
        )
    cosines = served_vectors @ unpack_vectors([blobs[image_id] for image_id in image_ids]).T
    assert cosines.diagonal().min() > 0.998
    assert cosines.min() < 0.9
