"""Tests graceful shutdown."""

import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import sqlalchemy as sa

from app.database.tables import images, jobs
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    post_files,
    sqlite_only,
)
from tests.support.jobs import FAST_TRAINING, fetch_job, wait_until
from tests.support.observability import filter_log_records, sum_metric
from tests.support.service import run_service
from tests.support.stores import fetch_rows
from tests.support.streaming_upload import StreamingUpload
from tests.support.synthetic_cameras import populate_gallery

pytestmark = sqlite_only


def is_listening(url):
    with socket.socket() as connection:
        return connection.connect_ex((url.host, url.port)) == 0


def test_shutdown_drains_requests_closes_the_port_and_requeues_the_job(store):
    with run_service(**store) as service:
        api = service.client
        populate_gallery(api, range(20))
        job = assert_status(api.post("/train", json=FAST_TRAINING), 202)
        with StreamingUpload(api, person=99) as upload:
            upload.send_bytes(5000)
            wait_until(lambda: sum_metric(api, "reid_bytes_in_flight"))
            wait_until(lambda: fetch_job(api, job)["status"] == "running")
            service.process.terminate()
            wait_until(lambda: not is_listening(api.base_url))
            [stored_item] = assert_status(upload.complete_request(), 201)["items"]
        assert service.process.wait(60) == 0
        assert filter_log_records(service.log, job_id=job["id"])
        assert {line["level"] for line in filter_log_records(service.log)} == {"info"}
    assert fetch_rows(store, sa.select(images.c.id).where(images.c.id == stored_item["id"]))
    assert fetch_rows(store, sa.select(jobs.c.status, jobs.c.losses)) == [("queued", 0)]


def test_requests_that_exceed_the_shutdown_timeout_get_503(store):
    with (
        run_service(**store, REID_SHUTDOWN_SECONDS=1, REID_LOCAL_WORKER="false") as service,
        closing(sqlite3.connect(service.data_directory / "reid.db")) as other_writer,
        StreamingUpload(service.client) as stalled_upload,
        ThreadPoolExecutor() as pool,
    ):
        other_writer.execute("BEGIN IMMEDIATE")
        cameras = list(map(str, range(1000)))
        bulk_upload_future = pool.submit(
            post_files, service.client, "/gallery", *[draw_person_jpeg()] * 1000, camera=cameras
        )
        wait_until(lambda: sum_metric(service.client, "reid_stage_seconds_count", stage="embed"))
        service.process.terminate()
        stalled_response = stalled_upload.read_response()
        other_writer.rollback()
        for response in (stalled_response, bulk_upload_future.result()):
            assert "stopping" in assert_problem(response, 503)
            assert response.headers["retry-after"]
        assert service.process.wait(60) == 0
        assert "Traceback" not in service.log
    assert len(fetch_rows(store, sa.select(images.c.id))) < 1000
