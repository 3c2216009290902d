"""Tests the audit entries for retention changes and holds."""

from tests.app.audit.test_recording import get_entry, list_entries
from tests.support.api_calls import assert_status, draw_person_jpeg, upload_images


def test_a_retention_change_logs_its_old_and_new_values(client):
    assert_status(client.put("/retention", json={"days": 30}))
    assert_status(client.put("/retention", json={"days": None, "probe_days": 0.5}))
    second_details, first_details = (
        entry["details"] for entry in list_entries(client, "PUT /retention")
    )
    assert first_details.items() >= {"old_days": None, "new_days": 30}.items()
    expected = {"old_days": 30, "new_days": None, "old_probe_days": None, "new_probe_days": 0.5}
    assert second_details.items() >= expected.items()


def test_holds_log_their_images_and_identities(client):
    image_ids = upload_images(client, draw_person_jpeg(), identity="ada")
    assert_status(client.post("/holds", json={"image": image_ids[0]}), 201)
    assert_status(client.get("/holds"))
    for route in ("POST /holds", "GET /holds"):
        assert get_entry(client, route, identity="ada")["images"] == image_ids
