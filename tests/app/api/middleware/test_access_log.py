"""Tests request ids, access log records and request metrics."""

import re

import pytest
import sqlalchemy as sa

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import wait_until
from tests.support.observability import filter_log_records, scrape_metrics, sum_metric
from tests.support.service import run_service
from tests.support.stores import open_database

STAGES = "turn_wait queue_wait decode embed store index_catch_up search rerank"


def test_valid_request_id_is_preserved_and_logged(service):
    response = service.client.get("/jobs/987654", headers={"X-Request-ID": "trace-1:a"})
    assert response.headers["x-request-id"] == "trace-1:a"
    [log_record] = wait_until(lambda: filter_log_records(service.log, request_id="trace-1:a"))
    assert (log_record["method"], log_record["route"], log_record["status"]) == (
        "GET",
        "/jobs/{id}",
        404,
    )
    assert log_record["ms"] > 0


@pytest.mark.parametrize("request_id", [b"", b"Ada Lovelace", b"a" * 129, b'"}', "é".encode()])
def test_invalid_request_id_is_replaced(service, request_id):
    response = service.client.get("/health", headers={"X-Request-ID": request_id})
    assert re.fullmatch("[0-9a-f]{32}", response.headers["x-request-id"])


@sqlite_only
def test_metrics_and_logs_contain_no_names(store):
    with run_service(**store, REID_LOG_LEVEL="DEBUG", REID_LOCAL_WORKER="false") as service:
        api = service.create_gallery()
        name = api.params["gallery"]
        upload_images(
            api,
            ("Secret.jpg", draw_person_jpeg(0)),
            draw_person_jpeg(0, 1),
            identity="Secret",
            camera=["Secret", "b"],
        )
        search_by_file(api, rerank="manifold", identity="Secret")
        assert_status(api.patch("/cameras/Secret", json={"name": "Secret gate"}))
        api.get("/Secret", headers={"Authorization": "Bearer Secret"})
        api.request("PURGE", "/gallery")
        assert_status(api.post("/evaluate", json={"queue": "gpu"}), 202)

        for stage in STAGES.split():
            assert sum_metric(api, "reid_stage_seconds_sum", stage=stage) > 0, stage
        request_counter = "reid_request_seconds_count"
        assert (
            sum_metric(api, request_counter, route="/cameras/{name}", method="PATCH", status="200")
            == 1
        )
        assert sum_metric(api, request_counter, method="other") == 1
        assert sum_metric(api, "reid_jobs", queue="gpu", status="queued") == 1
        assert sum_metric(api, "reid_jobs") == sum_metric(api, "reid_database_up") == 1
        assert sum_metric(api, "reid_index_vectors") == 2
        assert sum_metric(api, "reid_index_lag_writes") > 0
        search_by_file(api)
        assert sum_metric(api, "reid_index_lag_writes") == 0

        with open_database(store) as database, database.write() as connection:
            connection.execute(sa.text("DROP TABLE jobs"))
            connection.execute(sa.text("UPDATE images SET received_at = 'Secret'"))
        error_response, unavailable_response = api.get("/gallery"), api.get("/jobs")
        assert_problem(error_response, 500)
        assert_problem(unavailable_response, 503)
        assert unavailable_response.headers["retry-after"]
        assert sum_metric(api, "reid_database_up") == 0
        for response, expected_text in (
            (error_response, "ValueError"),
            (unavailable_response, "no such table"),
        ):
            log_filter = {"request_id": response.headers["x-request-id"], "level": "error"}
            [log_record] = wait_until(
                lambda log_filter=log_filter: filter_log_records(service.log, **log_filter)
            )
            assert expected_text in str(log_record)
        for text in (service.log, str(scrape_metrics(api))):
            assert "Secret" not in text
            assert name not in text


def test_a_replica_drops_the_index_of_an_erased_gallery(service, api):
    upload_images(api, draw_person_jpeg())
    with run_service(**service.variables, REID_LOCAL_WORKER="false") as replica:
        initial_vector_count = sum_metric(replica.client, "reid_index_vectors")
        with replica.connect(api.params["gallery"]) as replica_client:
            search_by_file(replica_client)
        assert sum_metric(replica.client, "reid_indexes") == 2
        assert_status(service.client.delete(f"/galleries/{api.params['gallery']}"), 204)
        wait_until(lambda: sum_metric(replica.client, "reid_indexes") == 1)
        assert sum_metric(replica.client, "reid_index_vectors") == initial_vector_count
