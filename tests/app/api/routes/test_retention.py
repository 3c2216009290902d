"""Tests /retention and /holds. Images are backdated in the database, so that no test waits."""

from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from app.database.tables import crops, images
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.jobs import wait_until
from tests.support.stores import fetch_rows, open_database


def backdate_images(service, image_ids, days):
    received_at = datetime.now(UTC) - timedelta(days)
    with open_database(service.variables) as database, database.write() as connection:
        connection.execute(
            images.update().where(images.c.id.in_(image_ids)).values(received_at=received_at)
        )


def set_retention(client, **days):
    return assert_status(client.put("/retention", json=days | {"confirm": True}))


def create_hold(client, **subject):
    return assert_status(client.post("/holds", json=subject), 201)


def list_hold_subjects(client):
    return {item["identity"] or item["image"] for item in list_all_items(client, "/holds")}


def release_hold(client, **subject):
    assert_status(client.delete("/holds", params=subject | {"confirm": True}), 204)


def test_images_and_probes_expire_by_separate_settings_and_are_deleted(service, api):
    expired_id, recent_id = upload_images(api, draw_person_jpeg(0), draw_person_jpeg(1))
    [probe_id] = upload_images(api, draw_person_jpeg(2), path="/probes")
    backdate_images(service, [expired_id, probe_id], 40)
    assert assert_status(api.get("/retention")) == {
        "days": None,
        "probe_days": None,
        "cleanup_pending": False,
    }
    assert set_retention(api, days=30)["probe_days"] is None
    assert (get_ids(list_all_items(api)), get_ids(list_all_items(api, "/probes"))) == (
        [recent_id],
        [probe_id],
    )
    assert set_retention(api, probe_days=0.5)["days"] == 30
    assert_problem(api.get(f"/probes/{probe_id}"), 404)
    crop_query = sa.select(crops.c.image_id).where(
        crops.c.image_id.in_([expired_id, recent_id, probe_id])
    )
    wait_until(lambda: fetch_rows(service.variables, crop_query) == [(recent_id,)])
    wait_until(lambda: not assert_status(api.get("/retention"))["cleanup_pending"])
    assert get_ids(search_by_file(api)) == [recent_id]


@sqlite_only
@pytest.mark.parametrize("body", [{}, {"days": 0}, {"days": True}, {"days": 1e9}, {"hours": 1}])
def test_invalid_retention_is_rejected(api, body):
    assert_problem(api.put("/retention", json=body), 422)


def test_hold_prevents_expiry_and_erasure(service, api):
    image_hold_image_id, identity_hold_image_id, no_hold_image_id = upload_images(
        api, *map(draw_person_jpeg, range(3)), identity=["a", "b", "c"], camera="door"
    )
    created_hold = create_hold(api, image=image_hold_image_id, reason="case 7")
    assert assert_status(api.post("/holds", json={"image": image_hold_image_id})) == created_hold
    create_hold(api, identity="b")
    [probe_id] = upload_images(api, draw_person_jpeg(4), identity="b", path="/probes")
    gallery_path = f"/galleries/{api.params['gallery']}"
    for path in (
        f"/gallery/{image_hold_image_id}",
        f"/probes/{probe_id}",
        "/identities/b",
        "/cameras/door",
    ):
        assert "nothing was erased" in assert_problem(api.delete(path), 409)
    assert_problem(service.client.delete(gallery_path), 409)
    assert_problem(api.post("/erase", json={"camera": ["door"]}), 409)
    assert get_ids(list_all_items(api)) == [
        image_hold_image_id,
        identity_hold_image_id,
        no_hold_image_id,
    ]
    result = assert_status(api.post("/erase", json={"camera": ["door"], "skip_held": True}))
    assert (result["count"], result["held"]) == (1, 2)

    backdate_images(service, [image_hold_image_id, identity_hold_image_id], 40)
    set_retention(api, days=30)
    assert sorted(get_ids(search_by_file(api))) == [image_hold_image_id, identity_hold_image_id]
    release_hold(api, identity="b")
    assert get_ids(search_by_file(api)) == get_ids(list_all_items(api)) == [image_hold_image_id]
    assert_problem(api.delete("/holds", params={"identity": "b"}), 404)


@sqlite_only
def test_a_hold_needs_one_subject_of_its_own_gallery(service, api):
    with service.create_gallery() as other_client:
        [other_id] = upload_images(other_client, draw_person_jpeg(), identity="a")
        create_hold(other_client, image=other_id)
        for subject in ({"image": other_id}, {"identity": "a"}):
            assert_problem(api.post("/holds", json=subject), 404)
            assert_problem(api.delete("/holds", params=subject), 404)
        assert_problem(other_client.post("/holds", json={"image": other_id, "identity": "a"}), 422)
        assert_problem(other_client.delete("/holds"), 422)
        assert (list_hold_subjects(api), list_hold_subjects(other_client)) == (set(), {other_id})


def test_holds_persist_through_renames_merges_splits_and_relabelling(api):
    first_image_id, second_image_id, _ = upload_images(
        api, *map(draw_person_jpeg, range(3)), identity=["a", "a", "b"]
    )
    create_hold(api, identity="a", reason="case 7")
    assert_status(api.patch("/identities/a", json={"name": "c"}))
    assert list_hold_subjects(api) == {"c"}
    assert_status(api.post("/identities/merge", json={"sources": ["c"], "into": "b"}))
    assert list_hold_subjects(api) == {"b"}
    assert_status(
        api.post(
            "/identities/split", json={"identity": "b", "images": [first_image_id], "into": "d"}
        )
    )
    assert list_hold_subjects(api) == {"b", "d"}
    assert_status(api.patch(f"/gallery/{second_image_id}", json={"identity": None}))
    assert list_hold_subjects(api) == {"b", "d", second_image_id}
    assert {item["reason"] for item in list_all_items(api, "/holds")} == {"case 7"}


def test_gallery_merge_requires_equal_retention_and_moves_holds(service, api):
    with service.create_gallery() as other_client:
        image_hold_image_id, identity_hold_image_id, no_hold_image_id = upload_images(
            other_client, *map(draw_person_jpeg, range(3)), identity=["a", "b", "c"]
        )
        [target_id] = upload_images(api, draw_person_jpeg(5), identity="b")
        create_hold(other_client, image=image_hold_image_id)
        create_hold(other_client, identity="b")
        backdate_images(
            service, [image_hold_image_id, identity_hold_image_id, no_hold_image_id, target_id], 40
        )
        set_retention(other_client, days=30)
        body = {"sources": [other_client.params["gallery"]], "into": api.params["gallery"]}
        assert "same retention" in assert_problem(
            service.client.post("/galleries/merge", json=body), 409
        )
        set_retention(api, days=30)
        assert_status(service.client.post("/galleries/merge", json=body))
    assert (get_ids(list_all_items(api)), list_hold_subjects(api)) == (
        [image_hold_image_id, identity_hold_image_id],
        {image_hold_image_id, "b"},
    )
