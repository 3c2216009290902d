"""Operations that would re-embed a vector-only image, or run an external model, are rejected."""

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    embed_files,
    get_ids,
    list_all_items,
    post_files,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import wait_for_success
from tests.support.service import run_reid_checked, run_service
from tests.support.synthetic_cameras import draw_camera_jpeg
from tests.support.vectors import (
    MODEL,
    create_external_gallery,
    generate_vectors,
    post_vectors_json,
)

pytestmark = sqlite_only


@pytest.fixture
def vector_client(service):
    with create_external_gallery(service) as client:
        yield client


def test_external_model_cannot_be_redefined(service, vector_client):
    assert assert_status(vector_client.get(f"/models/{MODEL}"))["extractors"] == [
        {"kind": "outside"}
    ]
    for name in (MODEL, "gog", "whos", "osnet-ain"):
        assert_problem(service.client.post("/models", json={"name": name, "dimension": 9}), 409)


def test_external_model_rejects_images(vector_client, api):
    [image_id] = upload_images(api, draw_person_jpeg())
    responses = [
        post_files(vector_client, path, draw_person_jpeg())
        for path in ("/gallery", "/probes", "/match", "/embed")
    ]
    responses += [
        post_files(vector_client, "/match/batch", draw_person_jpeg()),
        vector_client.get("/match", params={"image": image_id}),
    ]
    for response in [*responses, api.post(f"/models/{MODEL}/activate")]:
        assert "external model" in assert_problem(response, 409)
    assert "external model" in assert_problem(vector_client.post("/train"), 422)
    assert "external model" in assert_problem(api.post("/train", json={"extractors": [MODEL]}), 422)
    assert "external model" in assert_problem(api.post("/evaluate", json={"model": MODEL}), 422)


def test_stored_vectors_can_be_evaluated_but_not_re_embedded(vector_client, api):
    items = [
        {"vector": vector, "identity": str(index), "camera": camera}
        for index, vector in enumerate(generate_vectors(4))
        for camera in ("door", "hall")
    ]
    image_id = assert_status(post_vectors_json(vector_client, *items), 201)["items"][0]["id"]
    assert "no crop" in assert_problem(vector_client.get(f"/gallery/{image_id}/image"), 404)
    assert "no crop" in assert_problem(vector_client.post("/models/gog/activate"), 409)
    assert "no crop" in assert_problem(api.get("/match", params={"image": image_id}), 409)
    assert "no crop" in assert_problem(vector_client.post("/evaluate", json={"model": "gog"}), 422)
    assert "no crop" in assert_problem(
        vector_client.post("/train", json={"extractors": ["gog"]}), 422
    )
    assert (
        wait_for_success(vector_client, vector_client.post("/evaluate"))["result"]["rank1"] == 100
    )


def test_camera_of_a_camera_centred_vector_cannot_change(service, trained_gallery):
    with service.create_gallery(model=trained_gallery.model) as api:
        file = draw_camera_jpeg(0, 0)
        [crop_id] = upload_images(api, draw_camera_jpeg(1, 1), camera="hall")
        item = {"vector": embed_files(api, file, camera="door")[0], "camera": "door"}
        [vector_id] = get_ids(
            assert_status(post_vectors_json(api, item, model=trained_gallery.model), 201)["items"]
        )
        initial_state = list_all_items(api), search_by_file(api, file)
        for response in (
            api.patch(f"/gallery/{vector_id}", json={"camera": "hall"}),
            api.post("/cameras/merge", json={"sources": ["hall", "door"], "into": "yard"}),
        ):
            assert "no crop" in assert_problem(response, 409)
        assert (list_all_items(api), search_by_file(api, file)) == initial_state
        assert_status(api.patch("/cameras/door", json={"name": "gate"}))
        assert_status(api.patch(f"/gallery/{crop_id}", json={"camera": "yard"}))
        assert_status(api.patch(f"/gallery/{vector_id}", json={"identity": "ann"}))
        with service.create_gallery(model=trained_gallery.model) as other_client:
            merge_body = {
                "sources": [api.params["gallery"]],
                "into": other_client.params["gallery"],
            }
            assert "no crop" in assert_problem(
                service.client.post("/galleries/merge", json=merge_body), 409
            )
        assert set(get_ids(search_by_file(api, file))) == {vector_id, crop_id}


def test_service_starts_with_an_external_model(store):
    run_reid_checked("models", "add", MODEL, "--dimension", 8, **store)
    with run_service(**store | {"REID_MODEL": MODEL}) as service:
        assert_status(post_vectors_json(service.client, *generate_vectors(2)), 201)
        assert assert_status(service.client.get("/ready"))["model"] == MODEL
