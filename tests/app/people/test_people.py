"""The /tracks and /people routes, visits, and the corrections that linking must keep."""

import csv
import io
import itertools
import random

import pytest

from app.database.people import assign_tracks, merge_people, read_separations
from app.errors import ConflictError
from tests.support.api_calls import assert_problem, assert_status, get_ids, list_all_items
from tests.support.vector_gallery import VectorGallery, format_time


def list_track_ids(gallery, **query):
    return get_ids(gallery.get_json("/tracks", **query)["items"])


def read_visits(gallery, **query):
    text = gallery.client.get("/export/visits", params=query).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def post_merge(gallery, target_id, *sources, **fields):
    return gallery.client.post(
        "/people/merge", json={"into": target_id, "sources": sources, **fields}
    )


def post_split(gallery, person_id, *track_ids):
    return gallery.client.post("/people/split", json={"person": person_id, "tracks": track_ids})


def set_identity(gallery, person_id, identity):
    return gallery.client.patch(f"/people/{person_id}", json={"identity": identity})


def test_tracks_are_listed_and_filtered(gallery):
    image_ids = gallery.add_frames("a", "1", 0, 5) + gallery.add_frames("a", "1", 9, identity="ann")
    first_track_id, second_track_id = (
        gallery.get_track_id(image_ids[0]),
        gallery.add_track("b", "1", 20, 30),
    )
    untimed_track_id = gallery.add_track(None, None, None)
    probe_track_id = gallery.add_track("c", "1", 0, role="probe")
    person_id = gallery.link_tracks(first_track_id)
    assert gallery.get_json(f"/tracks/{first_track_id}") == {
        **{
            "id": first_track_id,
            "camera": "a",
            "track": "1",
            "image_count": 3,
            "cover": image_ids[0],
        },
        **{"first_seen": format_time(0), "last_seen": format_time(9)},
        **{"identity": "ann", "person_id": person_id, "pinned": False},
    }
    assert (
        get_ids(list_all_items(gallery.client, f"/tracks/{first_track_id}/images", limit=2))
        == image_ids
    )
    track_items = list_all_items(gallery.client, "/tracks", limit=1, order="newest")
    assert get_ids(track_items) == [untimed_track_id, second_track_id, first_track_id]
    assert list_track_ids(gallery, since=format_time(7), until=format_time(8)) == [first_track_id]
    assert (
        list_track_ids(gallery, person=person_id)
        == list_track_ids(gallery, identity="ann")
        == [first_track_id]
    )
    assert list_track_ids(gallery, linked=False) == [second_track_id, untimed_track_id]
    assert list_track_ids(gallery, exclude_camera="a", track="1") == [second_track_id]
    assert_problem(gallery.client.get(f"/tracks/{probe_track_id}"), 404)


def test_other_gallery_has_no_access(gallery, application):
    track_id = gallery.add_track("a", "1", 0)
    person_id = gallery.link_tracks(track_id)
    other_gallery = VectorGallery(*application)
    other_person_id = other_gallery.link_tracks(other_gallery.add_track("a", "1", 50))
    for path in (f"/tracks/{track_id}", f"/tracks/{track_id}/images", f"/people/{person_id}"):
        assert_problem(other_gallery.client.get(path), 404)
    assert_problem(post_merge(other_gallery, other_person_id, person_id), 404)
    assert_problem(post_merge(other_gallery, other_person_id, tracks=[track_id]), 404)
    assert_problem(set_identity(other_gallery, person_id, "ann"), 404)
    assert_problem(other_gallery.client.delete(f"/people/{person_id}"), 404)
    assert gallery.read_track(track_id).person_id == person_id


def test_dwell_and_visits_count_overlapping_cameras_once(gallery):
    spans = [("=b", 10, 40), ("a", 0, 30), ("c", 15, 20), ("a", 100, 110), ("a", 5000, 5002)]
    track_ids = [gallery.add_track(camera, str(start), start, end) for camera, start, end in spans]
    person_id = gallery.link_tracks(
        *track_ids, gallery.add_track(None, None, None, identity="@ann")
    )
    other_id = gallery.link_tracks(gallery.add_track("d", "1", 7))
    person = gallery.get_json(f"/people/{person_id}")
    assert person == {
        **{"id": person_id, "identity": "@ann", "cameras": ["a", "=b", "c"], "dwell_seconds": 52},
        **{"first_seen": format_time(0), "last_seen": format_time(5002)},
        **{
            "track_count": 6,
            "image_count": 11,
            "cover": gallery.get_json("/gallery")["items"][0]["id"],
        },
    }
    assert get_ids(list_all_items(gallery.client, "/people", limit=1)) == [person_id, other_id]
    assert gallery.get_json("/people", identity="@ann", camera="c")["items"] == [person]
    assert (
        gallery.get_json("/people", since=format_time(200), until=format_time(300))["items"] == []
    )
    columns = "person_id", "identity", "dwell_seconds", "cameras", "track_count"
    assert [tuple(row[name] for name in columns) for row in read_visits(gallery)] == [
        (str(person_id), "'@ann", "50.0", "a,=b,c", "4"),
        (str(person_id), "'@ann", "2.0", "a", "1"),
        (str(person_id), "'@ann", "0.0", "", "1"),
        (str(other_id), "", "0.0", "d", "1"),
    ]
    assert len(read_visits(gallery, gap=59, identity="@ann")) == 4
    [visit] = read_visits(gallery, camera="=b")
    assert (visit["cameras"], visit["end"]) == ("'=b", format_time(40).replace("Z", "+00:00"))


def test_merge_rejects_two_identities_and_shared_frames(gallery):
    ann_person_id = gallery.link_tracks(gallery.add_track("a", "1", 0, 10, identity="ann"))
    bob_person_id = gallery.link_tracks(gallery.add_track("b", "1", 0, identity="bob"))
    concurrent_track_id = gallery.add_track("a", "2", 10, 20)
    assert "same moment" in assert_problem(
        post_merge(gallery, ann_person_id, tracks=[concurrent_track_id]), 409
    )
    unlabelled_person_id = gallery.link_tracks(concurrent_track_id)
    initial_tracks = gallery.get_json("/tracks")
    assert "identities" in assert_problem(post_merge(gallery, ann_person_id, bob_person_id), 409)
    assert "same moment" in assert_problem(
        post_merge(gallery, ann_person_id, unlabelled_person_id), 409
    )
    assert "same moment" in assert_problem(set_identity(gallery, unlabelled_person_id, "ann"), 409)
    assert "belongs to person" in assert_problem(
        post_merge(gallery, bob_person_id, tracks=[concurrent_track_id]), 409
    )
    assert_problem(post_merge(gallery, ann_person_id, ann_person_id), 422)
    assert_problem(post_merge(gallery, ann_person_id), 422)
    assert gallery.get_json("/tracks") == initial_tracks
    merged_person = assert_status(
        post_merge(
            gallery, unlabelled_person_id, bob_person_id, tracks=[gallery.add_track("c", "1", 0)]
        )
    )
    assert (merged_person["id"], merged_person["identity"], merged_person["track_count"]) == (
        unlabelled_person_id,
        "bob",
        3,
    )
    assert_problem(gallery.client.get(f"/people/{bob_person_id}"), 404)


def test_linking_cannot_undo_a_correction(gallery):
    track_ids = [gallery.add_track(camera, "1", 0, identity="ann") for camera in "abc"]
    person_id = gallery.link_tracks(*track_ids)
    assert_problem(post_split(gallery, person_id, *track_ids), 422)
    assert_problem(post_split(gallery, person_id, gallery.add_track("d", "1", 0)), 409)
    new_person = assert_status(post_split(gallery, person_id, track_ids[2]), 200)
    assert (new_person["identity"], gallery.get_json("/identities/ann")["images"]) == (None, 2)
    third_person_id = gallery.link_tracks(gallery.add_track("e", "1", 0))
    with gallery.acquire_lock() as (connection, gallery_row):
        assignments = {track_ids[0]: None, track_ids[2]: person_id}
        expected = {track_ids[0]: person_id, track_ids[2]: new_person["id"]}
        assert assign_tracks(connection, gallery_row, assignments) == expected
        merge_people(connection, gallery_row, third_person_id, [new_person["id"]])
        assert read_separations(connection, gallery_row) == [(person_id, third_person_id)]
        with pytest.raises(ConflictError, match="has split"):
            merge_people(connection, gallery_row, person_id, [third_person_id])
    assert assert_status(post_merge(gallery, person_id, third_person_id))["track_count"] == 4


def test_setting_an_identity_labels_every_image_and_merges_equal_identities(gallery):
    enrolled_person_id = gallery.link_tracks(gallery.add_track(None, None, None, identity="ann"))
    person_id = gallery.link_tracks(gallery.add_track("a", "1", 0, 1, identity="bob"))
    gallery.link_tracks(gallery.add_track("b", "1", 0), person_id=person_id)
    person = assert_status(set_identity(gallery, person_id, "ann"))
    assert (person["id"], person["identity"], person["track_count"]) == (person_id, "ann", 3)
    assert {item["identity"] for item in gallery.get_json("/gallery")["items"]} == {"ann"}
    assert_problem(gallery.client.get(f"/people/{enrolled_person_id}"), 404)
    assert_problem(gallery.client.patch(f"/people/{person_id}", json={}), 422)
    assert assert_status(set_identity(gallery, person_id, None))["track_count"] == 3
    assert gallery.get_json("/identities")["items"] == []


def test_invariants_hold_after_random_operations(gallery):
    rng = random.Random(0)
    random_choice = rng.choice
    for _ in range(60):
        identity, camera = random_choice(["ann", "bob", *[None] * 6]), random_choice("abc")
        [image_id] = gallery.add_frames(
            camera, random_choice("1234"), 200 * rng.randrange(12), identity=identity
        )
        rows = gallery.get_json("/tracks")["items"]
        first_track, second_track = random_choice(rows), random_choice(rows)
        person_id, other_id = first_track["person_id"], second_track["person_id"] or 0
        labels = random_choice(
            [{"identity": "bob"}, {"camera": "a"}, {"captured_at": format_time(400)}]
        )
        gallery.link_tracks(gallery.get_track_id(image_id), second_track["id"], person_id=person_id)
        match rng.randrange(7):
            case 0:
                response = post_merge(gallery, person_id or 0, other_id)
            case 1:
                response = post_split(gallery, person_id or 0, first_track["id"])
            case 2:
                response = set_identity(gallery, other_id, identity)
            case 3:
                response = gallery.client.delete(f"/gallery/{first_track['cover']}")
            case 4 if camera == "b":
                response = gallery.client.post(
                    "/cameras/merge", json={"sources": ["b"], "into": "c"}
                )
            case _:
                response = gallery.client.patch(f"/gallery/{first_track['cover']}", json=labels)
        assert response.status_code < 500
        for track, other_track in itertools.combinations(
            gallery.get_json("/tracks", linked=True)["items"], 2
        ):
            if track["person_id"] != other_track["person_id"]:
                continue
            if track["identity"] and other_track["identity"]:
                assert track["identity"] == other_track["identity"]
            elif track["camera"] == other_track["camera"]:
                assert (
                    track["last_seen"] < other_track["first_seen"]
                    or other_track["last_seen"] < track["first_seen"]
                )


def test_matches_include_track_id_and_person_id(gallery):
    [probe_id], track_id = gallery.add_frames("b", None, 0), gallery.add_track("a", "1", 0)
    person_id = gallery.link_tracks(track_id)
    [match] = gallery.get_json("/match", image=probe_id)["matches"]
    assert (match["track_id"], match["person_id"]) == (track_id, person_id)
