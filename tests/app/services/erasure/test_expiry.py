"""Tests expired images that are still stored, in a service that has no expiry sweeper."""

from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from app.api.application import create_app
from app.database.tables import identity_marks
from app.services.context import open_context
from app.services.erasure import derived_data_cleanup
from app.services.erasure.batch_deletion import remove_expired_images
from app.services.erasure.retention_policy import read_expired_ids
from app.services.startup import prepare_service
from tests.app.api.routes.test_retention import backdate_images, create_hold, set_retention
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    post_files,
    search_by_file,
    sqlite_only,
    upload_images,
)
from tests.support.stores import build_settings, fetch_rows


@pytest.fixture
def deployment(store):
    with open_context(build_settings(store, model="gog")) as context:
        prepare_service(context)
        api = TestClient(create_app(context), base_url="http://localhost")
        deployment = SimpleNamespace(api=api, variables=store, context=context)
        set_retention(api, days=30, probe_days=30)
        yield deployment


def add_expired_image(deployment, person, **fields):
    [image_id] = upload_images(deployment.api, draw_person_jpeg(person), **fields)
    backdate_images(deployment, [image_id], 31)
    return image_id


def test_expired_images_are_excluded_from_every_read(deployment):
    api, labels = deployment.api, {"identity": "old", "camera": "gone"}
    [retained_id, expired_id] = upload_images(
        api,
        draw_person_jpeg(1),
        draw_person_jpeg(0),
        identity=["new", "old"],
        camera=["door", "gone"],
    )
    assert get_ids(search_by_file(api)) == [expired_id, retained_id]
    backdate_images(deployment, [expired_id], 31)
    probe_id = add_expired_image(deployment, 2, path="/probes", **labels)
    assert get_ids(search_by_file(api)) == get_ids(list_all_items(api)) == [retained_id]
    assert assert_status(post_files(api, "/match", draw_person_jpeg()))["searched"] == 1
    assert [item["name"] for item in list_all_items(api, "/identities")] == ["new"]
    assert [item["name"] for item in list_all_items(api, "/cameras")] == ["door"]
    gallery_summary = assert_status(api.get("/galleries/default"))
    assert (gallery_summary["images"], gallery_summary["probes"]) == (1, 0)
    assert_status(api.post("/galleries", json={"name": "other"}), 201)
    for path in (
        *(
            f"/gallery/{expired_id}",
            f"/gallery/{expired_id}/image",
            f"/probes/{probe_id}",
            "/identities/old",
        ),
        *(
            f"/match?probe={probe_id}",
            f"/match?image={expired_id}",
            f"/match?image={expired_id}&gallery=other",
        ),
    ):
        assert_problem(api.get(path), 404)
    assert_problem(api.patch(f"/gallery/{expired_id}", json={"identity": "new"}), 404)

    # A search may have read its gallery just before a sweep.
    stale_gallery = deployment.context.get_gallery("default")
    remove_expired_images(deployment.context, stale_gallery)
    assert expired_id in read_expired_ids(deployment.context, stale_gallery)


@sqlite_only
def test_burst_of_deletes_on_a_large_file_leaves_cleanup_pending(deployment, monkeypatch):
    def is_cleanup_pending_after_delete(image_id):
        assert_status(deployment.api.delete(f"/gallery/{image_id}"), 204)
        return assert_status(deployment.api.get("/retention"))["cleanup_pending"]

    image_ids = upload_images(deployment.api, *map(draw_person_jpeg, range(4)))
    monkeypatch.setattr(derived_data_cleanup, "_timing", derived_data_cleanup._CleanupTiming())
    monkeypatch.setattr(derived_data_cleanup, "_BURST_WINDOW_FACTOR", 1e9)
    monkeypatch.setattr(derived_data_cleanup, "_MAX_BURST_INLINE_BYTES", 0)
    assert [is_cleanup_pending_after_delete(image_id) for image_id in image_ids[:2]] == [
        False,
        True,
    ]
    monkeypatch.undo()
    assert not is_cleanup_pending_after_delete(image_ids[2])
    monkeypatch.setattr(derived_data_cleanup, "_INLINE_TIMEOUT_SECONDS", 0)
    with derived_data_cleanup._cleanup_lock:
        assert is_cleanup_pending_after_delete(image_ids[3])


@sqlite_only
def test_gallery_merge_leaves_no_identity_in_the_default_gallery(deployment):
    api, other_gallery_query = deployment.api, {"gallery": "other"}
    upload_images(api, draw_person_jpeg(), identity="alice")
    with deployment.context.database.write() as connection:
        holdout_assignment = {
            "gallery_id": deployment.context.get_gallery("default").id,
            "identity": "alice",
        }
        connection.execute(identity_marks.insert().values(**holdout_assignment, held_out=True))
    assert_status(api.post("/galleries", json={"name": "other"}), 201)
    assert_status(
        api.put("/retention", params=other_gallery_query, json={"days": 30, "probe_days": 30})
    )
    assert_status(api.post("/galleries/merge", json={"sources": ["default"], "into": "other"}))
    assert_status(api.delete("/identities/alice", params=other_gallery_query), 204)
    assert fetch_rows(deployment.variables, sa.select(identity_marks)) == []


def test_no_operation_restores_expired_images(deployment):
    api = deployment.api
    [retained_id] = upload_images(api, draw_person_jpeg(9), identity="a")
    assert_problem(api.post("/holds", json={"image": add_expired_image(deployment, 0)}), 404)
    add_expired_image(deployment, 1, identity="a")
    create_hold(api, identity="a")
    assert get_ids(list_all_items(api)) == [retained_id]
    add_expired_image(deployment, 2, identity="b")
    assert_status(api.patch("/identities/a", json={"name": "b"}))
    assert get_ids(list_all_items(api)) == [retained_id]
    expired_id = add_expired_image(deployment, 3, identity="c")
    [new_id] = upload_images(api, draw_person_jpeg(3), identity="d")
    assert new_id != expired_id
    add_expired_image(deployment, 4)
    set_retention(api, days=None)
    assert (
        get_ids(list_all_items(api))
        == sorted(get_ids(search_by_file(api)))
        == [retained_id, new_id]
    )
