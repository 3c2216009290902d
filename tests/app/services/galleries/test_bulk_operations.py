"""Tests bulk operations with a failure or a concurrent call injected at a given transaction."""

import itertools
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest

from app.database.bulk_operations import LeaseLostError, find_record, take_over_record
from app.database.images import is_visible_in
from app.database.tables import bulk_operations, identity_marks, merged_tracks
from app.errors import ConflictError, UnavailableError
from app.services.erasure import gallery_reservations
from app.services.galleries import relabelling
from app.services.galleries.cameras import CameraMove
from app.services.models.activation import switch_model
from tests.support.api_calls import assert_problem, assert_status, list_all_items
from tests.support.bulk_operations import (
    MERGE_REQUEST,
    OPERATION_REQUESTS,
    count_rows,
    create_galleries,
    install_batch_hook,
    prepare_small_batches,
    read_gallery_labels,
    send_request,
    upload_labelled_vectors,
    wait_for_recovery,
)
from tests.support.jobs import wait_until


@pytest.fixture(autouse=True)
def _small_batches(client, monkeypatch):
    prepare_small_batches(client, monkeypatch)


@pytest.fixture
def install_hook(context, monkeypatch):
    return partial(install_batch_hook, context, monkeypatch)


def raise_failure():
    raise UnavailableError("the database is unavailable")


@pytest.mark.parametrize("operation_name", OPERATION_REQUESTS)
def test_interruption_after_any_batch_yields_the_uninterrupted_result(
    client, context, install_hook, monkeypatch, operation_name
):
    assert send_request(client, OPERATION_REQUESTS[operation_name]).is_success
    expected_labels = read_gallery_labels(client)
    # A failure of the last transaction, which deletes the record, is detected by lease expiry.
    monkeypatch.setattr(gallery_reservations, "get_lease_duration", lambda _: timedelta(seconds=1))
    monkeypatch.setattr(gallery_reservations, "_HEARTBEATS_PER_LEASE", 0.001)
    for index in itertools.count(1):
        create_galleries(client)
        invocations = install_hook(index, raise_failure)
        send_request(client, OPERATION_REQUESTS[operation_name])
        was_interrupted = bool(invocations)
        invocations.append(True)
        wait_for_recovery(context)
        assert read_gallery_labels(client) == expected_labels
        assert count_rows(context, merged_tracks) == 0
        if not was_interrupted:
            break
    assert index > 2


def test_gallery_merge_renames_only_colliding_tracks(client):
    upload_labelled_vectors(
        client, "a", [{"camera": "x", "track": name} for name in ("a/1", "3")], seed=1
    )
    for gallery in "ab":
        upload_labelled_vectors(client, gallery, [{"track": "t" * 500}], seed=2)
    assert_status(send_request(client, MERGE_REQUEST))
    tracks = [track for _, _, track in read_gallery_labels(client)["b"]]
    assert tracks == [*["a/1", "a/2"] * 4, *"12" * 4, "a/a/1", "3", "a/" + "t" * 498, "t" * 500]


def test_upload_during_a_gallery_merge_joins_its_own_track(client, install_hook):
    labels = [{"identity": "late", "camera": "x", "track": "1"}]
    install_hook(1, lambda: upload_labelled_vectors(client, "a", labels, seed=1))
    assert assert_status(send_request(client, MERGE_REQUEST))["images"] == 17
    assert read_gallery_labels(client)["b"][-1] == ("late", "x", "a/1")


def test_holdout_assignment_moves_with_the_first_batch(client, context, install_hook):
    with context.database.write() as connection:
        row = {"gallery_id": context.get_gallery("a").id, "identity": "Zebedee", "held_out": True}
        connection.execute(identity_marks.insert(), row)
    counts = []
    install_hook(1, lambda: counts.append(count_rows(context, identity_marks)))
    assert_status(send_request(client, MERGE_REQUEST))
    assert counts == [2]


@pytest.mark.parametrize(
    "concurrent_request",
    [
        ("DELETE", "/identities/Zebedee?gallery=b", None),
        ("PATCH", "/identities/Zebedee?gallery=a", {"name": "eve"}),
        ("POST", "/galleries/merge", {"sources": ["b"], "into": "a"}),
        ("POST", "/cameras/merge?gallery=b", {"sources": ["x"], "into": "y"}),
        ("DELETE", "/galleries/b", None),
    ],
)
def test_request_that_times_out_during_a_merge_changes_nothing(
    client, install_hook, monkeypatch, concurrent_request
):
    monkeypatch.setattr(gallery_reservations, "WAIT_TIMEOUT_SECONDS", 0)
    responses = []
    install_hook(1, lambda: responses.append(send_request(client, concurrent_request)))
    assert assert_status(send_request(client, MERGE_REQUEST))["images"] == 16
    assert "gallery merge" in assert_problem(responses[0], 503)


def test_merge_blocks_changes_of_model_and_retention(client, context, install_hook):
    def change_settings():
        assert "merge" in assert_problem(client.put("/retention", json={"days": 9}), 409)
        with pytest.raises(ConflictError, match="merge in progress"):
            switch_model(context, gallery=context.get_gallery("default"), model="whos")

    assert_status(client.post("/galleries", json={"name": "c"}), 201)
    invocations = install_hook(1, change_settings)
    assert_status(client.post("/galleries/merge", json={"sources": ["c"], "into": "default"}))
    assert invocations


@pytest.mark.parametrize("operation_name", ["gallery merge", "camera rename", "camera merge"])
def test_retry_during_the_operation_gets_its_result(
    client, install_hook, monkeypatch, operation_name
):
    waiting_event, retry_futures = threading.Event(), []

    def find_record_and_signal(*arguments):
        if record := find_record(*arguments):
            waiting_event.set()
        return record

    def start_retry():
        retry_futures.append(pool.submit(send_request, client, OPERATION_REQUESTS[operation_name]))
        assert waiting_event.wait(60)

    monkeypatch.setattr(gallery_reservations, "find_record", find_record_and_signal)
    with ThreadPoolExecutor(1) as pool:
        install_hook(1, start_retry)
        assert assert_status(
            send_request(client, OPERATION_REQUESTS[operation_name])
        ) == assert_status(retry_futures[0].result())


def test_resumed_erasure_skips_later_holds_and_uploads(client, context, install_hook):
    on_hold_image_id = list_all_items(client, gallery="a")[-1]["id"]

    def interrupt_operation():
        assert_status(client.post("/holds?gallery=a", json={"image": on_hold_image_id}), 201)
        upload_labelled_vectors(client, "a", [{"identity": "Zebedee"}], seed=1)
        raise_failure()

    install_hook(1, interrupt_operation)
    assert_problem(send_request(client, OPERATION_REQUESTS["identity erasure"]), 503)
    wait_for_recovery(context)
    assert read_gallery_labels(client)["a"] == [("Zebedee", "y", "2"), ("Zebedee", None, None)]
    wait_until(
        lambda: any(entry["details"].get("resumed") for entry in list_all_items(client, "/audit"))
    )
    calls = {entry["call"] for entry in list_all_items(client, "/audit", action="erase")}
    assert "retention" not in calls


@pytest.mark.parametrize("database", ["sqlite"])
def test_erased_name_is_not_left_in_the_database_file(client, context):
    assert_status(send_request(client, OPERATION_REQUESTS["identity erasure"]), 204)
    wait_until(lambda: not assert_status(client.get("/retention?gallery=a"))["cleanup_pending"])
    # Closing the file in this process would release SQLite's POSIX locks.
    for path in context.database.file.parent.glob("reid.db*"):
        assert b"Zebedee" not in subprocess.check_output(["cat", path])


def test_takeover_fences_the_previous_executor(context):
    gallery = context.get_gallery("a")
    with gallery_reservations.reserve_galleries(context, [gallery], CameraMove) as lease:
        with context.database.write() as connection:
            record = find_record(connection, [gallery.id])
            assert take_over_record(connection, record, timedelta(hours=1))
            assert not take_over_record(connection, record, timedelta(hours=1))
        with pytest.raises(LeaseLostError):
            relabelling.relabel_images(
                context, gallery, is_visible_in(gallery), {"camera": "z"}, lease
            )
    assert count_rows(context, bulk_operations) == 1


@pytest.mark.parametrize("dry_run", [False, True])
def test_null_or_unknown_exclusion_erases_nothing(client, dry_run):
    expected_labels = read_gallery_labels(client)
    for name in ("since", "until", "role", "ids", "identity", "track", "exclude_camera"):
        body = {"camera": ["x"], name: None, "dry_run": dry_run}
        assert name in assert_problem(client.post("/erase?gallery=a", json=body), 422)
    body = {"exclude_camera": ["x", "Y"], "dry_run": dry_run}
    assert "'Y'" in assert_problem(client.post("/erase?gallery=a", json=body), 422)
    assert read_gallery_labels(client) == expected_labels
