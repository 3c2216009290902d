"""The processor time of an idle gateway whose galleries each have a retention and an image."""

import time
from tempfile import TemporaryDirectory

import psutil
import typer

from benchmarks.support.report import Report
from tests.support.api_calls import assert_status
from tests.support.service import run_service
from tests.support.vectors import DIMENSION, MODEL, generate_vectors, post_vectors_json


def main(galleries: int = 2000, seconds: float = 20) -> None:
    report = Report()
    with (
        TemporaryDirectory() as directory,
        run_service(REID_DATA_DIR=directory, REID_MODEL="gog", REID_LOCAL_WORKER=False) as service,
    ):
        model = {"name": MODEL, "dimension": DIMENSION}
        assert_status(service.client.post("/models", json=model), 201)
        for vector in generate_vectors(galleries):
            with service.create_gallery(model=MODEL) as client:
                assert_status(post_vectors_json(client, {"vector": vector.tolist()}), 201)
                assert_status(client.put("/retention", json={"days": 30, "probe_days": 1}))
        time.sleep(3)
        percent = psutil.Process(service.process.pid).cpu_percent(seconds)
        report.add(f"idle with {galleries} galleries: % of a core", percent, max_value=2)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
