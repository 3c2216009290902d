"""Each documented limit is enforced and configurable."""

import http.client
import json
from contextlib import closing

import pytest

from tests.app.images.samples import build_png_with_size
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
from tests.support.service import run_service

MEGABYTE = 1024 * 1024


def build_padded_jpeg(size):
    return draw_person_jpeg().ljust(size, b"\0")


def build_metadata(size):
    return '{"a":"' + "x" * (size - 8) + '"}'


class TestDefaults:
    @sqlite_only
    def test_image_byte_limit_is_enforced(self, api):
        body = assert_status(
            post_files(
                api,
                "/gallery",
                build_padded_jpeg(32 * MEGABYTE + 1),
                build_padded_jpeg(32 * MEGABYTE),
            ),
            207,
        )
        assert [(error["index"], error["status"]) for error in body["errors"]] == [(0, 413)]

    @pytest.mark.parametrize("path", ["/gallery", "/probes", "/match", "/embed"])
    def test_pixel_limit_is_enforced(self, api, path):
        response = post_files(api, path, ("huge.png", build_png_with_size(8001, 8000)))
        assert assert_problem(response, 413).startswith("huge.png: 8001 x 8000 is over the limit")

    def test_file_count_limit_is_enforced(self, api):
        assert "1000 files" in assert_problem(
            post_files(api, "/gallery", *[draw_person_jpeg()] * 1001), 413
        )
        assert list_all_items(api) == []
        assert len(upload_images(api, *[draw_person_jpeg()] * 1000, camera=["gate"] * 1000)) == 1000

    @pytest.mark.parametrize(("path", "size_mib"), [("/gallery", 512), ("/galleries", 2)])
    def test_oversized_request_is_rejected_before_its_body_is_sent(self, service, path, size_mib):
        url = service.client.base_url
        with closing(http.client.HTTPConnection(url.host, url.port, timeout=60)) as connection:
            connection.request("POST", path, headers={"content-length": size_mib * MEGABYTE + 1})
            response = connection.getresponse()
            assert response.status == json.load(response)["status"] == 413

    def test_k_limit_is_enforced(self, api):
        assert search_by_file(api, k=1000) == []
        assert "1000" in assert_problem(
            post_files(api, "/match", draw_person_jpeg(), params={"k": 1001}), 422
        )

    def test_metadata_size_limit_is_enforced(self, api):
        max_size_metadata, oversized_metadata = (
            build_metadata(16 * 1024),
            build_metadata(16 * 1024 + 1),
        )
        assert "metadata" in assert_problem(
            post_files(api, "/gallery", draw_person_jpeg(), metadata=oversized_metadata), 413
        )
        [image_id] = upload_images(api, draw_person_jpeg(), metadata=max_size_metadata)
        assert_problem(
            api.patch(f"/gallery/{image_id}", json={"metadata": json.loads(oversized_metadata)}),
            413,
        )
        assert_status(
            api.patch(f"/gallery/{image_id}", json={"metadata": json.loads(max_size_metadata)})
        )


@pytest.fixture(scope="module")
def limited_client(tmp_path_factory):
    with run_service(
        REID_DATA_DIR=tmp_path_factory.mktemp("strict"),
        REID_MODEL="gog",
        REID_MAX_IMAGE_BYTES=30_000,
        REID_MAX_IMAGE_PIXELS=64 * 128,
        REID_MAX_REQUEST_FILES=3,
        REID_MAX_REQUEST_BYTES=70_000,
        REID_MAX_METADATA_BYTES=20,
        REID_MAX_K=5,
    ) as service:
        yield service.client


@pytest.mark.parametrize(
    ("files", "fields", "expected_text"),
    [
        ([build_padded_jpeg(30_001)], {}, "30000 bytes"),
        ([build_png_with_size(64, 129)], {}, "8192 pixels"),
        ([draw_person_jpeg()] * 4, {}, "3 files"),
        ([draw_person_jpeg()], {"camera": list("abcd")}, "3 files"),
        ([build_padded_jpeg(30_000)] * 3, {}, "70000 bytes"),
        ([draw_person_jpeg()], {"metadata": build_metadata(21)}, "20 bytes"),
        ([draw_person_jpeg()], {"identity": "x" * 50_000}, "identity"),
    ],
)
def test_limits_are_configurable(limited_client, files, fields, expected_text):
    assert expected_text in assert_problem(
        post_files(limited_client, "/gallery", *files, **fields), 413
    )
    assert list_all_items(limited_client) == []


def test_k_limit_is_configurable(limited_client):
    assert "limit of 5" in assert_problem(
        post_files(limited_client, "/match", draw_person_jpeg(), params={"k": 6}), 422
    )
    assert search_by_file(limited_client, k=5) == []


@pytest.mark.parametrize("path", ["/gallery", "/galleries"])
def test_chunked_body_counts_towards_the_limit(limited_client, path):
    request = limited_client.build_request(
        "POST", path, files=[("files", build_padded_jpeg(30_000))] * 3
    )
    media_type = request.headers["content-type"] if path == "/gallery" else "application/json"
    response = limited_client.post(
        path, content=iter([request.read()]), headers={"content-type": media_type}
    )
    assert "70000 bytes" in assert_problem(response, 413)
