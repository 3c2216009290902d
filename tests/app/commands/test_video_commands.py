"""`reid import` for videos, and `reid watch` against an RTSP server on loopback."""

import json
import os
import signal
import subprocess
from datetime import UTC, datetime

import pytest

from app.importing.options import ImportOptions
from app.importing.videos import describe_videos, find_videos
from app.settings import Settings
from models.scenes import Walk, draw_scene
from tests.support.api_calls import draw_person_jpeg, list_all_items, sqlite_only
from tests.support.jobs import wait_until
from tests.support.service import (
    REID_EXECUTABLE,
    build_environment,
    find_free_port,
    run_reid,
    run_service,
)
from tests.support.videos import encode_video, run_rtsp_camera

PASSWORD = "hunter2secret"


@pytest.mark.parametrize(
    ("name", "options", "camera", "expected_start"),
    [
        ("gate_20240517_093000.mp4", {"timezone": "Europe/Paris"}, "gate", "2024-05-17T07:30:00Z"),
        ("gate/2024-05-17/09.30.00.mkv", {"timezone": "UTC"}, "gate", "2024-05-17T09:30:00Z"),
        ("gate/a.mp4", {"layout": "cameras"}, "gate", "2020-09-13T12:26:39Z"),
        ("gate/a.mp4", {}, "gate/a", "2020-09-13T12:26:39Z"),
        ("a.ts", {"camera": "b", "start": "2024-05-17T09:30+01:00"}, "b", "2024-05-17T08:30:00Z"),
    ],
)
def test_camera_and_start_time_are_read(tmp_path, name, options, camera, expected_start):
    (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    os.utime(encode_video(path, [draw_scene([], 0)] * 10), (1.6e9, 1.6e9))
    paths, is_video_source = find_videos(tmp_path, is_forced=False)
    [entry] = describe_videos(paths, ImportOptions(**options), Settings())
    assert is_video_source
    assert (entry.camera, entry.captured_at) == (camera, datetime.fromisoformat(expected_start))


def test_directory_with_images_needs_the_videos_option(tmp_path):
    (tmp_path / "a.jpg").write_bytes(draw_person_jpeg())
    (tmp_path / "a.MOV").touch()
    assert not find_videos(tmp_path, is_forced=False)[1]
    assert find_videos(tmp_path, is_forced=True) == ({"a.MOV": tmp_path / "a.MOV"}, True)


@sqlite_only
def test_import_of_a_video_directory_creates_people(api, tmp_path):
    for index, name in enumerate(("door_20240517_093000.mp4", "yard_20240517_093100.ts")):
        encode_video(tmp_path / name, has_audio=bool(index))
    (tmp_path / "notes.avi").write_text("text")
    arguments = "--json", "--gallery", api.params["gallery"], "--url", api.base_url
    process = run_reid("import", tmp_path, *arguments)
    summary = json.loads(process.stdout)
    assert process.returncode == 1
    [message] = summary["refused"]
    assert message.startswith("notes.avi: it is not an MP4")
    assert [video["track_count"] for video in summary["videos"]] == [2, 2]
    assert summary["added"] == len(list_all_items(api))
    assert summary["person_count"] == len(list_all_items(api, "/people"))
    assert {track["camera"] for track in list_all_items(api, "/tracks")} == {"door", "yard"}


@sqlite_only
def test_watch_reconnects_and_buffers_crops_during_an_outage(store, tmp_path):
    port, log_file, start_time = find_free_port(), tmp_path / "watch.log", datetime.now(UTC)
    scenes = [[Walk(1, 1.5)], [Walk(2, 1.5, lane=1)]]
    with run_rtsp_camera(scenes, PASSWORD) as camera, log_file.open("w") as log:
        process = subprocess.Popen(
            [REID_EXECUTABLE, "watch", camera.url, "--camera", "gate"],
            env=build_environment(store | {"REID_PORT": port}),
            stdout=log,
            stderr=log,
        )
        try:
            wait_until(lambda: camera.connection_count == 3 or process.poll() is not None)
            assert "Buffering crops" in log_file.read_text()
            with run_service(**store, port=port, REID_MAX_REQUEST_FILES=2) as service:
                process.send_signal(signal.SIGTERM)
                assert process.wait(60) == 0, log_file.read_text()
                records = list_all_items(service.client)
                tracks = list_all_items(service.client, "/tracks")
        finally:
            process.kill()
    output = log_file.read_text()
    assert f"Sent {len(records)} of {len(records)} crops." in output
    assert "Reconnecting" in output
    assert PASSWORD not in output + json.dumps(records)
    assert [track["camera"] for track in tracks] == ["gate", "gate"]
    for track in tracks:
        expected_start, end = (
            datetime.fromisoformat(track[name]) for name in ("first_seen", "last_seen")
        )
        assert start_time < expected_start < end < datetime.now(UTC)


def test_watch_does_not_print_a_rejected_url():
    process = run_reid("watch", f"admin:{PASSWORD}@127.0.0.1/live", "--camera", "gate")
    assert process.returncode == 1
    assert "rtsp://HOST/PATH" in process.stderr
    assert PASSWORD not in process.stdout + process.stderr
