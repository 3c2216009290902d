"""Tests the audit entries for changes to identities and galleries."""

from tests.app.audit.test_recording import get_entry
from tests.support.api_calls import assert_status, draw_person_jpeg, sqlite_only, upload_images


def test_identity_changes_log_their_images_and_names(client):
    image_ids = upload_images(
        client,
        draw_person_jpeg(1),
        draw_person_jpeg(2),
        draw_person_jpeg(3),
        identity=["ada", "ada", "ben"],
    )
    assert_status(client.get("/identities"))
    assert_status(client.post("/identities/merge", json={"sources": ["ada"], "into": "ben"}))
    assert_status(client.patch("/identities/ben", json={"name": "cy"}))
    assert_status(
        client.post("/identities/split", json={"identity": "cy", "images": [1], "into": "di"})
    )
    for route, identities, expected_images in [
        ("GET /identities", ["ada", "ben"], image_ids[::2]),
        ("POST /identities/merge", ["ada", "ben"], image_ids[:2]),
        ("PATCH /identities/{name}", ["ben", "cy"], image_ids),
        ("POST /identities/split", ["cy", "di"], image_ids[:1]),
    ]:
        for identity in identities:
            assert sorted(get_entry(client, route, identity=identity)["images"]) == expected_images


@sqlite_only
def test_a_new_gallery_is_logged_under_its_own_name_only(client):
    assert_status(client.post("/galleries", json={"name": "new"}), 201)
    assert get_entry(client, "POST /galleries")["gallery"] == "new"
