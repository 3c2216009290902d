"""An `external_id` identifies one image: a duplicate is idempotent, other content is a 409."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageCms

from app.database.tables import crops
from app.images.crop import encode_png, read_crop
from app.images.jpeg import strip_jpeg
from tests.app.images import profiles
from tests.app.images.samples import (
    COLOUR_IMAGE,
    VALID_SAMPLES,
    encode_sample,
    encode_with_orientation,
)
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    embed_files,
    get_ids,
    list_all_items,
    post_files,
    sqlite_only,
    upload_images,
)
from tests.support.service import run_reid

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")


def get_statuses(response):
    """Return, for each item in order, its error status or whether it was created."""
    body = response.json()
    statuses = {item["index"]: item["created"] for item in body.get("items", [])}
    statuses |= {error["index"]: error["status"] for error in body["errors"]}
    return [statuses[index] for index in range(len(statuses))]


def post_vectors(client, *vectors):
    items = [{"vector": vector, "external_id": "a"} for vector in vectors]
    return client.post("/vectors", json={"model": "gog", "items": items})


@pytest.mark.parametrize("path", ["/gallery", "/probes"])
def test_different_image_is_a_conflict(client, path):
    [image_id] = upload_images(client, draw_person_jpeg(), path=path, external_id="a")
    detail = assert_problem(post_files(client, path, draw_person_jpeg(1), external_id="a"), 409)
    assert f"external_id 'a' belongs to image {image_id}" in detail
    assert_problem(
        post_files(client, path, draw_person_jpeg(), external_id="a", box="0,0,40,90"), 409
    )
    response = post_files(
        client,
        path,
        draw_person_jpeg(1),
        draw_person_jpeg(),
        draw_person_jpeg(2),
        external_id=["a", "a", "b"],
    )
    assert (response.status_code, get_statuses(response)) == (207, [409, False, True])
    assert client.get(f"{path}/{image_id}/image").content == draw_person_jpeg()


@pytest.mark.parametrize("chunk_size", [1, 128])
def test_first_valid_file_of_a_request_is_assigned_the_external_id(client, monkeypatch, chunk_size):
    monkeypatch.setattr("app.services.ingest.image_ingest._MAX_CHUNK_FILES", chunk_size)
    files = (
        b"not an image",
        draw_person_jpeg(),
        draw_person_jpeg(1),
        draw_person_jpeg(),
        draw_person_jpeg() + b"trailer",
        draw_person_jpeg(),
    )
    response = post_files(client, "/gallery", *files, external_id="a", camera=list("xxxxxy"))
    assert get_statuses(response) == [422, True, 409, False, False, 409]
    assert len(list_all_items(client)) == 1


def test_duplicate_is_idempotent_in_every_format_after_relabelling(client):
    files = [sample[0] for sample in VALID_SAMPLES.values()] * 2
    fields = {
        "external_id": [str(index) for index in range(len(files))],
        "box": [""] * len(VALID_SAMPLES) + ["5,10,40,200"] * len(VALID_SAMPLES),
        "camera": "gate",
    }
    image_ids = upload_images(client, *files, **fields)
    assert_status(client.patch(f"/gallery/{image_ids[0]}", json={"camera": "lift"}))
    assert upload_images(client, *files, **fields) == image_ids


@sqlite_only
def test_duplicate_of_a_crop_stored_by_an_earlier_release_is_idempotent(client, context):
    p3_jpeg = encode_sample("JPEG", icc_profile=profiles.build_p3_profile())
    p3_heic = encode_sample("HEIF", color_primaries=12, transfer_characteristics=13)
    monitor_profile = profiles.rename_profile(profiles.SRGB_PROFILE, "Monitor")
    srgb_png = encode_sample("PNG", icc_profile=monitor_profile)
    srgb_profile = ImageCms.createProfile("sRGB")
    legacy_crops = {
        encode_with_orientation("JPEG", 6): encode_png(
            read_crop(encode_with_orientation("JPEG", 6)).pixels
        ),
        p3_jpeg: strip_jpeg(p3_jpeg),
        p3_heic: encode_png(read_crop(p3_heic, apply_profile=False).pixels),
        srgb_png: encode_png(ImageCms.profileToProfile(COLOUR_IMAGE, srgb_profile, srgb_profile)),
    }
    for index, (upload, stored_data) in enumerate(legacy_crops.items()):
        [image_id] = upload_images(client, draw_person_jpeg(), external_id=str(index))
        with context.database.write() as connection:
            connection.execute(
                crops.update().where(crops.c.image_id == image_id).values(data=stored_data)
            )
        assert upload_images(client, upload, external_id=str(index)) == [image_id]
        different_file = encode_sample(
            "PNG",
            COLOUR_IMAGE.transpose(Image.Transpose.FLIP_TOP_BOTTOM),
            icc_profile=monitor_profile,
        )
        assert_problem(post_files(client, "/gallery", different_file, external_id=str(index)), 409)


def test_concurrent_requests_store_one_image_and_report_the_other(client):
    files = [draw_person_jpeg(index % 2) for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(lambda file: post_files(client, "/gallery", file, external_id="a"), files)
        )
    [image_id] = get_ids(list_all_items(client))
    stored_data = client.get(f"/gallery/{image_id}/image").content
    expected = [201 if file == stored_data else 409 for file in files]
    assert [response.status_code for response in responses] == expected
    assert sum(get_statuses(response) == [True] for response in responses) == 1


def test_different_vector_is_a_conflict(client):
    first_vector, second_vector = embed_files(client, draw_person_jpeg(), draw_person_jpeg(1))
    assert get_statuses(post_vectors(client, first_vector, second_vector, first_vector)) == [
        True,
        409,
        False,
    ]
    rescaled_vector = [3 * value for value in first_vector]
    assert get_statuses(post_vectors(client, second_vector, first_vector, rescaled_vector)) == [
        409,
        False,
        False,
    ]
    assert_problem(post_files(client, "/gallery", draw_person_jpeg(), external_id="a"), 409)
    assert len(list_all_items(client)) == 1


@sqlite_only
def test_import_reports_a_conflict_and_fails(service, api, tmp_path):
    upload_images(api, draw_person_jpeg(), draw_person_jpeg(1), external_id=["a", "b"])
    (tmp_path / "same.jpg").write_bytes(draw_person_jpeg())
    (tmp_path / "other.jpg").write_bytes(draw_person_jpeg(2))
    (manifest := tmp_path / "list.csv").write_text("path,external_id\nsame.jpg,a\nother.jpg,b\n")
    options = "--url", api.base_url, "--gallery", api.params["gallery"], "--json"
    process = run_reid("import", manifest, *options)
    summary = json.loads(process.stdout)
    assert (process.returncode, summary["added"], summary["repeated"]) == (1, 0, 1)
    [message] = summary["refused"]
    assert "other.jpg" in message
    assert "external_id 'b' belongs to image" in message
