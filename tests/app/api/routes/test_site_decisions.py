"""Tests decisions in galleries with few identities, many frames of each, and timestamps."""

import numpy as np
import pytest

from app.services.matching.decisions import get_calibrations
from tests.support.api_calls import assert_problem, assert_status
from tests.support.jobs import wait_until
from tests.support.vector_gallery import format_time

DIMENSION, FRAME_COUNT = 96, 8
CAMERAS = ["door", "hall", "yard"]
_rng = np.random.default_rng(0)
IDENTITY_CENTROIDS = _rng.normal(size=(300, DIMENSION))
CAMERA_OFFSETS = 1.5 * _rng.normal(size=(len(CAMERAS), DIMENSION))
POSE_DIRECTIONS = 0.7 * _rng.normal(size=(4, DIMENSION))


def generate_track(person, camera, *, start=0, has_timestamps=True, name=None, **fields):
    """Return the items of a track, whose camera and pose offsets exceed its identity signal."""
    rng = np.random.default_rng([person, camera, start])
    vectors = IDENTITY_CENTROIDS[person] + CAMERA_OFFSETS[camera] + 0.3 * rng.normal(size=DIMENSION)
    vectors = vectors + rng.normal(size=(FRAME_COUNT, len(POSE_DIRECTIONS))) @ POSE_DIRECTIONS
    vectors += 0.4 * rng.normal(size=vectors.shape)
    return [
        {"vector": vector, "camera": CAMERAS[camera], "track": name or f"t{person}", **fields}
        | ({"captured_at": format_time(start + frame)} if has_timestamps else {})
        for frame, vector in enumerate(vectors.tolist())
    ]


class TrackGallery:
    """A gallery with one concurrent track for each of `person_ids` in every camera."""

    def __init__(self, client, name, person_ids, *, labelled=False, has_timestamps=True):
        self.client, self.params = client, {"gallery": name}
        assert_status(client.post("/galleries", json={"name": name, "model": "site"}), 201)
        self.items = {}
        for person in person_ids:
            for camera in range(len(CAMERAS)):
                items = generate_track(person, camera, has_timestamps=has_timestamps)
                if labelled:
                    items[0]["identity"] = f"p{person}"
                self.items[person, camera] = self.store_items(items)

    def store_items(self, items, role="gallery"):
        """Store `items`, and return the record of the first item."""
        body = {"model": "site", "items": items, "role": role}
        response = assert_status(self.client.post("/vectors", json=body, params=self.params), 201)
        path = "/probes" if role == "probe" else "/gallery"
        return self.get_json(f"{path}/{response['items'][0]['id']}")

    def get_json(self, path, **query):
        return assert_status(self.client.get(path, params=self.params | query))

    def search_other_cameras(self, record, **query):
        query |= {"probe_track": record["track_id"], "exclude_camera": record["camera"]}
        return self.get_json("/match", **query)

    def match_batch(self, queries, status=200, **query):
        body = {"model": "site", "queries": queries}
        response = self.client.post("/match/batch", json=body, params=self.params | query)
        return assert_status(response, status)


@pytest.fixture(scope="module")
def client(application):
    _, client = application
    assert_status(client.post("/models", json={"name": "site", "dimension": DIMENSION}), 201)
    return client


@pytest.fixture(scope="module")
def track_gallery(client):
    return TrackGallery(client, "ten", range(10))


def test_track_matches_in_other_cameras_without_labels(track_gallery):
    for (person, _), record in track_gallery.items.items():
        result = track_gallery.search_other_cameras(record)
        assert (result["decision"], result["basis"]) == ("match", "estimate")
        scores = [match["score"] for match in result["matches"]]
        assert scores == sorted(scores, reverse=True)
        for match in result["matches"]:
            assert match["accepted"] == (match["track"] == f"t{person}")
            assert match["accepted"] == (match["score"] >= result["threshold"])


@pytest.mark.parametrize("exclude_camera", [[], ["door"]])
def test_impostors_match_within_the_false_match_rate(track_gallery, exclude_camera):
    frames = [generate_track(person, 0)[0] for person in range(100, 300)]
    queries = [{"vector": frame["vector"], "camera": "door"} for frame in frames]
    results = track_gallery.match_batch(queries, exclude_camera=exclude_camera)["items"]
    decisions = [result["decision"] for result in results]
    assert decisions.count("unknown") >= 196
    assert "uncalibrated" not in decisions


def test_cosine_is_that_of_the_stored_vectors(track_gallery):
    first_vector, second_vector = (
        np.array(generate_track(0, camera)[0]["vector"]) for camera in (0, 1)
    )
    expected = (
        first_vector @ second_vector / np.linalg.norm(first_vector) / np.linalg.norm(second_vector)
    )
    image_ids = [track_gallery.items[0, camera]["id"] for camera in (0, 1)]
    matches = track_gallery.get_json("/match", image=image_ids[0], k=100, camera="hall")["matches"]
    [match] = [match for match in matches if match["id"] == image_ids[1]]
    verification = assert_status(
        track_gallery.client.post("/verify", params=track_gallery.params | {"image": image_ids})
    )
    assert [match["cosine"], verification["cosine"]] == pytest.approx([expected] * 2, abs=1e-3)
    assert verification["decision"] == "match"
    assert verification["score"] > verification["threshold"] > expected


@pytest.mark.parametrize(("person_count", "has_timestamps"), [(2, True), (3, True), (10, False)])
def test_too_few_known_impostors_are_uncalibrated(client, person_count, has_timestamps):
    track_gallery = TrackGallery(
        client, f"few-{person_count}", range(person_count), has_timestamps=has_timestamps
    )
    result = track_gallery.search_other_cameras(track_gallery.items[0, 0])
    assert result["decision"] == "uncalibrated"
    assert all(match["score"] == match["cosine"] for match in result["matches"])


def test_ten_labelled_people_are_sufficient_without_timestamps(client):
    track_gallery = TrackGallery(client, "labelled", range(10), labelled=True, has_timestamps=False)
    for person in range(10):
        result = track_gallery.search_other_cameras(track_gallery.items[person, 0])
        assert (result["basis"], result["identity"]) == ("labels", f"p{person}")


def test_a_person_concurrent_with_the_probe_is_not_accepted(track_gallery):
    """The probe resembles person 0, who is on another track in its camera at time 0."""
    IDENTITY_CENTROIDS[50] = IDENTITY_CENTROIDS[0] + 0.9 * IDENTITY_CENTROIDS[51]
    decisions = []
    for start in (0, 5000):
        items = generate_track(50, 0, start=start)
        decisions.append(
            track_gallery.search_other_cameras(track_gallery.store_items(items, "probe"))[
                "decision"
            ]
        )
    assert decisions == ["unknown", "match"]


def test_a_reused_track_name_is_not_pooled_with_the_earlier_track(client):
    track_gallery = TrackGallery(client, "reused", range(10))
    later_record = track_gallery.store_items(generate_track(20, 1, start=5000, name="t0"))
    matches = track_gallery.search_other_cameras(track_gallery.items[0, 0], k=100, per_track=100)[
        "matches"
    ]
    accepted_ids = [match["id"] for match in matches if match["accepted"]]
    assert len(accepted_ids) == 2 * FRAME_COUNT
    assert max(accepted_ids) < later_record["id"]


def test_probe_track_excludes_its_own_frames_and_works_in_batches(track_gallery):
    record = track_gallery.items[3, 1]
    result = track_gallery.get_json("/match", probe_track=record["track_id"], k=100)
    assert result["searched"] == 29 * FRAME_COUNT
    assert ("hall", "t3") not in {(match["camera"], match["track"]) for match in result["matches"]}
    queries = [{"probe_track": record["track_id"]}, {"probe_track": 10**9}]
    batch = track_gallery.match_batch(queries, 207, k=100)
    assert batch["items"] == [result | {"index": 0}]
    assert [(error["index"], error["status"]) for error in batch["errors"]] == [(1, 404)]
    response = track_gallery.client.get(
        "/match", params=track_gallery.params | {"probe_track": 10**9}
    )
    assert "no track" in assert_problem(response, 404)


def test_erasure_updates_the_statistics_without_a_search(application, client):
    context, _ = application
    track_gallery = TrackGallery(client, "erased", range(10))
    track_gallery.get_json("/calibration")
    gallery = context.get_gallery("erased")

    def get_cached_site_statistics():
        """With the earlier revision of `gallery`, the cache does not recompute."""
        return context.calibrations.get(gallery, pytest.fail).site

    assert len(get_cached_site_statistics().people) == 10
    assert_status(client.post("/erase", params=track_gallery.params, json={"track": ["t0"]}))
    wait_until(lambda: len(get_cached_site_statistics().people) == 9)


def test_gallery_growth_does_not_block_a_search_on_calibration(application, client):
    context, _ = application
    track_gallery = TrackGallery(client, "growing", range(10))
    track_gallery.get_json("/calibration")
    initial_calibrations = get_calibrations(context, context.get_gallery("growing"))
    records = [
        track_gallery.store_items(generate_track(person, 0, start=99)) for person in range(20, 28)
    ]
    assert get_calibrations(context, context.get_gallery("growing")) is initial_calibrations
    later_record = track_gallery.store_items(generate_track(20, 1, start=200))
    result = track_gallery.search_other_cameras(later_record)
    assert (result["decision"], result["matches"][0]["track"]) == ("match", records[0]["track"])
