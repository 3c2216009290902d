"""Tests track-wide labels, and erasure, retention and backup of tracks, people and events."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from app.database.tables import images, people, person_events, person_separations
from app.services.erasure.batch_deletion import remove_expired_images
from tests.support.api_calls import assert_problem, assert_status, get_ids
from tests.support.application import open_application
from tests.support.service import run_reid_checked
from tests.support.stores import create_store
from tests.support.vector_gallery import VectorGallery, format_time


def add_partly_labelled_track(gallery):
    """Store a track whose first frame is labelled `ann`, and a later track of the same name."""
    image_ids = gallery.add_frames("a", "1", 0, identity="ann") + gallery.add_frames(
        "a", "1", 10, 20
    )
    return image_ids, gallery.add_frames("a", "1", 1000)


def list_image_ids(gallery):
    return get_ids(gallery.get_json("/gallery")["items"])


def backdate_images(gallery, image_ids):
    received_at = datetime.now(UTC) - timedelta(days=2)
    gallery.execute_statement(
        images.update().where(images.c.id.in_(image_ids)).values(received_at=received_at)
    )


def test_label_applies_to_its_track_in_counts_and_timelines(gallery):
    add_partly_labelled_track(gallery)
    extent = {"track_start": format_time(100), "track_end": format_time(400)}
    gallery.add_frames("b", "1", 110, identity="ann", **extent)
    gallery.add_frames("b", "1", 390, **extent)
    for identity in ("ann", "bob", None):  # Conflicting labels do not propagate.
        gallery.add_frames("c", "1", 500, identity=identity)
    assert {item["name"]: item["images"] for item in gallery.get_json("/identities")["items"]} == {
        "ann": 6,
        "bob": 1,
    }
    visits = gallery.get_json("/timeline", identity="ann")["items"]
    assert [(visit["start"], visit["end"], visit["images"]) for visit in visits] == [
        (format_time(0), format_time(20), 3),
        (format_time(100), format_time(400), 2),
        (format_time(500), format_time(500), 1),
    ]


def test_erasing_an_identity_erases_the_unlabelled_frames_of_its_track(gallery, monkeypatch):
    monkeypatch.setattr("app.services.erasure.batch_deletion._BATCH_SIZE", 1)
    image_ids, other_ids = add_partly_labelled_track(gallery)
    gallery.add_frames("a", "1", 30, role="probe")
    track_id = gallery.get_track_id(image_ids[0])
    dry_run_result = assert_status(
        gallery.client.post("/erase", json={"identity": ["ann"], "dry_run": True})
    )
    assert (dry_run_result["images"], dry_run_result["probes"]) == (3, 1)
    assert_status(gallery.client.delete("/identities/ann"), 204)
    assert (list_image_ids(gallery), gallery.read_track(track_id)) == (other_ids, None)


def test_erasing_an_identity_erases_the_tracks_of_its_person(gallery, monkeypatch):
    monkeypatch.setattr("app.services.erasure.batch_deletion._BATCH_SIZE", 1)
    enrolment_track_id = gallery.add_track(None, None, None, identity="ann")
    gallery.link_tracks(
        enrolment_track_id, gallery.add_track("a", "1", 0, 1), gallery.add_track("b", None, 5)
    )
    other_ids = gallery.add_frames("a", "2", 0, 1)
    other_person_id = gallery.link_tracks(gallery.get_track_id(other_ids[0]))
    assert_status(gallery.client.post("/holds", json={"identity": "ann"}), 201)
    erasure_response = gallery.client.post("/erase", json={"identity": ["ann"], "skip_held": True})
    assert assert_status(erasure_response)["count"] == 0
    assert_status(gallery.client.delete("/holds", params={"identity": "ann"}), 204)
    dry_run_response = gallery.client.post("/erase", json={"identity": ["ann"], "dry_run": True})
    assert assert_status(dry_run_response)["count"] == 4
    assert_status(gallery.client.delete("/identities/ann"), 204)
    assert list_image_ids(gallery) == other_ids
    assert {event["person_id"] for event in gallery.read_events()} == {other_person_id}


def test_identity_hold_applies_to_its_track_after_the_label_changes(gallery):
    image_ids, _ = add_partly_labelled_track(gallery)
    for camera in "bc":
        image_ids += gallery.add_frames(camera, "1", 0, identity="ann") + gallery.add_frames(
            camera, "1", 1
        )
    assert_status(gallery.client.post("/holds", json={"identity": "ann"}), 201)
    assert_problem(gallery.client.delete(f"/gallery/{image_ids[1]}"), 409)
    assert_status(gallery.client.patch(f"/gallery/{image_ids[3]}", json={"identity": "bob"}))
    gallery.add_frames("c", "1", 2, identity="bob")
    assert_status(gallery.client.put("/retention", json={"days": 1}))
    backdate_images(gallery, list_image_ids(gallery))
    assert list_image_ids(gallery) == image_ids
    release_response = gallery.client.delete("/holds", params={"identity": "ann", "dry_run": True})
    assert assert_status(release_response)["count"] == 4


def test_erasing_a_person_leaves_no_row(gallery, monkeypatch):
    monkeypatch.setattr("app.services.erasure.batch_deletion._BATCH_SIZE", 1)
    track_ids = [gallery.add_track(camera, "1", 0, 1) for camera in "abc"]
    gallery.add_frames("a", "1", 2, role="probe")
    person_id = gallery.link_tracks(*track_ids)
    body = {"person": person_id, "tracks": track_ids[2:]}
    remaining_person = assert_status(gallery.client.post("/people/split", json=body))
    hold_subject = {"image": list_image_ids(gallery)[0]}
    assert_status(gallery.client.post("/holds", json=hold_subject), 201)
    assert "nothing was erased" in assert_problem(
        gallery.client.delete(f"/people/{person_id}"), 409
    )
    assert_status(gallery.client.delete("/holds", params=hold_subject), 204)
    assert_status(gallery.client.delete(f"/people/{person_id}"), 204)
    assert (gallery.get_json("/people")["items"], gallery.get_json("/probes")["items"]) == (
        [remaining_person],
        [],
    )
    assert len(list_image_ids(gallery)) == 2
    assert not gallery.execute_statement(people.select().filter_by(id=person_id))
    assert not gallery.execute_statement(person_separations.select().filter_by(other_id=person_id))
    assert not gallery.execute_statement(
        sa.select(person_events).where(person_events.c.track_id.in_(track_ids[:2]))
    )


def test_expired_images_are_excluded_before_they_are_deleted(gallery):
    image_ids, other_ids = add_partly_labelled_track(gallery)
    person_id = gallery.link_tracks(gallery.get_track_id(image_ids[0]))
    gallery.link_tracks(gallery.get_track_id(other_ids[0]))
    assert_status(gallery.client.put("/retention", json={"days": 1}))
    backdate_images(gallery, [image_ids[0], *other_ids])

    def read_people_state():
        assert gallery.get_json("/people", identity="ann")["items"] == []
        assert gallery.get_json("/identities")["items"] == []
        return gallery.get_json("/people"), gallery.get_json("/tracks"), gallery.read_events()

    people_page, _, events = state = read_people_state()
    [person] = people_page["items"]
    assert (person["id"], person["identity"], person["dwell_seconds"]) == (person_id, None, 10)
    assert [event["first_seen"] for event in events] == [format_time(10)]
    remove_expired_images(gallery.context, gallery.context.get_gallery(gallery.name))
    assert read_people_state() == state


def test_backup_restores_people_corrections_and_events(database, tmp_path):
    def read_people_state(gallery):
        return gallery.get_json("/people"), gallery.get_json("/tracks"), gallery.read_events()

    with (
        create_store(database, tmp_path / "old") as source_store,
        open_application(source_store) as application,
    ):
        gallery = VectorGallery(*application)
        track_ids = [gallery.add_track(camera, "1", 0, 1.25) for camera in "ab"]
        body = {"person": gallery.link_tracks(*track_ids), "tracks": track_ids[:1]}
        last_id = assert_status(gallery.client.post("/people/split", json=body))["id"]
        expected = read_people_state(gallery)
        run_reid_checked("backup", tmp_path / "backup", **source_store)
    with create_store(database, tmp_path / "new") as target_store:
        run_reid_checked("restore", tmp_path / "backup", **target_store)
        with open_application(target_store) as (gallery.context, gallery.client):
            gallery.client.params = {"gallery": gallery.name}
            assert read_people_state(gallery) == expected
            assert len(gallery.execute_statement(person_separations.select())) == 2
            assert gallery.add_track("a", "1", 2) == track_ids[0]
            assert gallery.link_tracks(gallery.add_track("c", "1", 0)) > last_id
