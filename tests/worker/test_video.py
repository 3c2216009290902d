"""`POST /videos` and its job, `POST /detect` and `detect=true`, with drawn footage."""

import io
import os
import signal
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil
import pytest
from PIL import Image

from models.scenes import SCENE_SIZE, Walk, draw_scene
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    encode_test_image,
    list_all_items,
    post_files,
    search_by_file,
    sqlite_only,
)
from tests.support.jobs import fetch_job, fetch_job_log, wait_for_job, wait_for_success, wait_until
from tests.support.service import run_service
from tests.support.videos import TWO_WALKS, encode_video, post_video

START = datetime(2024, 5, 17, 9, 30, tzinfo=UTC)
FIELDS = {"camera": "door", "captured_at": START.isoformat()}
# Several figures are visible at a checkpoint, which is saved every 30 s.
LONG_WALKS = [Walk(index, 3.5 * index, index % 2) for index in range(28)]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode_video(tmp_path_factory.mktemp("videos") / "clip é.mp4")


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("videos") / "long.mp4"
    times = [index / 3 for index in range(3 * 100)]
    return encode_video(path, (draw_scene(LONG_WALKS, time) for time in times), times=times)


def list_uploads(service):
    return list(service.data_directory.glob("videos/*"))


def list_crops(client):
    records = list_all_items(client)
    return sorted((item["track"], item["captured_at"], str(item["metadata"])) for item in records)


def find_walk(walks, metadata):
    """Return the walk whose figure is inside the crop's box."""
    x, y, width, height = metadata["box"]
    [walk] = [
        walk
        for walk in walks
        if (position := walk.get_position(metadata["offset_seconds"]))
        and x < position[0] + 32 < x + width
        and y < position[1] + 64 < y + height
    ]
    return walk


def encode_scene(seconds):
    return encode_test_image(Image.fromarray(draw_scene(TWO_WALKS, seconds)))


def test_video_becomes_searchable_tracks(service, api, clip):
    result = wait_for_success(api, post_video(api, clip, **FIELDS))["result"]
    assert not list_uploads(service)
    records = list_all_items(api)
    assert (result["track_count"], result["image_count"]) == (2, len(records))
    assert (result["duration_seconds"], result["truncated"], result["warnings"]) == (6, False, [])
    assert 6 <= len(records) <= 12
    walks = {}
    for record in records:
        metadata = record["metadata"]
        assert (record["camera"], metadata["video"]) == ("door", "clip é.mp4")
        expected_time = START + timedelta(seconds=metadata["offset_seconds"])
        assert datetime.fromisoformat(record["captured_at"]) == expected_time
        walk = find_walk(TWO_WALKS, metadata)
        assert walks.setdefault(record["track"], walk) == walk
        crop = Image.open(io.BytesIO(api.get(f"/gallery/{record['id']}/image").content))
        assert list(crop.size) == metadata["box"][2:]
    for walk in TWO_WALKS:
        assert walks[search_by_file(api, draw_person_jpeg(walk.person))[0]["track"]] == walk
    wait_for_job(api, {"id": result["link_job"]})
    assert len(list_all_items(api, "/people")) == 2

    repeated_result = wait_for_success(api, post_video(api, clip, **FIELDS))["result"]
    assert (
        repeated_result["duplicate_count"]
        == repeated_result["image_count"]
        == len(list_all_items(api))
    )


@pytest.fixture
def client_without_worker(store):
    """A client of its own service, since a cancelled job's upload outlives the test."""
    with run_service(**store, REID_LOCAL_WORKER=False) as service:
        yield service.client


def test_repeated_upload_keeps_the_estimated_start_time(client_without_worker, clip):
    api = client_without_worker

    def submit_and_cancel_job(**fields):
        job = assert_status(post_video(api, clip, **fields), 202)
        assert_status(api.post(f"/jobs/{job['id']}/cancel"))
        wait_for_job(api, job, "cancelled")
        return datetime.fromisoformat(job["settings"]["start_time"])

    assert submit_and_cancel_job(**FIELDS) == START
    estimated_start = submit_and_cancel_job()
    assert estimated_start > START
    wait_until(lambda: datetime.now(UTC) - timedelta(seconds=7) > estimated_start)
    assert submit_and_cancel_job() == estimated_start


@sqlite_only
def test_tracks_are_linked_if_the_last_video_has_no_detections(api, clip, tmp_path):
    empty_clip = encode_video(tmp_path / "empty.mp4", [draw_scene([], 0)] * 5)
    _, last_job = (assert_status(post_video(api, path), 202) for path in (clip, empty_clip))
    result = wait_for_job(api, last_job)["result"]
    assert result["track_count"] == 0
    wait_until(lambda: len(list_all_items(api, "/people")) == 2)


def test_track_has_its_true_start_and_end(api, tmp_path):
    """The figure is stationary from 2.5 s, and its last segment adds no crop."""
    times = [index / 3 for index in range(3 * 66)]
    positions = [min(time, 2.5) + max(time - 59.5, 0) for time in times]
    frames = (draw_scene(TWO_WALKS[:1], position) for position in positions)
    wait_for_success(
        api, post_video(api, encode_video(tmp_path / "a.mp4", frames, times=times), **FIELDS)
    )
    [track] = list_all_items(api, "/tracks")
    start, end = (
        datetime.fromisoformat(track[name]) - START for name in ("first_seen", "last_seen")
    )
    assert (start.total_seconds(), end.total_seconds()) == pytest.approx((0.333, 61.667))
    assert track["image_count"] <= 11


@sqlite_only
def test_truncated_recording_reports_where_it_stopped(api, tmp_path):
    path = encode_video(tmp_path / "yard.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    result = wait_for_success(api, post_video(api, path))["result"]
    assert (result["camera"], result["track_count"], result["truncated"]) == ("yard", 2, True)
    assert f"stopped at {result['duration_seconds']:.1f} s, of the 6.0 s" in result["warnings"][0]
    assert "no creation time" in result["warnings"][-1]


@sqlite_only
def test_invalid_uploads_are_rejected_and_not_stored(service, api, clip, tmp_path):
    (text_file := tmp_path / "notes.mp4").write_text("text")
    assert "is not an MP4" in assert_problem(post_video(api, text_file), 422)
    for fields in (
        {"captured_at": "noon"},
        {"frame_rate": "0"},
        {"camera": ["a", "b"]},
        {"x": "1"},
    ):
        assert next(iter(fields)) in assert_problem(post_video(api, clip, **fields), 422)
    assert "no `file`" in assert_problem(api.post("/videos", files={"camera": (None, "a")}), 422)
    assert_problem(post_video(service.client, clip, gallery="absent"), 404)
    assert not list_uploads(service)
    assert not list_all_items(api, "/jobs")


@sqlite_only
def test_video_size_has_its_own_limit(store, clip, long_clip):
    limits = {"REID_MAX_VIDEO_BYTES": clip.stat().st_size, "REID_MAX_REQUEST_BYTES": 1000}
    with run_service(**store, **limits, REID_LOCAL_WORKER=False) as service:
        assert "over the limit" in assert_problem(post_video(service.client, long_clip), 413)
        assert_status(post_video(service.client, clip), 202)
        assert len(list_uploads(service)) == 1


def test_cancelled_and_killed_job_resumes_without_duplicates(service, api, long_clip):
    expected_result = wait_for_success(api, post_video(api, long_clip, **FIELDS))["result"]
    walks = {
        (record["track"], find_walk(LONG_WALKS, record["metadata"]))
        for record in list_all_items(api)
    }
    assert expected_result["track_count"] == len(walks) == len(LONG_WALKS)
    with service.create_gallery() as client:
        job = assert_status(post_video(client, long_clip, **FIELDS), 202)
        wait_until(lambda: list_all_items(client))
        assert_status(client.post(f"/jobs/{job['id']}/cancel"))
        wait_for_job(client, job, "cancelled")
        stored_count = len(list_all_items(client))
        assert_status(client.post(f"/jobs/{job['id']}/resume"), 202)
        wait_until(lambda: len(list_all_items(client)) > stored_count)
        for process in psutil.Process(service.process.pid).children(recursive=True):
            if process.cmdline()[-3:] == ["worker.execute", str(job["id"]), "2"]:
                os.kill(process.pid, signal.SIGKILL)
        result = wait_for_job(client, job)["result"]
        assert fetch_job(client, job)["attempts"] == 3
        assert any(line.startswith("Continuing from") for line in fetch_job_log(client, job))
        assert list_crops(client) == list_crops(api)
        assert result["image_count"] == expected_result["image_count"]
        assert result["track_count"] == expected_result["track_count"]


def test_erasure_deletes_the_video_of_a_cancelled_job(service, api, long_clip):
    [record] = assert_status(post_files(api, "/gallery", draw_person_jpeg()), 201)["items"]
    job = assert_status(post_video(api, long_clip), 202)
    assert_status(api.post(f"/jobs/{job['id']}/cancel"))
    wait_for_job(api, job, "cancelled")
    assert len(list_uploads(service)) == 1
    assert_status(api.delete(f"/gallery/{record['id']}"), 204)
    assert "upload it again" in assert_problem(api.post(f"/jobs/{job['id']}/resume"), 409)
    wait_until(lambda: not list_uploads(service))


@sqlite_only
def test_worker_reads_the_video_from_shared_storage(store, clip, tmp_path):
    storage = tmp_path / "storage"
    with run_service(
        **store | {"REID_DETECTOR": "absent.onnx"}, REID_STORAGE_URL=storage
    ) as service:
        job = assert_status(post_video(service.client, clip), 202)
        assert [file.read_bytes() for file in storage.glob("videos/*")] == [clip.read_bytes()]
        assert not list_uploads(service)
        assert (
            "REID_DETECTOR: there is no file"
            in wait_for_job(service.client, job, "failed")["error"]
        )
        wait_until(lambda: not list(storage.glob("videos/*")))


@sqlite_only
def test_detect_returns_boxes_and_stores_nothing(api):
    response = assert_status(
        post_files(api, "/detect", encode_scene(2), encode_scene(9), b"x"), 207
    )
    populated_frame, empty_frame = response["items"]
    assert (populated_frame["width"], populated_frame["height"]) == SCENE_SIZE
    boxes = [{"box": person["box"], "offset_seconds": 2} for person in populated_frame["people"]]
    assert tuple(find_walk(TWO_WALKS, box) for box in boxes) == TWO_WALKS
    assert (empty_frame["people"], response["errors"][0]["index"]) == ([], 2)
    assert not list_all_items(api)


@sqlite_only
def test_detect_option_stores_each_person(api):
    frames = encode_scene(9), encode_scene(2)
    response = post_files(api, "/gallery", *frames, params={"detect": True}, camera="door")
    items = assert_status(response, 201)["items"]
    assert [(item["index"], item["camera"]) for item in items] == [(1, "door")] * 2
    for item in items:
        x, y, width, height = item["box"]
        crop = Image.open(io.BytesIO(api.get(f"/gallery/{item['id']}/image").content))
        assert np.array_equal(crop, draw_scene(TWO_WALKS, 2)[y : y + height, x : x + width])
    repeated_response = assert_status(
        post_files(api, "/gallery", *frames, detect="true", camera="door"), 201
    )
    assert [item["created"] for item in repeated_response["items"]] == [False, False]
    assert assert_status(post_files(api, "/gallery", frames[0], detect="true"), 201)["items"] == []
    for fields, cause in [
        ({"detect": "true", "identity": "a"}, "identity is for one person, and 2 were detected"),
        ({"detect": "true", "box": "1,1,9,9"}, "box or detect"),
        ({"detect": "maybe"}, "detect: specify true or false"),
    ]:
        assert cause in assert_problem(post_files(api, "/gallery", frames[1], **fields), 422)
