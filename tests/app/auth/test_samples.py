"""Tests access control on SPA's source gallery and on sample sheets that show its images."""

import io

from PIL import Image

from app.services.jobs.sample_sheets import store_samples
from tests.support.api_calls import assert_problem, assert_status
from tests.support.stores import open_database
from tests.support.synthetic_cameras import populate_gallery


def test_bound_key_cannot_use_another_gallery_as_source_or_read_its_samples(deployment):
    with deployment.service.create_gallery() as api:
        image_id, *_ = populate_gallery(api, range(11), labelled=False)
        gallery = api.params["gallery"]
    body = {"gallery": gallery, "method": "spa", "source": "secret"}
    target_key, both_galleries_key = (
        deployment.create_key("write", gallery),
        deployment.create_key("write", gallery, "secret"),
    )
    assert_problem(deployment.request_with_key(target_key, "POST", "/train", json=body), 403)
    job_id = assert_status(
        deployment.request_with_key(both_galleries_key, "POST", "/train", json=body), 202
    )["id"]
    assert_status(deployment.request_with_key(both_galleries_key, "POST", f"/jobs/{job_id}/cancel"))
    assert_problem(deployment.request_with_key(target_key, "POST", f"/jobs/{job_id}/resume"), 403)
    assert (
        assert_status(deployment.request_with_key(both_galleries_key, "GET", f"/jobs/{job_id}"))[
            "settings"
        ]["source"]
        == "secret"
    )
    assert "secret" not in deployment.request_with_key(target_key, "GET", "/jobs").text

    red_image, blue_image = (Image.new("RGB", (64, 128), colour) for colour in ("red", "blue"))
    with open_database(deployment.service.variables) as database, database.write() as connection:
        store_samples(
            connection,
            job_id,
            7,
            {deployment.secret.image: red_image, 10**9: red_image},
            {image_id: blue_image},
        )

    def read_sheet_properties(key):
        [sheet] = assert_status(deployment.request_with_key(key, "GET", f"/jobs/{job_id}/samples"))[
            "items"
        ]
        sheet_image = Image.open(
            io.BytesIO(deployment.request_with_key(key, "GET", sheet["url"]).content)
        )
        return sheet["images"], sheet_image.height, sheet_image.getpixel((9, 300))

    assert (read_sheet_properties(both_galleries_key), read_sheet_properties(target_key)) == (
        (2, 784, (255, 0, 0)),
        (1, 384, (0, 0, 255)),
    )
    assert_status(deployment.admin.delete(f"/gallery/{image_id}", params={"gallery": gallery}), 204)
    assert_problem(deployment.request_with_key(target_key, "GET", f"/jobs/{job_id}/samples/7"), 404)
    assert_status(deployment.admin.delete(f"/galleries/{gallery}"), 204)
