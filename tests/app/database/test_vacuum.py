"""Scrubbing removes the data of deleted rows from SQLite's files."""

import random
import re
import sqlite3
import subprocess
import threading
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from app.database import vacuum
from app.database.connection import Database
from app.database.galleries import lock_gallery
from app.database.images import remove_images
from app.database.tables import crops, galleries, images, models, vectors
from app.database.writer_lock import WriterLockTimeoutError
from app.settings import Settings
from tests.support.stores import open_database

_MARKER = re.compile(rb"<(\w)(\d{5})>")


class MarkedDatabase:
    """A database in which every value consists of markers that name its image or identity."""

    def __init__(self, directory, seed):
        self.directory, self.rng, self.image_count = directory, random.Random(seed), 0
        self.database, self.now = Database(Settings(data_dir=directory)), datetime.now(UTC)
        self.database.migrate_schema()
        model = {"name": "m", "extractors": [], "dimension": 2, "cameras": []}
        with self.database.write() as connection:
            connection.execute(models.insert().values(**model, created_at=self.now))
            connection.execute(galleries.insert().values(name="g", model="m", created_at=self.now))

    def close(self):
        self.database.close()

    def generate_identity(self):
        return f"<p{self.rng.randrange(3000):05}>" + "." * self.rng.randrange(60)

    def add_images(self, count):
        ids, self.image_count = (
            range(self.image_count + 1, self.image_count + count + 1),
            self.image_count + count,
        )
        constant_columns = {
            "gallery_id": 1,
            "role": "gallery",
            "revision": 1,
            "received_at": self.now,
        }
        constant_columns |= {"width": 1, "height": 1, "blank": False}
        image_rows = [
            {"id": image_id, "identity": self.generate_identity(), "filename": f"<f{image_id:05}>"}
            | {
                "external_id": f"<e{image_id:05}>",
                "upload_key": self.rng.randbytes(9) + b"<k%05d>" % image_id,
            }
            for image_id in ids
        ]
        sizes = [self.rng.choice([9, 100, 300, 300, 2500]) for _ in ids]
        with self.database.write() as connection:
            connection.execute(images.insert().values(**constant_columns), image_rows)
            connection.execute(
                crops.insert().values(media_type=""),
                [
                    {"image_id": image_id, "data": b"<c%05d>" % image_id * size}
                    for image_id, size in zip(ids, sizes, strict=True)
                ],
            )
            connection.execute(
                vectors.insert().values(model="m"),
                [{"image_id": image_id, "data": b"<v%05d>" % image_id * 30} for image_id in ids],
            )

    def _sample_ids(self, connection, count):
        ids = connection.scalars(sa.select(images.c.id)).all()
        return self.rng.sample(ids, min(count, len(ids)))

    def relabel_images(self, count):
        with self.database.write() as connection:
            condition = images.c.id.in_(self._sample_ids(connection, count))
            connection.execute(
                images.update().where(condition).values(identity=self.generate_identity())
            )

    def erase_images(self, count):
        with self.database.write() as connection:
            ids = self._sample_ids(connection, count)
            remove_images(connection, lock_gallery(connection, "g"), ids, sa.true())

    def read_rows(self):
        query = sa.select(images, crops.c.data, vectors.c.data).select_from(images)
        with self.database.read() as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            return connection.execute(query.join(crops).join(vectors).order_by(images.c.id)).all()

    def find_stale_markers(self):
        """Return the markers that are in the database files and in no live row."""
        # Closing a database's file here would release this process's locks on it.
        data = subprocess.check_output(["cat", *self.directory.glob("reid.db*")])
        with self.database.read() as connection:
            rows = connection.execute(sa.select(images.c.id, images.c.identity)).all()
        live_markers = {(kind.encode(), b"%05d" % row.id) for row in rows for kind in "fekcv"}
        live_markers |= {(b"p", row.identity[2:7].encode()) for row in rows}
        return set(_MARKER.findall(data)) - live_markers


@pytest.fixture
def marked_database(tmp_path):
    with closing(MarkedDatabase(tmp_path, 0)) as marked_database:
        yield marked_database


def test_scrub_removes_data_that_secure_delete_leaves_in_rebalanced_pages(
    marked_database, monkeypatch
):
    monkeypatch.setattr(vacuum, "_BYTES_PER_TRANSACTION", 2**22)
    marked_database.add_images(3000)
    marked_database.relabel_images(300)
    for _ in range(4):
        marked_database.erase_images(600)
    with marked_database.database.read() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
    expected_rows = marked_database.read_rows()
    assert marked_database.find_stale_markers(), "precondition: SQLite must leave stale data"
    with marked_database.database.read() as cached_connection:
        cached_connection.execute(images.select()).all()
        assert marked_database.database.scrub_deleted_rows(1)
        assert not marked_database.find_stale_markers()
        cached_connection.execute(images.update().values(revision=2))
        cached_connection.execute(images.update().values(revision=1))
    assert not marked_database.find_stale_markers()
    assert marked_database.read_rows() == expected_rows


@settings(max_examples=6)
@given(
    st.integers(0, 99),
    st.lists(
        st.tuples(
            st.sampled_from(["add_images", "relabel_images", "erase_images"]), st.integers(1, 700)
        ),
        min_size=3,
        max_size=6,
    ),
)
def test_no_stale_data_remains_after_any_operation_sequence(tmp_path_factory, seed, operations):
    with closing(MarkedDatabase(tmp_path_factory.mktemp("history"), seed)) as marked_database:
        for method_name, count in [("add_images", 900), *operations, ("erase_images", 400)]:
            getattr(marked_database, method_name)(count)
        expected_rows = marked_database.read_rows()
        assert marked_database.database.scrub_deleted_rows(1)
        assert (marked_database.find_stale_markers(), marked_database.read_rows()) == (
            set(),
            expected_rows,
        )


def test_long_read_transaction_defers_scrubbing(marked_database):
    marked_database.add_images(50)
    with marked_database.database.read() as read_connection:
        read_connection.exec_driver_sql("BEGIN")
        assert len(read_connection.execute(images.select()).all()) == 50
        marked_database.erase_images(20)
        assert not marked_database.database.scrub_deleted_rows(0.1)
        assert len(read_connection.execute(images.select()).all()) == 50
    assert marked_database.find_stale_markers()
    assert marked_database.database.scrub_deleted_rows(0.1)
    assert not marked_database.find_stale_markers()


def test_scrub_completes_with_concurrent_readers_and_writers(marked_database):
    marked_database.add_images(1000)
    stop_event, revisions = threading.Event(), []

    def read_continuously():
        with marked_database.database.read() as connection:
            while not stop_event.is_set():
                for _ in connection.execute(sa.select(images.c.id)):
                    pass

    def write_continuously():
        with closing(Database(Settings(data_dir=marked_database.directory))) as other_database:
            while not stop_event.wait(0.005):
                with other_database.write() as connection:
                    revisions.append(lock_gallery(connection, "g").revision)

    threads = [
        threading.Thread(target=target)
        for target in (read_continuously, read_continuously, write_continuously)
    ]
    for thread in threads:
        thread.start()
    try:
        for _ in range(3):
            marked_database.erase_images(200)
            assert marked_database.database.scrub_deleted_rows(60)
            assert not marked_database.find_stale_markers()
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()
    assert len(marked_database.read_rows()) == 400
    with marked_database.database.read() as connection:
        assert connection.scalar(sa.select(galleries.c.revision)) == len(revisions) + 3


@pytest.mark.parametrize("auto_vacuum", ["FULL", "INCREMENTAL"])
def test_scrubbing_works_under_auto_vacuum_and_keeps_pointer_maps(tmp_path, auto_vacuum):
    with closing(sqlite3.connect(tmp_path / "reid.db")) as connection:
        # Small pages give many pointer maps, some of which begin like b-tree pages.
        connection.executescript(f"PRAGMA page_size=1024; PRAGMA auto_vacuum={auto_vacuum}; VACUUM")
    with closing(MarkedDatabase(tmp_path, 0)) as marked_database:
        marked_database.add_images(1500)
        marked_database.relabel_images(300)
        for _ in range(3):
            marked_database.erase_images(300)
        with marked_database.database.read() as connection:
            assert connection.exec_driver_sql("PRAGMA auto_vacuum").scalar()
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        expected_rows = marked_database.read_rows()
        assert marked_database.find_stale_markers()
        assert marked_database.database.scrub_deleted_rows(1)
        assert (marked_database.find_stale_markers(), marked_database.read_rows()) == (
            set(),
            expected_rows,
        )


def test_a_database_with_too_many_pages_is_not_reported_as_scrubbed(marked_database, monkeypatch):
    monkeypatch.setattr(vacuum, "_MAX_PAGE_COUNT", 2)
    assert not marked_database.database.scrub_deleted_rows(1)


def test_checkpoints_and_commits_exclude_other_processes_writes(marked_database, monkeypatch):
    """An overlap can corrupt the database on SQLite before 3.51.3."""
    lock_states, connect = {}, sqlite3.connect

    def record_lock_state(statement):
        if "wal_checkpoint" in statement or statement == "COMMIT":
            try:
                with other_database.writer_lock.acquire(0):
                    state = "unlocked"
            except WriterLockTimeoutError:
                state = "locked"
            lock_states.setdefault(statement, set()).add(state)

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(record_lock_state)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_trace)
    monkeypatch.setattr(sqlite3.dbapi2, "connect", connect_with_trace)
    marked_database.database.close()
    with closing(Database(Settings(data_dir=marked_database.directory))) as other_database:
        marked_database.add_images(20)  # A commit may run an automatic checkpoint.
        assert lock_states == {"COMMIT": {"locked"}}
        assert marked_database.database.scrub_deleted_rows(1)
    assert lock_states == {
        "COMMIT": {"locked"},
        "PRAGMA wal_checkpoint(PASSIVE)": {"locked"},
        "PRAGMA wal_checkpoint(TRUNCATE)": {"locked"},
    }


@pytest.mark.parametrize("database", ["postgresql"])
def test_a_table_that_vacuum_skips_is_not_reported_as_scrubbed(store):
    with open_database(store) as database:
        database.migrate_schema()
        with database.write() as connection:
            connection.exec_driver_sql("LOCK TABLE images IN SHARE MODE")
            assert not database.scrub_deleted_rows(1)
        assert database.scrub_deleted_rows(1)
    url = sa.make_url(store["REID_DATABASE_URL"])
    url = url.update_query_dict({"options": "-c role=pg_read_all_data"})  # This role owns no table.
    store = store | {"REID_DATABASE_URL": url.render_as_string(hide_password=False)}
    with open_database(store) as database:
        assert not database.scrub_deleted_rows(1)
