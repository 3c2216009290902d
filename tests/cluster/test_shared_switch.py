"""A model switch that three Celery workers share, through real Redis and PostgreSQL."""

import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from PIL import Image

from app.database.tables import embedding_ranges, unpack_vectors, vectors
from tests.support.api_calls import assert_status, embed_files, encode_test_image, upload_images
from tests.support.deployment import WorkerProcess
from tests.support.jobs import fetch_gallery, fetch_job, wait_for_job, wait_until
from tests.support.processes import find_module_process, needs_proc, read_process_state
from tests.support.service import run_reid_checked, run_service
from tests.support.stores import create_store, fetch_rows
from tests.support.tiny_network import PREPROCESSING_OPTIONS, save_network

pytestmark = [needs_proc, pytest.mark.needs_postgresql, pytest.mark.needs_redis]

RANGE_SIZE = 256
BATCH_SIZE = 128

# Runs in each process of a job. It logs every crop that is decoded for embedding, and pauses after
# its first committed batch, with the second one in progress, until the file `resume` exists.
_SITECUSTOMIZE = """
import os, pathlib, sys, time

if {"worker.execute", "worker.assist"} & set(sys.orig_argv):
    from app.services.models import activation, crop_embedding

    directory = pathlib.Path(__file__).parent
    decode_crop, embed_stored_crops = crop_embedding._decode_crop, activation.embed_stored_crops

    def log_and_decode(context, image_id, data):
        with (directory / f"{os.getpid()}.ids").open("a") as file:
            file.write(f"{image_id}\\n")
        return decode_crop(context, image_id, data)

    def embed_and_pause(*arguments):
        for batch in embed_stored_crops(*arguments):
            yield batch
            (directory / f"{os.getpid()}.paused").touch()
            while not (directory / "resume").exists():
                time.sleep(0.05)

    crop_embedding._decode_crop, activation.embed_stored_crops = log_and_decode, embed_and_pause
"""


@dataclass
class Cluster:
    service: object
    workers: list[WorkerProcess]
    trace_directory: Path

    def read_embedded_ids(self):
        """Return the ids of the images that each process has embedded, by process id."""
        files = self.trace_directory.glob("*.ids")
        return {int(file.stem): list(map(int, file.read_text().split())) for file in files}

    def read_vectors(self):
        query = sa.select(vectors.c.image_id, vectors.c.data).filter_by(model="maxima")
        return dict(fetch_rows(self.service.variables, query))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root, trace_directory = tmp_path_factory.mktemp("cluster"), tmp_path_factory.mktemp("trace")
    (trace_directory / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    python_path = os.pathsep.join(filter(None, [str(trace_directory), os.getenv("PYTHONPATH")]))
    with ExitStack() as stack:
        variables = stack.enter_context(create_store("postgresql", root / "gateway")) | {
            "REID_BROKER_URL": os.environ["REID_TEST_BROKER_URL"],
            "REID_STORAGE_URL": (root / "storage").as_uri(),
            "REID_JOB_LEASE_SECONDS": 6,
            "REID_PRECISION": "float32",
        }
        for name, pool in (("means", "AveragePool"), ("maxima", "MaxPool")):
            save_network(file := root / f"{name}.onnx", pool)
            run_reid_checked("models", "add", file, *PREPROCESSING_OPTIONS, **variables)
        service = stack.enter_context(run_service(**variables))
        variables = variables | {"PYTHONPATH": python_path}
        workers = [
            stack.enter_context(
                WorkerProcess(variables | {"REID_DATA_DIR": root / name}, "--concurrency", "1")
            )
            for name in ("first", "second", "third")
        ]
        yield Cluster(service, workers, trace_directory)


def draw_noise_png(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (8, 4, 3), dtype=np.uint8)
    return encode_test_image(Image.fromarray(pixels).resize((32, 64)), "PNG")


def upload_noise(client, seeds):
    """Upload an image for each of `seeds`. Return the seeds by image id."""
    return dict(zip(upload_images(client, *map(draw_noise_png, seeds)), seeds, strict=True))


@pytest.mark.parametrize("killed_module", ["worker.assist", "worker.execute"])
def test_three_workers_embed_each_image_once_when_one_is_killed(cluster, killed_module):
    """Only the batch that the killed process had not committed is embedded again."""
    for worker in cluster.workers:
        if worker.process.poll() is not None:
            worker.start()
    for file in cluster.trace_directory.iterdir():
        if file.suffix in {".ids", ".paused"} or file.name == "resume":
            file.unlink()
    with (
        cluster.service.create_gallery(model="means") as client,
        cluster.service.create_gallery(model="maxima") as reference_client,
    ):
        seeds_by_id = {}
        for start in range(0, 4 * RANGE_SIZE, RANGE_SIZE):
            seeds_by_id |= upload_noise(client, range(start, start + RANGE_SIZE))
        job = assert_status(client.post("/models/maxima/activate"), 202)
        wait_until(lambda: len(list(cluster.trace_directory.glob("*.paused"))) == 3)
        assert fetch_gallery(client)["model"] == "means"
        assert 0 < fetch_job(client, job)["progress"] < 0.5

        erased_id = seeds_by_id.popitem()[0]  # It is in the range that no worker has claimed.
        assert_status(client.delete(f"/gallery/{erased_id}"), 204)
        expected_counts = Counter(seeds_by_id.keys())
        seeds_by_id |= upload_noise(client, [9999])  # The gateway embeds it with both models.
        pid, worker = next(
            (pid, worker)
            for worker in cluster.workers
            if (pid := find_module_process(worker.process.pid, killed_module))
        )
        wait_until(lambda: len(cluster.read_embedded_ids()[pid]) == RANGE_SIZE)
        worker.process.kill()
        worker.process.wait(60)
        wait_until(lambda: read_process_state(pid) == "Z")
        uncommitted_ids = set(cluster.read_embedded_ids()[pid]) - cluster.read_vectors().keys()
        assert len(uncommitted_ids) == BATCH_SIZE
        expected_counts.update(uncommitted_ids)
        (cluster.trace_directory / "resume").touch()
        job = wait_for_job(client, job)

        assert job["result"] == {"model": "maxima", "previous_model": "means"}
        assert job["attempts"] == (2 if killed_module == "worker.execute" else 1)
        ids_by_process = cluster.read_embedded_ids().values()
        assert Counter(image_id for ids in ids_by_process for image_id in ids) == expected_counts
        stored = cluster.read_vectors()
        assert erased_id not in stored
        assert seeds_by_id.keys() <= stored.keys()
        sample_ids = list(seeds_by_id)[::-16]
        files = [draw_noise_png(seeds_by_id[image_id]) for image_id in sample_ids]
        assert unpack_vectors([stored[image_id] for image_id in sample_ids]) == pytest.approx(
            np.array(embed_files(reference_client, *files)), abs=1e-4
        )
        assert not fetch_rows(cluster.service.variables, embedding_ranges.select())
