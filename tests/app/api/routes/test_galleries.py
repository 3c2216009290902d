"""Tests the /galleries routes."""

import uuid

import pytest

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    get_match_response,
    list_all_items,
    post_files,
    search_by_file,
    upload_images,
)


def get_gallery_name(client):
    return client.params["gallery"]


def post_merge(service, *sources, into):
    return service.client.post("/galleries/merge", json={"sources": sources, "into": into})


def test_a_gallery_counts_its_images_and_probes(service, api):
    upload_images(api, draw_person_jpeg(0), draw_person_jpeg(1))
    upload_images(api, draw_person_jpeg(2), path="/probes")
    summary = assert_status(service.client.get(f"/galleries/{get_gallery_name(api)}"))
    assert (summary["model"], summary["images"], summary["probes"]) == ("gog", 2, 1)
    all_galleries = list_all_items(service.client, "/galleries", limit=1000)
    assert (all_galleries[0]["name"], all_galleries[-1]) == ("default", summary)
    assert (
        list_all_items(service.client, "/galleries", limit=len(all_galleries) // 3 + 1)
        == all_galleries
    )


def test_gallery_names_are_unique(service, api):
    duplicate_body = {"name": get_gallery_name(api)}
    assert get_gallery_name(api) in assert_problem(
        service.client.post("/galleries", json=duplicate_body), 409
    )
    with service.create_gallery() as other_client:
        assert_problem(
            service.client.patch(
                f"/galleries/{get_gallery_name(other_client)}", json=duplicate_body
            ),
            409,
        )
        assert list_all_items(other_client) == []


def test_gallery_model_must_be_a_registered_name_and_not_a_path(service):
    body = {"name": uuid.uuid4().hex, "model": __file__}
    assert "no model named" in assert_problem(service.client.post("/galleries", json=body), 404)
    assert (
        assert_status(service.client.post("/galleries", json=body | {"model": "gog"}), 201)[
            "images"
        ]
        == 0
    )


def test_unknown_gallery_returns_404_on_every_route(service):
    with service.connect("nowhere") as api:
        paths = "/gallery", "/probes", "/gallery/1", "/gallery/1/image", "/cameras", "/models"
        for response in (
            *map(api.get, paths),
            *(
                post_files(api, path, draw_person_jpeg())
                for path in ("/gallery", "/probes", "/match", "/embed")
            ),
            api.get("/match", params={"probe": 1}),
            api.delete("/cameras/gate"),
            service.client.get("/galleries/nowhere"),
            service.client.delete("/galleries/nowhere"),
            service.client.patch("/galleries/nowhere", json={"name": "somewhere"}),
        ):
            assert "no gallery named 'nowhere'" in assert_problem(response, 404)


def test_the_default_gallery_always_exists(service):
    assert_problem(service.client.delete("/galleries/default"), 409)
    assert_problem(service.client.patch("/galleries/default", json={"name": "other"}), 409)


def test_renaming_keeps_the_images(service, api):
    image_ids, new_name = upload_images(api, draw_person_jpeg()), uuid.uuid4().hex
    assert (
        assert_status(
            service.client.patch(f"/galleries/{get_gallery_name(api)}", json={"name": new_name})
        )["name"]
        == new_name
    )
    assert_problem(api.get("/gallery"), 404)
    with service.connect(new_name) as renamed_client:
        assert get_ids(search_by_file(renamed_client)) == image_ids


def test_gallery_recreated_after_erasure_is_empty(service, api):
    [image_id], [probe_id] = (
        upload_images(api, draw_person_jpeg()),
        upload_images(api, draw_person_jpeg(), path="/probes"),
    )
    assert get_ids(search_by_file(api)) == [image_id]
    assert_status(service.client.delete(f"/galleries/{get_gallery_name(api)}"), 204)
    assert_problem(api.get("/gallery"), 404)
    assert_status(service.client.post("/galleries", json={"name": get_gallery_name(api)}), 201)
    assert search_by_file(api) == list_all_items(api) == []
    assert_problem(api.get("/match", params={"probe": probe_id}), 404)


def test_merge_keeps_every_id_including_duplicates(service, api):
    image_ids = upload_images(api, draw_person_jpeg(0))
    assert get_ids(search_by_file(api)) == image_ids
    with (
        service.create_gallery() as first_source_client,
        service.create_gallery() as second_source_client,
    ):
        image_ids += upload_images(
            first_source_client, draw_person_jpeg(0), draw_person_jpeg(1)
        ) + upload_images(second_source_client, draw_person_jpeg(1))
        [probe_id] = upload_images(second_source_client, draw_person_jpeg(), path="/probes")
        summary = assert_status(
            post_merge(
                service,
                get_gallery_name(first_source_client),
                get_gallery_name(second_source_client),
                into=get_gallery_name(api),
            )
        )
        assert_problem(first_source_client.get("/gallery"), 404)
        assert_problem(second_source_client.get("/gallery"), 404)
    assert (summary["images"], summary["probes"]) == (4, 1)
    assert (
        get_ids(list_all_items(api))
        == sorted(get_ids(get_match_response(api, probe=probe_id)["matches"]))
        == image_ids
    )
    assert upload_images(api, draw_person_jpeg(0)) == image_ids[:1]


@pytest.mark.parametrize(("second_source_name", "status"), [("nowhere", 404), (None, 422)])
def test_rejected_merge_moves_nothing(service, api, second_source_name, status):
    image_ids = upload_images(api, draw_person_jpeg())
    with service.create_gallery() as target_client:
        sources = get_gallery_name(api), second_source_name or get_gallery_name(target_client)
        assert_problem(post_merge(service, *sources, into=get_gallery_name(target_client)), status)
    assert get_ids(list_all_items(api)) == image_ids


def test_merge_and_erasure_span_several_batches(service, api):
    with service.create_gallery() as source_client:
        image_ids = upload_images(
            source_client,
            *[draw_person_jpeg()] * 520,
            external_id=[str(index) for index in range(520)],
        )
        assert (
            assert_status(
                post_merge(service, get_gallery_name(source_client), into=get_gallery_name(api))
            )["images"]
            == 520
        )
    assert get_match_response(api, image=image_ids[0])["searched"] == 519
    assert_status(service.client.delete(f"/galleries/{get_gallery_name(api)}"), 204)
    assert_problem(service.client.get("/match", params={"image": image_ids[-1]}), 404)
