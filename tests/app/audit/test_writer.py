"""Tests the audit writer: outages, buffer overflow, pruning and multi-entry erasures."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from app.audit.entry import MAX_IDS, Entry, use_audit_entry
from app.audit.queries import AuditFilter, list_entries
from app.audit.writer import AuditWriter
from app.database.audit import record_erasure, store_entries
from tests.support.api_calls import sqlite_only
from tests.support.jobs import wait_until
from tests.support.stores import build_settings, open_database

GALLERY = SimpleNamespace(id=1, name="lobby")


@pytest.fixture
def migrated_database(store):
    with open_database(store) as database:
        database.migrate_schema()
        yield database


def find_entries(database, **filters):
    return list_entries(database, filters=AuditFilter(**filters), before=0, limit=10_000).items


def build_search_entry(**fields):
    return Entry("search", "GET /match", **{"key": "me", "outcome": "ok"} | fields)


@contextmanager
def simulate_outage(database):
    """Hide the audit table, which SQLite reports as the same error type as a disk failure."""
    with database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE audit_entries RENAME TO away")
    yield
    with database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE away RENAME TO audit_entries")


@sqlite_only
def test_buffer_overflow_in_an_outage_prefers_changes_and_counts_dropped_entries(
    store, migrated_database
):
    writer = AuditWriter(migrated_database, build_settings(store), max_pending_bytes=20_000)
    with writer.run_in_background(), simulate_outage(migrated_database):
        for image_id in range(100):
            writer.add_entry(build_search_entry(images=[image_id]))
        writer.add_entry(Entry("change", "POST /gallery", "me", outcome="ok"))
        writer.flush_entries().result()
    stored_ids = [
        entry.images[0] for entry in reversed(find_entries(migrated_database, action=["search"]))
    ]
    assert 10 < len(stored_ids) < 20
    assert stored_ids == list(range(len(stored_ids)))
    assert len(find_entries(migrated_database, action=["change"])) == 1
    [loss_entry] = find_entries(migrated_database, outcome=["failed"])
    assert (loss_entry.call, loss_entry.details["count"]) == ("entries lost", 100 - len(stored_ids))
    assert find_entries(migrated_database, outcome=["unfinished"]) == []


@sqlite_only
def test_shutdown_in_an_outage_spools_entries_without_plain_text_names(store, migrated_database):
    settings = build_settings(store)
    writer = AuditWriter(migrated_database, settings)
    with simulate_outage(migrated_database), writer.run_in_background():
        writer.add_entry(
            build_search_entry(identities=["Ada Byron"], requested_gallery="Ada Byron")
        )
    [file] = settings.data_dir.rglob("*.json")
    assert b"Ada" not in file.read_bytes()
    for _ in range(2):
        with AuditWriter(migrated_database, settings).run_in_background():
            assert len(find_entries(migrated_database, identity=["Ada Byron"])) == 1


@sqlite_only
def test_excess_unauthenticated_requests_are_aggregated(store, migrated_database):
    writer = AuditWriter(migrated_database, build_settings(store))
    with writer.run_in_background():
        for _ in range(1000):
            writer.add_entry(build_search_entry(key=None, status=503, outcome="failed"))
            writer.add_entry(build_search_entry(key=None, status=401, outcome="refused"))
        writer.add_entry(build_search_entry())
    assert len(find_entries(migrated_database, outcome=["refused"])) == 600
    summary_entries = find_entries(migrated_database, action=["service"], outcome=["failed"])
    assert {entry.call: entry.details["count"] for entry in summary_entries} == {
        "calls without a key": 400,
        "calls turned away": 400,
    }
    assert len(find_entries(migrated_database, key=["me"])) == 1


def test_entries_are_pruned_only_with_audit_days(store, migrated_database):
    ages_in_days = [1] + [3] * 1200
    with migrated_database.write() as connection:
        store_entries(
            connection,
            [build_search_entry(at=datetime.now(UTC) - timedelta(age)) for age in ages_in_days],
        )
    with (writer := AuditWriter(migrated_database, build_settings(store))).run_in_background():
        writer.flush_entries().result()
    assert len(find_entries(migrated_database, key=["me"])) == len(ages_in_days)
    with AuditWriter(migrated_database, build_settings(store, audit_days=2)).run_in_background():
        wait_until(lambda: len(find_entries(migrated_database, key=["me"])) == 1)


def test_a_large_erasure_lists_every_id_in_parts(migrated_database):
    erasure_entry = Entry("erase", "POST /erase", "me")
    with migrated_database.write() as connection:
        with use_audit_entry(erasure_entry):
            record_erasure(connection, GALLERY, range(MAX_IDS), [None])
            record_erasure(connection, GALLERY, [MAX_IDS], ["ada"])
        record_erasure(connection, GALLERY, [MAX_IDS + 1], ["ada"])
    assert len(find_entries(migrated_database, outcome=["unfinished"])) == 2
    erasure_entry.outcome = "ok"
    with migrated_database.write() as connection:
        store_entries(connection, [erasure_entry])
    assert find_entries(migrated_database)[0].details == {"erased": MAX_IDS + 1}
    assert [
        (entry.call, entry.outcome, entry.images)
        for entry in find_entries(migrated_database, identity=["ada"])
    ] == [
        ("retention", "ok", [MAX_IDS + 1]),
        ("POST /erase", "ok", [MAX_IDS]),
    ]


def test_page_of_large_entries_is_truncated_without_skipping_entries(migrated_database):
    with migrated_database.write() as connection:
        store_entries(connection, [build_search_entry(images=range(10**17, 10**17 + MAX_IDS))] * 7)
    first_page = list_entries(migrated_database, filters=AuditFilter(), before=0, limit=100)
    second_page = list_entries(
        migrated_database, filters=AuditFilter(), before=int(first_page.next), limit=100
    )
    assert ([entry.id for entry in first_page.items + second_page.items], second_page.next) == (
        [*range(7, 0, -1)],
        None,
    )


@sqlite_only
def test_entry_larger_than_the_buffer_is_stored_without_dropping_others(store, migrated_database):
    writer = AuditWriter(migrated_database, build_settings(store), max_pending_bytes=20_000)
    writer.add_entry(build_search_entry(images=range(1000)))
    writer.add_entry(build_search_entry(images=[1000]))
    with writer.run_in_background():
        writer.flush_entries().result()
    assert [len(entry.images) for entry in find_entries(migrated_database, action=["search"])] == [
        1,
        1000,
    ]
