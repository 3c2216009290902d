"""Calls that would expire stored images report a count and require confirmation."""

from types import SimpleNamespace

import pytest

from tests.app.api.routes.test_retention import backdate_images, create_hold, set_retention
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    list_all_items,
    upload_images,
)


@pytest.fixture
def image_ids(client, store):
    """Upload images of ann, ann, bob and bob. Backdate the first three and a probe by 40 days."""
    image_ids = upload_images(
        client, *map(draw_person_jpeg, range(4)), identity=["ann", "ann", "bob", "bob"]
    )
    probe_ids = upload_images(client, draw_person_jpeg(5), path="/probes")
    backdate_images(SimpleNamespace(variables=store), image_ids[:3] + probe_ids, 40)
    return image_ids


def test_a_retention_change_requires_confirmation_to_expire_images(client, image_ids):
    create_hold(client, image=image_ids[0])
    retention_body = {"days": 30, "probe_days": 30}
    dry_run_result = assert_status(
        client.put("/retention", json=retention_body | {"dry_run": True, "confirm": True})
    )
    assert (dry_run_result["days"], dry_run_result["count"], dry_run_result["dry_run"]) == (
        30,
        3,
        True,
    )
    assert "erase 3 of" in assert_problem(client.put("/retention", json=retention_body), 409)
    assert "erase 3 of" in assert_problem(client.put("/retention", json={"days": 1e-9}), 409)
    assert assert_status(client.get("/retention"))["days"] is None
    assert sorted(get_ids(list_all_items(client))) == image_ids

    assert assert_status(client.put("/retention", json={"days": 50}))["count"] == 0
    result = assert_status(client.put("/retention", json=retention_body | {"confirm": True}))
    assert (result["count"], result["dry_run"]) == (3, False)
    assert sorted(get_ids(list_all_items(client))) == [image_ids[0], image_ids[3]]
    assert assert_status(client.put("/retention", json=retention_body))["count"] == 0
    assert_problem(client.put("/retention", json={"confirm": True}), 422)


def test_releasing_a_hold_requires_confirmation_to_expire_images(client, image_ids):
    def release_hold(**query):
        return client.delete("/holds", params=query)

    for subject in ({"identity": "ann"}, {"image": image_ids[0]}, {"image": image_ids[2]}):
        create_hold(client, **subject)
    set_retention(client, days=30)
    assert assert_status(release_hold(identity="ann", dry_run=True)) == {
        "count": 1,
        "dry_run": True,
    }
    assert "erase 1 of" in assert_problem(release_hold(image=image_ids[2]), 409)
    assert_status(release_hold(image=image_ids[0]), 204)  # The identity's hold still covers it.
    assert "erase 2 of" in assert_problem(release_hold(identity="ann"), 409)
    assert sorted(get_ids(list_all_items(client))) == image_ids
    assert_status(release_hold(identity="ann", confirm=True), 204)
    assert sorted(get_ids(list_all_items(client))) == image_ids[2:]
    assert_problem(release_hold(identity="ann", dry_run=True), 404)
