"""POST /identify and the link job, on synthetic tracks of precomputed vectors."""

from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from app.services.people import identification
from app.services.people.linking import plan_people
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    list_all_items,
    post_files,
)
from tests.support.synthetic_tracks import generate_track_frames
from tests.support.vector_gallery import VectorGallery, format_time
from tests.support.vectors import encode_npy
from worker.attempt import Attempt
from worker.jobs import link
from worker.jobs.suggest import run_suggestion_job

MODEL, DIMENSION = "linking", 128


@pytest.fixture
def gallery(application):
    gallery = VectorGallery(*application)
    gallery.client.post("/models", json={"name": MODEL, "dimension": DIMENSION})
    gallery.name += "-linking"
    assert_status(
        gallery.client.post("/galleries", json={"name": gallery.name, "model": MODEL}), 201
    )
    gallery.client.params = {"gallery": gallery.name}
    return gallery


@pytest.fixture(params=["small", "large"])
def gallery_size(request, monkeypatch):
    """`large` reads a track's neighborhood through the index, above 12 tracks."""
    if request.param == "large":
        monkeypatch.setattr(identification, "_MAX_SMALL_GALLERY_TRACKS", 12)


def build_tracks(frames):
    """Return the items of each track of `frames`, and each track's ground-truth person id."""
    items = [
        {"vector": vector.tolist(), "camera": f"c{camera}", "track": f"t{track}"}
        | {"captured_at": format_time(float(seconds))}
        for vector, camera, track, seconds in zip(
            frames.vectors, frames.cameras, frames.tracks, frames.seconds, strict=True
        )
    ]
    tracks = [list(group) for _, group in groupby(items, lambda item: item["track"])]
    return tracks, frames.person_ids[np.unique(frames.tracks, return_index=True)[1]].tolist()


def post_items(gallery, items, path="/identify"):
    response = gallery.client.post(path, json={"model": MODEL, "items": items})
    return assert_status(response, 201)["items"]


def store_tracks(gallery, tracks):
    post_items(gallery, [item for track in tracks for item in track], "/vectors")


def read_track_field(gallery, field="person_id"):
    """Return `field` for each named track, in order of upload."""
    return [*{item["track"]: item[field] for item in list_all_items(gallery.client)}.values()]


def run_job(gallery, path="/people/link", job_function=link.run_link_job):
    return job_function(
        Attempt(gallery.context, assert_status(gallery.client.post(path), 202)["id"])
    )


def assert_same_partition(actual_ids, expected):
    assert None not in actual_ids
    assert adjusted_rand_score(expected, actual_ids) == 1


def test_link_job_groups_tracks_and_keeps_ids_after_new_uploads(gallery):
    assert run_job(gallery).person_count == 0
    tracks, person_labels = build_tracks(generate_track_frames(6, 6))
    store_tracks(gallery, tracks[:24])
    result = run_job(gallery)
    assert (result.track_count, result.person_count) == (24, 6)
    initial_person_ids = read_track_field(gallery)
    store_tracks(gallery, tracks[24:])
    run_job(gallery)
    assert read_track_field(gallery)[:24] == initial_person_ids
    assert_same_partition(read_track_field(gallery), person_labels)


def test_link_job_corrects_assignments_in_several_transactions(gallery, monkeypatch):
    monkeypatch.setattr("app.services.people.linking._MAX_BATCH_PEOPLE", 1)
    tracks, person_labels = build_tracks(generate_track_frames(5))
    store_tracks(gallery, tracks)
    track_ids = read_track_field(gallery, "track_id")
    for offset in range(7):
        gallery.link_tracks(*track_ids[offset::7])
    run_job(gallery)
    assert_same_partition(read_track_field(gallery), person_labels)


@pytest.mark.parametrize("path", ["/identify", "/people/link", "/suggestions"])
def test_identical_concurrent_tracks_are_never_linked(gallery, path):
    tracks, _ = build_tracks(generate_track_frames(4))
    duplicate_track = [
        item | {"track": "twin", "external_id": item["captured_at"]} for item in tracks[0]
    ]
    store_tracks(gallery, tracks)
    post_items(gallery, duplicate_track, path if path == "/identify" else "/vectors")
    if path == "/suggestions":
        run_job(gallery, path, run_suggestion_job)
        names = {item["id"]: item["track"] for item in list_all_items(gallery.client)}
        groups = [
            {*map(names.get, item["images"])} for item in list_all_items(gallery.client, path)
        ]
        assert sorted(map(len, groups)) == [1, 4, 4, 4, 4]
        assert not any({"t0", "twin"} <= group for group in groups)
        return
    if path == "/people/link":
        run_job(gallery)
    first_id, *_, duplicate_person_id = read_track_field(gallery)
    assert duplicate_person_id not in (None, first_id)


def test_labels_and_review_answers_override_appearance(gallery):
    tracks, person_labels = build_tracks(generate_track_frames(4))
    first_track_indices, second_track_indices, third_track_indices, fourth_track_indices = (
        [index for index, label in enumerate(person_labels) if label == person]
        for person in range(4)
    )
    labels = {
        first_track_indices[0]: "ann",
        first_track_indices[1]: "bea",
        second_track_indices[0]: "cy",
        third_track_indices[0]: "cy",
    }
    for index, identity in labels.items():
        tracks[index][0]["identity"] = identity
    store_tracks(gallery, tracks)
    image_ids = read_track_field(gallery, "id")
    answer = {
        "first": image_ids[fourth_track_indices[0]],
        "second": image_ids[fourth_track_indices[1]],
        "answer": "different",
    }
    gallery.client.post("/review/answers", json=answer).raise_for_status()
    run_job(gallery)
    actual_ids = read_track_field(gallery)
    assert actual_ids[first_track_indices[0]] != actual_ids[first_track_indices[1]]
    assert actual_ids[second_track_indices[0]] == actual_ids[third_track_indices[0]]
    assert actual_ids[fourth_track_indices[0]] != actual_ids[fourth_track_indices[1]]


@pytest.mark.parametrize("is_during_job", [False, True])
def test_corrections_and_erasure_persist_after_the_link_job(gallery, monkeypatch, is_during_job):
    tracks, person_labels = build_tracks(generate_track_frames(5, 5))
    store_tracks(gallery, tracks[:-3])
    run_job(gallery)
    person_ids = dict(zip(person_labels, read_track_field(gallery), strict=False))
    split_id = read_track_field(gallery, "track_id")[person_labels.index(0)]
    store_tracks(gallery, tracks[-3:])

    def correct_people():
        split_body = {"person": person_ids[0], "tracks": [split_id]}
        gallery.client.post("/people/split", json=split_body).raise_for_status()
        merge_body = {"sources": [person_ids[1]], "into": person_ids[2]}
        gallery.client.post("/people/merge", json=merge_body).raise_for_status()
        gallery.client.delete(f"/people/{person_ids[person_labels[-1]]}").raise_for_status()

    if is_during_job:
        monkeypatch.setattr(
            link, "plan_people", lambda *arguments: correct_people() or plan_people(*arguments)
        )
    else:
        correct_people()
    assert person_labels[-1] > 2
    run_job(gallery)
    actual_ids = {item["track"]: item["person_id"] for item in list_all_items(gallery.client)}
    assert actual_ids[f"t{person_labels.index(0)}"] != person_ids[0]
    assert (
        actual_ids[f"t{person_labels.index(1)}"]
        == actual_ids[f"t{person_labels.index(2)}"]
        == person_ids[2]
    )
    assert person_ids[person_labels[-1]] not in actual_ids.values()
    assert None not in actual_ids.values()


@pytest.mark.usefixtures("gallery_size")
def test_identify_requires_three_frames_and_reuses_existing_person_ids(gallery):
    tracks, person_labels = build_tracks(generate_track_frames(5, 5))
    for track in tracks:
        responses = [post_items(gallery, items)[0] for items in (track[:2], track[2:3], track[3:])]
        short_track_person_id, first_id, later_id = (item["person_id"] for item in responses)
        assert short_track_person_id is None
        assert first_id == later_id is not None
    assert_same_partition(read_track_field(gallery), person_labels)


@pytest.mark.usefixtures("gallery_size")
def test_identify_merges_two_ids_of_one_person(gallery):
    tracks, person_labels = build_tracks(generate_track_frames(4, 5))
    store_tracks(gallery, tracks[:-1])
    indices = [
        index for index, person in enumerate(person_labels[:-1]) if person == person_labels[-1]
    ]
    track_ids = np.array(read_track_field(gallery, "track_id"))[indices].tolist()
    larger_id, _ = gallery.link_tracks(*track_ids[:3]), gallery.link_tracks(track_ids[3])
    assert post_items(gallery, tracks[-1])[0]["person_id"] == larger_id
    assert {read_track_field(gallery)[index] for index in indices} == {larger_id}


@pytest.mark.usefixtures("gallery_size")
@pytest.mark.parametrize("enrolled_count", [1, 2, 6])
def test_identify_labels_a_person_enrolled_from_untracked_images(gallery, enrolled_count):
    tracks, person_labels = build_tracks(generate_track_frames(7, 2, camera_count=1))
    for person in range(enrolled_count):
        enrolment_frames = tracks[person_labels.index(person)][:3]
        items = [
            {"vector": item["vector"], "identity": f"name-{person}"} for item in enrolment_frames
        ]
        post_items(gallery, items, "/vectors")
    last_tracks = dict(zip(person_labels, tracks, strict=True))
    assert {item["identity"] for item in post_items(gallery, last_tracks[0])} == {"name-0"}
    [unknown_person, *_] = post_items(gallery, last_tracks[6])
    assert unknown_person["identity"] is None
    assert unknown_person["person_id"] is not None


def test_short_tracks_are_linked_once_they_have_ended(gallery):
    tracks, person_labels = build_tracks(generate_track_frames(3, 4, 1))
    for track in tracks[:-1]:
        assert post_items(gallery, track)[0]["person_id"] is None
    assert None not in read_track_field(gallery)[:8]
    [item] = tracks[-1]
    post_items(gallery, [item | {"track_end": item["captured_at"]}])
    assert_same_partition(read_track_field(gallery), person_labels)


def test_concurrent_requests_assign_a_track_one_id(gallery):
    tracks, _ = build_tracks(generate_track_frames(3, 1, 24))
    requests = [track[offset : offset + 3] for track in tracks for offset in range(0, 24, 3)]
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda items: post_items(gallery, items), requests)
        pairs = {(item["track"], item["person_id"]) for items in responses for item in items}
    assert len(pairs) == len({person_id for _, person_id in pairs}) == 3


def test_identify_accepts_an_npy_file_and_rejects_probes(gallery):
    files = {"files": ("vectors.npy", encode_npy(generate_track_frames(1, 1).vectors))}
    form = {"model": MODEL, "camera": "door", "track": "7"}
    response = gallery.client.post("/identify", files=files, data=form | {"role": "probe"})
    assert "role" in assert_problem(response, 422)
    response = gallery.client.post("/identify", files=files, data=form | {"camera": ["a", "b"]})
    assert "camera" in assert_problem(response, 422)
    assert not list_all_items(gallery.client)
    items = assert_status(gallery.client.post("/identify", files=files, data=form), 201)["items"]
    assert [item["person_id"] for item in items] == 4 * read_track_field(gallery) != 4 * [None]


def test_identify_accepts_crops_and_reports_invalid_files(gallery):
    name = gallery.name + "-crops"
    assert_status(gallery.client.post("/galleries", json={"name": name, "model": "gog"}), 201)
    gallery.client.params = {"gallery": name}
    files = [draw_person_jpeg(0, 0, shot) for shot in range(3)]
    result = assert_status(post_files(gallery.client, "/identify", *files, b"text", track="7"), 207)
    assert [error["index"] for error in result["errors"]] == [3]
    [person_id] = {item["person_id"] for item in result["items"]}
    [retried_item] = assert_status(
        post_files(gallery.client, "/identify", files[0], track="7"), 201
    )["items"]
    assert person_id is not None
    assert (retried_item["created"], retried_item["person_id"]) == (False, person_id)
