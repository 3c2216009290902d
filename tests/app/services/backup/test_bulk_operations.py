"""Restoring a backup that was created between two batches of a bulk operation."""

import functools
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from app.database.bulk_operations import list_abandoned_records
from app.database.gpu_workers import register_gpu_worker
from app.database.tables import gallery_reservations, gpu_workers, images, merged_tracks
from tests.app.services.backup.test_restoration import create_backup, restore_backup
from tests.support import application
from tests.support.api_calls import assert_status, list_all_items
from tests.support.bulk_operations import (
    MERGE_REQUEST,
    OPERATION_REQUESTS,
    count_rows,
    install_batch_hook,
    prepare_small_batches,
    read_gallery_labels,
    send_request,
    wait_for_recovery,
)
from tests.support.stores import create_store, fetch_rows, open_database

# Leases are too long to expire during a test.
open_application = functools.partial(application.open_application, job_lease_seconds=3600)


def restore_and_read_state(store, path, replace=False):
    restore_backup(store, path, replace=replace)
    with open_database(store) as database, database.read() as connection:
        assert len(list_abandoned_records(connection)) == 1
    with open_application(store) as (context, client):
        wait_for_recovery(context)
        assert count_rows(context, gallery_reservations) == count_rows(context, merged_tracks) == 0
        return read_gallery_labels(client)


@pytest.mark.parametrize("operation_name", OPERATION_REQUESTS)
def test_operation_is_finished_after_a_restore(store, tmp_path, monkeypatch, operation_name):
    """Restore a SQLite backup into `store`, and that store's own backup into SQLite."""
    path = tmp_path / "backup"
    with create_store("sqlite", tmp_path / "original") as original_store:
        with open_application(original_store) as (context, client):
            prepare_small_batches(client, monkeypatch)
            initial_state, partial_states = read_gallery_labels(client), []

            def create_partial_backup():
                partial_states.append(read_gallery_labels(client))
                create_backup(original_store, path)

            install_batch_hook(context, monkeypatch, 1, create_partial_backup)
            assert send_request(client, OPERATION_REQUESTS[operation_name]).is_success
            expected = read_gallery_labels(client)
        assert partial_states[0] not in (initial_state, expected)
        restore_backup(store, path)
        second_path = create_backup(store, tmp_path / "second")
        assert restore_and_read_state(store, path, replace=True) == expected
        assert restore_and_read_state(original_store, second_path, replace=True) == expected


@pytest.mark.parametrize("batch_index", [None, 1, 3], ids=["before", "during", "source emptied"])
def test_merged_images_keep_the_longer_retention_of_their_target(
    store, tmp_path, monkeypatch, batch_index
):
    path = tmp_path / "backup"
    with open_application(store) as (context, client):
        prepare_small_batches(client, monkeypatch)
        for gallery in "ab":
            assert_status(client.put(f"/retention?gallery={gallery}", json={"days": 30}))
        if batch_index is None:
            create_backup(store, path)
        else:
            install_batch_hook(
                context, monkeypatch, batch_index, lambda: create_backup(store, path)
            )
        assert_status(send_request(client, MERGE_REQUEST))
        assert_status(client.put("/retention?gallery=b", json={"days": 365}))
    restore_backup(store, path, replace=True)
    with open_database(store) as database, database.write() as connection:
        connection.execute(images.update().values(received_at=datetime.now(UTC) - timedelta(31)))
    with open_application(store) as (context, client):
        wait_for_recovery(context)
        counts = {item["name"]: item["images"] for item in list_all_items(client, "/galleries")}
    assert counts == {"default": 0} | ({"a": 8, "b": 8} if batch_index is None else {"b": 16})


def test_restore_registers_no_gpu_worker(store, tmp_path):
    with open_application(store) as (context, _), context.database.write() as connection:
        register_gpu_worker(connection, "worker", 3600)
    restore_backup(store, create_backup(store, tmp_path / "backup"), replace=True)
    assert fetch_rows(store, sa.select(gpu_workers)) == []
