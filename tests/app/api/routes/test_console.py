"""Tests serving the console's static files. tests/app/console tests it in a browser."""

import io
import os

import pytest
from PIL import ExifTags, Image

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_image,
    draw_person_jpeg,
    encode_test_image,
    list_all_items,
    post_files,
    sqlite_only,
    upload_images,
)


@sqlite_only
def test_content_security_policy_forbids_external_sources_and_markup_injection(service):
    page = service.client.get("/")
    policy = page.headers["content-security-policy"]
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    for rule in ("default-src 'none'", "trusted-types 'none'", "frame-ancestors 'none'"):
        assert rule in policy
    assert not any(unsafe_source in policy for unsafe_source in ("unsafe", "*", "http"))


@sqlite_only
@pytest.mark.parametrize(
    "path", ["none.js", "components", "%2e%2e/settings.py", "%00", "index.html"]
)
def test_only_the_consoles_own_files_are_served(service, path):
    assert "no such file" in assert_problem(service.client.get(f"/console/{path}"), 404)


@sqlite_only
def test_large_frame_preview_is_downscaled_and_reports_the_original_size(api):
    frame = encode_test_image(Image.frombytes("L", (3840, 400), os.urandom(3840 * 400)), "BMP")
    response = post_files(api, "/console/preview", frame)
    assert response.headers["x-upright-size"] == "3840,400"
    assert Image.open(io.BytesIO(response.content)).size == (1920, 200)


def upload_files(api, *files, query=None, **fields):
    parts = [("files", (f"{index}.jpg", data)) for index, data in enumerate(files)]
    return api.post("/console/files", files=parts, data=fields, params=query)


def test_a_file_is_stored_once_regardless_of_its_labels(api):
    first_file, second_file, third_file = map(draw_person_jpeg, range(3))
    [first_id] = upload_images(api, first_file, camera="door")
    fields = {"camera": "hall", "captured_at": "2030-01-01T00:00:00Z", "identity": [*"abcde"]}
    response = assert_status(
        upload_files(api, first_file, second_file, second_file, b"x", b"x", **fields), 207
    )
    assert [(item["created"], item["identity"]) for item in response["items"]] == [
        (False, None),
        (True, "b"),
        (False, "b"),
    ]
    assert [error["detail"][:9] for error in response["errors"]] == ["3.jpg: it", "4.jpg: it"]
    second_id = response["items"][1]["id"]
    items = assert_status(upload_files(api, first_file, second_file, third_file), 201)["items"]
    assert [item["id"] for item in items[:2]] == [first_id, second_id]
    assert len(list_all_items(api)) == 3

    [probe] = assert_status(upload_files(api, second_file, query={"role": "probe"}), 201)["items"]
    assert [item["id"] for item in list_all_items(api, "/probes")] == [probe["id"]]
    assert_status(api.delete(f"/gallery/{second_id}"), 204)
    assert assert_status(upload_files(api, second_file), 201)["items"][0]["created"]


@sqlite_only
@pytest.mark.parametrize(
    ("file_format", "time", "offset", "expected"),
    [
        ("JPEG", "2030:07:01 12:00:00", None, "2030-07-01T10:00:00Z"),
        ("WEBP", "2030:01:01 12:00:00", "   :  ", "2030-01-01T11:00:00Z"),
        ("PNG", "2030:01:01 12:00:00", "-05:00", "2030-01-01T17:00:00Z"),
        ("HEIF", "2030:01:01 12:00:00", "+00:00", "2030-01-01T12:00:00Z"),
        ("JPEG", "0000:00:00 00:00:00", None, "2001-01-01T00:00:00Z"),
    ],
)
def test_exif_time_replaces_the_given_time(api, file_format, time, offset, expected):
    exif = Image.Exif()
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    tags[ExifTags.Base.DateTimeOriginal] = time
    if offset:
        tags[ExifTags.Base.OffsetTimeOriginal] = offset
    data = encode_test_image(draw_person_image(), file_format, exif=exif.tobytes())
    query = {"exif_time_zone": "Europe/Berlin"}
    response = upload_files(api, data, query=query, captured_at="2001-01-01T00:00:00Z")
    assert assert_status(response, 201)["items"][0]["captured_at"] == expected


@sqlite_only
def test_invalid_model_name_is_explained_without_a_regular_expression(api):
    detail = assert_problem(api.post("/train", json={"name": "my model"}), 422)
    assert detail == "name: a model's name is up to 100 letters, digits, dots, _ and -"
