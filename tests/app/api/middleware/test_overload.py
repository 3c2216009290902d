"""Overload is rejected with Retry-After, and the service recovers."""

import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    list_all_items,
    post_files,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import wait_until
from tests.support.observability import sum_metric
from tests.support.service import run_service
from tests.support.streaming_upload import StreamingUpload

MAX_REQUEST_BYTES = 100_000


@pytest.fixture(scope="module")
def _limited_client(tmp_path_factory):
    with run_service(
        REID_DATA_DIR=tmp_path_factory.mktemp("small"),
        REID_MODEL="gog",
        REID_LOCAL_WORKER="false",
        REID_MAX_REQUESTS_IN_FLIGHT=3,
        REID_MAX_BYTES_IN_FLIGHT=1,
        REID_MAX_REQUEST_BYTES=MAX_REQUEST_BYTES,
        REID_OVERLOAD_WAIT_SECONDS=0.05,
    ) as service:
        yield service.client


@pytest.fixture
def limited_client(_limited_client):
    yield _limited_client
    wait_for_bytes_in_flight(_limited_client, 0)
    wait_until(lambda: sum_metric(_limited_client, "reid_requests_in_flight", lane="uploads") == 0)


def wait_for_bytes_in_flight(client, size):
    wait_until(lambda: sum_metric(client, "reid_bytes_in_flight") == size)


def assert_overloaded(response):
    assert int(response.headers["retry-after"]) > 0
    assert response.headers["x-request-id"]
    return assert_problem(response, 503)


def test_excess_uploads_are_rejected_unread_while_other_pools_are_served(limited_client):
    with ExitStack() as stack:
        first_upload, *_ = [stack.enter_context(StreamingUpload(limited_client)) for _ in range(3)]
        wait_for_bytes_in_flight(limited_client, 30_000)
        with StreamingUpload(limited_client) as unsent_upload:
            assert "too many requests" in assert_overloaded(unsent_upload.read_response())
        assert_overloaded(post_files(limited_client, "/embed", draw_person_jpeg()))
        assert (
            sum_metric(limited_client, "reid_refusals_total", lane="uploads", reason="requests")
            == 2
        )

        [probe_id] = upload_images(limited_client, draw_person_jpeg(), path="/probes")
        for path in ("/health", "/ready", "/gallery", f"/match?probe={probe_id}"):
            assert_status(limited_client.get(path))
        assert_status(first_upload.complete_request(), 201)
        upload_images(limited_client, draw_person_jpeg(1))
        assert len(search_by_file(limited_client)) == len(list_all_items(limited_client)) >= 2


@pytest.mark.parametrize("chunked", [False, True])
def test_bytes_in_flight_are_bounded_and_the_largest_request_succeeds(limited_client, chunked):
    with StreamingUpload(limited_client, size=MAX_REQUEST_BYTES, chunked=chunked) as largest_upload:
        largest_upload.send_bytes(95_000)
        wait_for_bytes_in_flight(limited_client, 95_000 if chunked else MAX_REQUEST_BYTES)
        with StreamingUpload(limited_client) as unsent_upload:
            assert "too many bytes" in assert_overloaded(unsent_upload.read_response())
        with StreamingUpload(limited_client, chunked=True) as chunked_upload:
            assert "too many bytes" in assert_overloaded(chunked_upload.complete_request())
        search_by_file(limited_client)
        assert_status(largest_upload.complete_request(), 201)
    upload_images(limited_client, draw_person_jpeg())


@pytest.mark.parametrize("chunked", [False, True])
def test_oversized_request_gets_413_instead_of_503(limited_client, chunked):
    with StreamingUpload(limited_client, size=MAX_REQUEST_BYTES + 1, chunked=chunked) as upload:
        assert_problem(upload.complete_request(), 413)


@sqlite_only
def test_stalled_or_slow_body_times_out_and_releases_its_capacity(store):
    limits = {"REID_BODY_PAUSE_SECONDS": 0.5, "REID_BODY_SECONDS": 1}
    with run_service(**store, **limits, REID_LOCAL_WORKER="false") as service:
        api = service.client
        with (
            StreamingUpload(api) as stalled_upload,
            StreamingUpload(api, size=10**6) as slow_upload,
        ):
            stalled_upload.send_bytes(100)
            while not select.select([slow_upload.socket], [], [], 0.15)[0]:
                slow_upload.send_bytes(1)
            for upload in (stalled_upload, slow_upload):
                assert "within 1 s, with no pause of 0.5 s" in assert_problem(
                    upload.read_response(), 408
                )
        wait_for_bytes_in_flight(api, 0)
        assert sum_metric(api, "reid_refusals_total", reason="slow") == 2


@sqlite_only
def test_concurrent_client_is_not_rejected(api):
    def upload_and_search(person):
        upload_images(api, draw_person_jpeg(person))
        return search_by_file(api, draw_person_jpeg(person), k=1)

    with ThreadPoolExecutor(64) as pool:
        assert all(pool.map(upload_and_search, range(64)))


def test_idle_uploads_do_not_block_other_uploads(api):
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(StreamingUpload(api))
        wait_for_bytes_in_flight(api, 400_000)
        upload_images(api, draw_person_jpeg())
