"""Under a model with camera means, a stored vector equals the vector of a new upload."""

import numpy as np
import pytest

from tests.support.api_calls import (
    assert_status,
    embed_files,
    list_all_items,
    post_files,
    search_by_file,
    upload_images,
)
from tests.support.jobs import wait_for_success
from tests.support.synthetic_cameras import draw_camera_jpeg, populate_gallery

PROBES = [draw_camera_jpeg(person, person % 3, 5) for person in range(4)]
PROBE = PROBES[0]


@pytest.fixture
def api(service, trained_gallery):
    with service.create_gallery(model=trained_gallery.model) as client:
        yield client


def get_stored_scores(client):
    return {
        (index, match["id"]): match["score"]
        for index, probe in enumerate(PROBES)
        for match in search_by_file(client, probe, k=1000)
    }


def compute_expected_scores(client):
    probe_vectors, expected_scores = np.array(embed_files(client, *PROBES)), {}
    for image in list_all_items(client):
        camera_field = {"camera": image["camera"]} if image["camera"] else {}
        [vector] = embed_files(
            client, client.get(f"/gallery/{image['id']}/image").content, **camera_field
        )
        expected_scores |= {
            (index, image["id"]): score for index, score in enumerate(probe_vectors @ vector)
        }
    return pytest.approx(expected_scores, abs=1e-3)


def get_known_cameras(client):
    return {
        camera["name"]: camera["known_to_model"] for camera in list_all_items(client, "/cameras")
    }


def rename_camera(client, old_name, new_name):
    assert_status(client.patch(f"/cameras/{old_name}", json={"name": new_name}))


def test_vectors_from_training_equal_vectors_from_upload(service, trained_gallery):
    with service.connect(trained_gallery.gallery) as client:
        assert get_stored_scores(client) == compute_expected_scores(client)


@pytest.mark.parametrize("camera", ["hall", "unseen", None])
def test_changing_an_images_camera_embeds_it_again(api, camera):
    image_id, *_ = populate_gallery(api, [0])
    initial_scores = get_stored_scores(api)
    assert_status(api.patch(f"/gallery/{image_id}", json={"camera": camera}))
    assert get_stored_scores(api) == compute_expected_scores(api) != initial_scores


def test_merging_cameras_embeds_their_images_again(api):
    populate_gallery(api, [0, 1])
    initial_scores = get_stored_scores(api)
    assert_status(api.post("/cameras/merge", json={"sources": ["door", "yard"], "into": "hall"}))
    assert get_stored_scores(api) == compute_expected_scores(api) != initial_scores


def test_renamed_camera_keeps_its_camera_mean(api):
    populate_gallery(api, [0, 1])
    initial_scores = get_stored_scores(api)
    for old_name, new_name in [
        ("door", "spare"),
        ("hall", "door"),
        ("spare", "hall"),
        ("yard", "lawn"),
    ]:
        rename_camera(api, old_name, new_name)
        assert get_stored_scores(api) == initial_scores == compute_expected_scores(api)
    assert get_known_cameras(api) == {"door": True, "hall": True, "lawn": True}
    assert assert_status(post_files(api, "/match", PROBE, camera="lawn"))["warnings"] == []


def test_gallery_merge_uses_the_camera_means_of_the_target(service, trained_gallery, api):
    with service.create_gallery(model=trained_gallery.model) as source_client:
        populate_gallery(source_client, [0, 1])
        rename_camera(source_client, "door", "gate")
    merge_body = {"sources": [source_client.params["gallery"]], "into": api.params["gallery"]}
    assert_status(api.post("/galleries/merge", json=merge_body))
    assert get_stored_scores(api) == compute_expected_scores(api)


@pytest.mark.slow_with(database="sqlite")
def test_rollback_does_not_restore_the_vector_of_a_previous_camera(api):
    image_id, *_ = populate_gallery(api, [0])
    wait_for_success(api, api.post("/models/gog/activate"))
    assert_status(api.patch(f"/gallery/{image_id}", json={"camera": "yard"}))
    wait_for_success(api, api.post("/models/rollback"))
    assert get_stored_scores(api) == compute_expected_scores(api)


def test_unknown_camera_gets_a_warning_and_the_global_mean(api):
    upload_images(api, draw_camera_jpeg(0, 1), draw_camera_jpeg(1, 1), camera=["hall", "roof"])
    assert get_known_cameras(api) == {"hall": True, "roof": False}
    [warning] = assert_status(post_files(api, "/match", PROBE, camera="roof"))["warnings"]
    assert "has not seen its camera 'roof'" in warning
    assert (
        embed_files(api, PROBE, camera="roof")
        == embed_files(api, PROBE)
        != embed_files(api, PROBE, camera="door")
    )
