"""Tests each supported image format through the HTTP API."""

import io

import numpy as np
import pytest
import sqlalchemy as sa
from PIL import ExifTags, Image, ImageOps

from app.database.tables import crops
from tests.app.images.samples import COLOUR_IMAGE, SECRET, VALID_SAMPLES, compute_mean_error
from tests.support.api_calls import (
    assert_status,
    draw_person_image,
    draw_person_jpeg,
    embed_files,
    encode_test_image,
    get_match_response,
    search_by_file,
    upload_images,
)


def test_each_format_matches_the_reference_image(api):
    files = [
        ("files", (f"{name}.txt", sample[0], "text/plain"))
        for name, sample in VALID_SAMPLES.items()
    ]
    items = assert_status(api.post("/gallery", files=files), 201)["items"]
    for item, (name, (_, expected_image, tolerance)) in zip(
        items, VALID_SAMPLES.items(), strict=True
    ):
        response = api.get(f"/gallery/{item['id']}/image")
        stored_image = Image.open(io.BytesIO(response.content))
        assert response.headers["content-type"] == stored_image.get_format_mimetype(), name
        assert compute_mean_error(stored_image, expected_image) <= tolerance, name
        assert not stored_image.getexif(), name
        assert SECRET not in response.content, name
        scores = {
            match["id"]: match["score"]
            for match in search_by_file(api, encode_test_image(stored_image), k=len(items))
        }
        assert scores[item["id"]] == pytest.approx(1, abs=3e-4), name


def test_each_colour_format_matches_the_same_identity(api):
    upload_images(
        api, *(draw_person_jpeg(person, 1) for person in range(8)), identity=list("01234567")
    )
    for name, (data, expected_image, _) in VALID_SAMPLES.items():
        if expected_image is COLOUR_IMAGE:
            assert search_by_file(api, data, k=1)[0]["identity"] == "3", name


def test_only_the_box_of_a_large_frame_is_stored_and_embedded(api):
    frame = Image.new("RGB", (3000, 2000), "grey")
    frame.paste(draw_person_image(), (2936, 1872))
    fields = {"box": "2936,1872,100,200"}
    [probe_id] = upload_images(
        api, encode_test_image(frame, compress_level=1), path="/probes", **fields
    )
    stored_data = api.get(f"/probes/{probe_id}/image").content
    assert compute_mean_error(Image.open(io.BytesIO(stored_data)), draw_person_image()) == 0
    assert assert_status(api.get(f"/probes/{probe_id}"))["box"] == [2936, 1872, 64, 128]
    assert get_match_response(api, probe=probe_id)["warnings"] == []
    assert np.allclose(
        embed_files(api, encode_test_image(frame), **fields),
        embed_files(api, stored_data),
        atol=1e-5,
    )


def test_rotated_jpeg_is_stored_within_its_upload_size_and_rendered_upright(client, context):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: SECRET.decode()})
    data = encode_test_image(draw_person_image().resize((1500, 1000)), "JPEG", exif=exif.tobytes())
    [image_id] = upload_images(client, data)
    with context.database.read() as connection:
        stored_data = connection.scalar(sa.select(crops.c.data))
    assert len(stored_data) <= len(data)
    assert SECRET not in stored_data
    rendered_data = client.get(f"/gallery/{image_id}/image").content
    rendered_image = Image.open(io.BytesIO(rendered_data))
    assert not rendered_image.getexif()
    assert (
        compute_mean_error(rendered_image, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
        == 0
    )
    assert search_by_file(client, rendered_data)[0]["score"] == pytest.approx(1, abs=3e-4)
