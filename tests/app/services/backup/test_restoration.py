"""Tests backup and restore with edge-case values, corrupt files and old schemas."""

import json
import os
import zipfile
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from app.audit.entry import Entry
from app.auth.api_keys import KeyRequest, authenticate_key, create_key, revoke_key
from app.auth.sessions import authenticate_session, create_session
from app.database.audit import audit_entries, audit_salt, store_entries
from app.database.revisions import upgrade_schema
from app.database.tables import api_keys, crops, galleries, images, jobs, models
from app.errors import ConflictError, InvalidError, NotFoundError
from app.runtime.data_directory_lock import lock_data_directory_shared
from app.search.snapshots import SnapshotDirectory, SnapshotSpec
from app.services.backup.creation import write_backup
from app.services.backup.restoration import open_verified_archive, restore_from_backup
from models.extractors.spec import NETWORK_FILE
from tests.support.api_calls import sqlite_only
from tests.support.stores import build_settings, create_store, fetch_rows, open_database

NOW = datetime(2030, 5, 17, 9, 30, tzinfo=UTC)
SPECIAL_TEXT = 'a\tb\\N\n"門" \\x00 🙂'
PREPROCESSING = {"height": 16, "width": 16, "mean": [0, 0, 0], "std": [1, 1, 1]}
NETWORK = {"kind": "network", "architecture": "tiny", "preprocessing": PREPROCESSING}


def add_image(connection, **values):
    row = {
        "gallery_id": 1,
        "role": "gallery",
        "revision": 0,
        "filename": SPECIAL_TEXT,
        "received_at": NOW,
    }
    row |= {"width": 1, "height": 2, "blank": False} | values
    return connection.scalar(images.insert().values(row).returning(images.c.id))


def populate_store(store, revision="head"):
    """Insert sample rows, using only the columns of the first revision."""

    def insert_row(table, **values):
        partial_table = sa.table(
            table.name, *(sa.column(name, table.c[name].type) for name in values)
        )
        connection.execute(partial_table.insert().values(values))

    with open_database(store) as database, database.write() as connection:
        upgrade_schema(connection, revision)
        timestamps = {"created_at": NOW}
        model_row = {"name": "gog", "extractors": [{"kind": "gog"}], "dimension": 4, "cameras": []}
        insert_row(models, **model_row, removed=False, **timestamps)
        insert_row(
            galleries,
            name="default",
            model="gog",
            switches=0,
            camera_renames=[],
            revision=0,
            **timestamps,
        )
        for data in (b"", bytes(range(256)) * 20_000, b"\\N"):
            row = {"gallery_id": 1, "role": "gallery", "revision": 0, "filename": SPECIAL_TEXT}
            row |= {
                "received_at": NOW,
                "metadata": {SPECIAL_TEXT: [1.5, None]},
                "upload_key": data[:9] or None,
            }
            insert_row(images, **row, width=1, height=2, blank=not data)
            last_image_id = connection.scalar(sa.select(sa.func.max(images.c.id)))
            insert_row(crops, image_id=last_image_id, media_type="image/png", data=data)


def create_backup(store, path, **options):
    with open_database(store) as database:
        write_backup(database, build_settings(store), path=path, **{"overwrite": False} | options)
    return path


def restore_backup(store, path, replace=False):
    return restore_from_backup(
        build_settings(store), path=path, replace=replace, entry=Entry("change", "restore")
    )


def read_images(store):
    return fetch_rows(store, sa.select(images, crops).join(crops).order_by(images.c.id))


@pytest.fixture(scope="module")
def original_backup(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    with create_store("sqlite", directory) as store:
        populate_store(store)
        return store, create_backup(store, directory / "backup")


def rewrite_archive(path, output_path, modify_archive, compression=zipfile.ZIP_STORED):
    with (
        zipfile.ZipFile(path) as input_archive,
        zipfile.ZipFile(output_path, "w", compression) as output_archive,
    ):
        members = {name: input_archive.read(name) for name in input_archive.namelist()}
        members = {
            name: json.loads(data) if name.endswith(".json") else data
            for name, data in members.items()
        }
        modify_archive(members, members["manifest.json"])
        for name, data in members.items():
            output_archive.writestr(name, data if isinstance(data, bytes) else json.dumps(data))
    return output_path


def test_values_round_trip_between_the_databases(original_backup, store, tmp_path):
    original_store, path = original_backup
    restore_backup(store, path)
    with create_store("sqlite", tmp_path / "back") as round_trip_store:
        restore_backup(round_trip_store, create_backup(store, tmp_path / "second"))
        assert read_images(original_store) == read_images(store) == read_images(round_trip_store)
        assert (
            len(fetch_rows(round_trip_store, images.select().where(images.c.received_at == NOW)))
            == 3
        )
    with open_database(store) as database, database.write() as connection:
        assert (
            add_image(connection) > 10_000
        )  # Above any id that the first store may have assigned since.


def test_earlier_schema_is_backed_up_unchanged_and_migrated_on_restore(
    original_backup, store, tmp_path
):
    with create_store("sqlite", tmp_path / "old") as old_store:
        populate_store(old_store, "0001")
        restore_backup(store, create_backup(old_store, tmp_path / "backup"))
        assert fetch_rows(old_store, sa.text("SELECT * FROM alembic_version")) == [("0001",)]
    # The migration assigns tracks, which the rows that `populate_store` inserts do not have.
    restored_rows = [row._asdict() for row in read_images(store)]
    assert all(row["track_id"] for row in restored_rows)
    assert [row | {"track_id": None} for row in restored_rows] == [
        row._asdict() for row in read_images(original_backup[0])
    ]
    assert len(fetch_rows(store, audit_entries.select())) == 1


def test_replace_is_opt_in_and_preserves_ids_revocations_and_the_audit_log(store, tmp_path):
    populate_store(store)
    with open_database(store) as database:
        create_key(database, KeyRequest(name="revoked", role="admin"))
        with database.write() as connection:
            connection.exec_driver_sql("CREATE TABLE unrelated AS SELECT 1 AS one")
            job = {"gallery_id": 1, "kind": "train", "queue": "cpu", "settings": {}}
            connection.execute(jobs.insert(), job | {"status": "running", "created_at": NOW})
            store_entries(connection, [Entry("view", "before", outcome="ok")])
        initial_rows, path = read_images(store), create_backup(store, tmp_path / "backup")
        revoke_key(database, name="revoked")
        with database.write() as connection:
            later_image_id = add_image(connection)
            store_entries(connection, [Entry("erase", "after", outcome="ok", erased=2)])
        with pytest.raises(ConflictError, match="in use"):
            restore_backup(store, path, replace=True)
    with pytest.raises(ConflictError, match="--replace"):
        restore_backup(store, path)
    assert len(fetch_rows(store, images.select())) == 4
    assert restore_backup(store, path, replace=True).erasures.images == 2
    assert read_images(store) == initial_rows
    assert fetch_rows(store, sa.text("SELECT * FROM unrelated")) == [(1,)]
    assert fetch_rows(store, sa.select(jobs.c.status)) == [("queued",)]
    assert fetch_rows(store, sa.select(api_keys.c.revoked_at)) != [(None,)]
    assert fetch_rows(store, sa.select(galleries.c.switches)) != [(0,)]
    logged_calls = fetch_rows(store, sa.select(audit_entries.c.call).order_by(audit_entries.c.id))
    assert logged_calls == [("before",), ("after",), ("restore",)]
    with open_database(store) as database, database.write() as connection:
        assert add_image(connection) == later_image_id + 1


def test_restore_ends_sessions(store, tmp_path):
    populate_store(store)
    with open_database(store) as database:
        key = create_key(database, KeyRequest(name="reviewer", role="write")).key
        token = create_session(database, key=key)
        with database.read() as connection:
            assert authenticate_session(connection, token).name == "reviewer"
    restore_backup(store, create_backup(store, tmp_path / "backup"), replace=True)
    with open_database(store) as database, database.read() as connection:
        assert authenticate_session(connection, token) is None
        assert authenticate_key(connection, key).name == "reviewer"


@pytest.mark.parametrize(
    ("modify_archive", "expected_message"),
    [
        (lambda _, manifest: manifest.update(reid_backup=2), "later release"),
        (lambda _, manifest: manifest.update(revision="9999"), "later release"),
        (lambda _, manifest: manifest.update(files=["../outside"]), "damaged"),
        (lambda _, manifest: manifest["tables"].pop("crops"), "tables do not match"),
        (lambda _, manifest: manifest["tables"]["crops"].update(parts=0), "rows of crops"),
        (lambda members, _: members.update({"tables/crops/0.bin": b""}), "values of crops"),
        (lambda members, _: members.pop("manifest.json"), "not a backup"),
    ],
)
def test_invalid_file_is_rejected_before_anything_is_created(
    original_backup, tmp_path, modify_archive, expected_message
):
    path = rewrite_archive(original_backup[1], tmp_path / "bad", modify_archive)
    with pytest.raises(InvalidError, match=expected_message):
        restore_backup({"REID_DATA_DIR": tmp_path / "data"}, path)
    assert list(tmp_path.iterdir()) == [path]


def test_inconsistent_rows_leave_the_database_unchanged(original_backup, store, tmp_path):
    def detach_crop_from_image(members, _):
        members["tables/crops/0.json"][0][0] = 99

    def inject_path_traversal(members, manifest):
        index = manifest["tables"]["models"]["columns"].index("head")
        head = {"kind": "auto", "sha256": "/../../outside", "uses_cameras": False}
        members["tables/models/0.json"][0][index] = json.dumps(head)

    populate_store(store)
    for modify_archive in (detach_crop_from_image, inject_path_traversal):
        with pytest.raises(InvalidError, match="damaged"):
            restore_backup(
                store,
                rewrite_archive(original_backup[1], tmp_path / "bad", modify_archive),
                replace=True,
            )
    assert read_images(store) == read_images(original_backup[0])


@sqlite_only
def test_model_files_are_restored_and_obsolete_files_are_deleted(store, tmp_path):
    directory = build_settings(store).model_store

    def add_model(name):
        files = [directory / f"head-{name * 64}.safetensors", directory / name / NETWORK_FILE]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(name)
        network = NETWORK | {"folder": name}
        head = {"kind": "auto", "sha256": name * 64, "uses_cameras": False}
        row = {"name": name, "extractors": [network], "head": head, "dimension": 4, "cameras": []}
        with open_database(store) as database, database.write() as connection:
            connection.execute(models.insert(), row | {"created_at": NOW})
        return files

    populate_store(store)
    backed_up_files, path = add_model("a"), create_backup(store, tmp_path / "backup")
    later_files, snapshots = add_model("b"), SnapshotDirectory(directory.parent)
    os.close(snapshots.create_snapshot(SnapshotSpec(1, "abc", 4))[1])
    for file in backed_up_files:
        file.write_text("damaged")
    restore_backup(store, path, replace=True)
    assert [file.read_text() for file in backed_up_files] == ["a", "a"]
    assert not any(file.exists() for file in later_files)
    assert snapshots.list_snapshots() == []


def test_a_compressed_file_is_not_inflated(original_backup, tmp_path):
    path = rewrite_archive(
        original_backup[1], tmp_path / "bomb", lambda *_: None, zipfile.ZIP_DEFLATED
    )
    with pytest.raises(InvalidError, match="compressed"), open_verified_archive(path):
        pass


@settings(max_examples=12)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_truncation_or_a_flipped_bit_is_detected(original_backup, tmp_path, fraction, is_truncated):
    data = bytearray(original_backup[1].read_bytes())
    if is_truncated:
        del data[int(fraction * len(data)) :]
    else:
        data[10_000 + int(fraction * 5_000_000)] ^= 1
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(InvalidError, match="damaged"), open_verified_archive(tmp_path / "bad"):
        pass


@sqlite_only
def test_backup_is_private_and_written_atomically(store, tmp_path):
    populate_store(store)
    (directory := tmp_path / "backups").mkdir()
    path = create_backup(store, directory / "backup")
    backup_bytes = path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ConflictError, match="--overwrite"):
        create_backup(store, path)
    with pytest.raises(InvalidError, match="database itself"):
        create_backup(store, build_settings(store).data_dir / "reid.db", overwrite=True)
    with open_database(store) as database, database.write() as connection:
        head = {"kind": "auto", "sha256": "0" * 64, "uses_cameras": False}
        connection.execute(models.update().values(head=head))
    with pytest.raises(NotFoundError, match="is missing its file"):
        create_backup(store, path, overwrite=True)
    assert (list(directory.iterdir()), path.read_bytes()) == ([path], backup_bytes)


def test_restoring_an_old_backup_preserves_api_keys_and_audit_search(store, tmp_path):
    populate_store(store, "0001")
    early_backup = create_backup(store, tmp_path / "early")
    with open_database(store) as database:
        database.migrate_schema()
        for name in ("valid", "revoked"):
            create_key(database, KeyRequest(name=name, role="admin", galleries=["default"]))
        late_backup, salt = (
            create_backup(store, tmp_path / "late"),
            fetch_rows(store, audit_salt.select()),
        )
        revoke_key(database, name="revoked")
        with database.write() as connection:
            store_entries(connection, [Entry("view", "seen", galleries={1: "default"})])
    key_query = sa.select(api_keys.c["name", "gallery_ids"], api_keys.c.revoked_at.is_(None))
    for path in (early_backup, late_backup):
        restore_backup(store, path, replace=True)
        assert sorted(fetch_rows(store, key_query)) == [
            ("revoked", [1], False),
            ("valid", [1], True),
        ]
        assert fetch_rows(store, audit_salt.select()) == salt
        assert fetch_rows(store, sa.select(audit_entries.c.gallery_id).filter_by(call="seen")) == [
            (1,)
        ]


def test_restore_warns_about_an_interrupted_erasure_that_predates_the_backup(store, tmp_path):
    start_time = datetime.now(UTC)

    def log_erasure(*ids):
        erasure_entry = Entry(
            "erase", "POST /erase", at=start_time, images=ids, details={"part": len(ids)}
        )
        with open_database(store) as database, database.write() as connection:
            store_entries(connection, [erasure_entry])

    populate_store(store)
    log_erasure(1)
    path = create_backup(store, tmp_path / "backup")
    log_erasure(2, 3)
    erasures = restore_backup(store, path, replace=True).erasures
    assert (erasures.images, erasures.since) == (2, start_time)


def test_data_directory_in_use_is_not_modified(original_backup, tmp_path):
    store = {"REID_DATA_DIR": tmp_path}
    (job_directory := build_settings(store).job_store / "1").mkdir(parents=True)
    with (
        lock_data_directory_shared(build_settings(store)),
        pytest.raises(ConflictError, match="data directory"),
    ):
        restore_backup(store, original_backup[1])
    assert job_directory.exists()
