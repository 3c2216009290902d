"""GET /events, and the client and command that use the people routes of a running service."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

import pytest

from app.auth.api_keys import KeyRequest, create_key, revoke_key
from app.database.people import assign_tracks, create_people
from reid_client import Client, ServiceError
from tests.support.api_calls import assert_problem, assert_status, get_ids
from tests.support.application import open_application
from tests.support.service import build_auth_headers, run_reid, run_reid_checked, run_service
from tests.support.vector_gallery import VectorGallery, format_time


def test_events_are_filtered_and_resumed(gallery):
    first_person_id = gallery.link_tracks(
        gallery.add_track("a", "1", 0), gallery.add_track("b", "1", 5)
    )
    second_person_id = gallery.link_tracks(gallery.add_track("c", "1", 9, identity="ann"))
    assert_status(
        gallery.client.post(
            "/people/merge", json={"sources": [second_person_id], "into": first_person_id}
        )
    )
    gallery.link_tracks(gallery.add_track("a", "2", 0))
    events = gallery.read_events()
    fields = "type", "person_id", "merged_id", "identity", "camera"
    assert [tuple(event[name] for name in fields) for event in events] == [
        ("appeared", first_person_id, None, "ann", "a"),
        ("seen", first_person_id, None, "ann", "b"),
        ("appeared", second_person_id, None, "ann", "c"),
        ("merged", first_person_id, second_person_id, "ann", "c"),
        ("appeared", second_person_id + 1, None, None, "a"),
    ]
    assert gallery.read_events(identity="ann", camera="a") == events[:1]
    assert gallery.read_events(since=format_time(6)) == events[2:4]
    assert (
        gallery.read_events(cursor=0, headers={"Last-Event-ID": str(events[2]["id"])}) == events[3:]
    )
    assert_problem(gallery.client.get("/events", headers={"Last-Event-ID": "x"}), 422)
    assert_status(gallery.client.delete(f"/people/{first_person_id}"), 204)
    assert gallery.read_events() == events[4:]


def test_event_with_a_unicode_line_separator_is_one_line(gallery):
    gallery.link_tracks(gallery.add_track("é\u2028a", "1", 0))
    lines = gallery.client.get("/events", params={"follow": False}).iter_lines()
    [data] = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
    assert json.loads(data)["camera"] == "é\u2028a"


def test_stream_limit_counts_only_open_streams(gallery, monkeypatch):
    monkeypatch.setattr("app.api.event_stream.MAX_STREAM_COUNT", 1)
    assert gallery.read_events() == gallery.read_events() == []
    monkeypatch.setattr("app.api.event_stream.MAX_STREAM_COUNT", 0)
    assert "event streams" in assert_problem(gallery.client.get("/events"), 503)


def test_concurrent_writers_commit_events_in_order_of_id(gallery):
    track_ids = [gallery.add_track("a", str(index), index) for index in range(30)]
    barrier, received_ids = threading.Barrier(3), []

    def link_track(track_id):
        barrier.wait()
        with gallery.acquire_lock() as (connection, gallery_row):
            assign_tracks(connection, gallery_row, {track_id: create_people(connection, 1)[0]})

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(link_track, track_id) for track_id in track_ids]
        is_finished = False
        while not is_finished:
            is_finished = all(future.done() for future in futures)
            received_ids += get_ids(gallery.read_events(cursor=max(received_ids, default=0)))
    assert received_ids == get_ids(gallery.read_events())
    assert len(received_ids) == 30


@contextmanager
def open_stream(service, gallery, key):
    """Yield the remaining lines of a stream, after its `connected` comment."""
    options = {
        "params": {"gallery": gallery.name},
        "headers": build_auth_headers(key),
        "timeout": 60,
    }
    with service.client.stream("GET", "/events", **options) as response:
        lines = response.iter_lines()
        assert next(lines) == ": connected"
        yield lines


def test_running_service_streams_the_events_of_another_gateway(store):
    variables = {"REID_LOCAL_WORKER": False, "REID_MAX_REQUESTS_IN_FLIGHT": 1, **store}
    variables |= {"REID_MODEL": "gog", "REID_SHUTDOWN_SECONDS": 600}
    with open_application(store) as application:
        gallery = VectorGallery(*application)
        first_person_id = gallery.link_tracks(gallery.add_track("a", "1", 0, 90))
        track_ids = [gallery.add_track(camera, "1", 0) for camera in "bc"]
        key, revoked_key = (
            create_key(gallery.context.database, KeyRequest(name=name, role="admin")).key
            for name in ("kept", "revoked")
        )
        with (
            run_service(key=key, **variables) as service,
            open_stream(service, gallery, key) as lines,
            open_stream(service, gallery, revoked_key) as revoked_lines,
            Client(str(service.client.base_url), key=key, gallery=gallery.name) as client,
        ):
            revoke_key(gallery.context.database, name="revoked")
            second_person_id = gallery.link_tracks(*track_ids)
            data = next(line for line in lines if line.startswith("data: "))
            assert json.loads(data.removeprefix("data: "))["person_id"] == second_person_id
            assert not any(line.startswith("data") for line in revoked_lines)

            assert client.name_person(second_person_id, "=ann").identity == "=ann"
            events = list(islice(client.events(after=0), 3))
            assert [event.type for event in events] == ["appeared", "appeared", "seen"]
            assert list(client.events(follow=False, identity="=ann")) == events[1:]
            split_person = client.split_person(second_person_id, track_ids[1:])
            assert client.merge_people([split_person.id], into=first_person_id).cameras == [
                "a",
                "c",
            ]
            assert len(list(client.track_images(client.track(track_ids[0]).id))) == 1

            remote_variables = {"REID_URL": service.client.base_url, "REID_API_KEY": key}
            options = "--gallery", gallery.name
            assert "0:01:30" in run_reid_checked("people", *options, **remote_variables)
            assert ",'=ann," in run_reid_checked("people", "visits", *options, **remote_variables)
            assert (
                "options after"
                in run_reid("people", *options, "erase", 1, **remote_variables).stderr
            )
            run_reid_checked(
                "people", "erase", first_person_id, "--yes", *options, **remote_variables
            )
            with pytest.raises(ServiceError, match="there is no person"):
                client.person(first_person_id)

            service.process.terminate()
            service.process.wait(60)
            list(lines)  # Raises unless the stream ended cleanly.
