"""Other users of the machine can read none of the service's files."""

import os
import sqlite3
import stat
from contextlib import closing

import pytest

from app.registry.storage import Storage
from tests.support.api_calls import draw_person_jpeg, upload_images
from tests.support.jobs import wait_for_success
from tests.support.service import run_reid_checked, run_service
from tests.support.stores import open_database


@pytest.fixture(autouse=True)
def _permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_every_file_that_commands_create_is_private(tmp_path):
    (data_directory := tmp_path / "data").mkdir()
    variables = {
        "REID_DATA_DIR": data_directory,
        "REID_DATABASE_URL": f"sqlite:///{tmp_path}/named.db",
        "REID_STORAGE_URL": (tmp_path / "storage").as_uri(),
        "REID_MODEL": "gog",
        "REID_JOB_NICENESS": 0,
    }
    with run_service(**variables) as service:
        for person in range(4):
            upload_images(
                service.client,
                draw_person_jpeg(person, 0),
                draw_person_jpeg(person, 1),
                identity=f"p{person}",
            )
        body = {"method": "mkssl", "name": "trained"}
        wait_for_success(service.client, service.client.post("/train", json=body))
        run_reid_checked("export", tmp_path / "labels.csv", "--url", service.client.base_url)
        run_reid_checked("models", "export", "trained", tmp_path / "trained.reid", **variables)
        run_reid_checked("backup", tmp_path / "backup.zip", **variables)
        paths = set(tmp_path.rglob("*")) - {data_directory}
        assert {"named.db-wal", "named.db-shm", "jobs", "heads"} <= {path.name for path in paths}
        assert [path for path in paths if path.exists() and get_mode(path) & 0o077] == []


def test_files_created_by_the_first_release_are_restricted(tmp_path):
    directories = [tmp_path / name for name in ("jobs", "models", "storage/checkpoints")]
    for directory in directories:
        directory.mkdir(parents=True)
    (unrelated_file := tmp_path / "notes.txt").touch()
    tmp_path.chmod(0o755)
    with closing(sqlite3.connect(tmp_path / "named.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        files = [tmp_path / f"named.db{suffix}" for suffix in ("", "-wal", "-shm")]
        assert [get_mode(file) for file in files] == [0o644] * 3
        Storage(str(tmp_path / "storage"))
        with open_database(
            {"REID_DATA_DIR": tmp_path, "REID_DATABASE_URL": f"sqlite:///{files[0]}"}
        ):
            assert [get_mode(file) for file in files] == [0o600] * 3
    assert [get_mode(directory) for directory in directories] == [0o700] * 3
    assert (get_mode(tmp_path), get_mode(unrelated_file)) == (0o755, 0o644)


@pytest.mark.parametrize(
    ("root_mode", "expected_modes"), [(0o755, (0o700, 0o600)), (0o775, (0o770, 0o660))]
)
def test_storage_is_shared_only_with_a_group_that_may_write_it(tmp_path, root_mode, expected_modes):
    (root := tmp_path / "storage").mkdir()
    root.chmod(root_mode)
    (file := tmp_path / "head").write_text("weights")
    Storage(root.as_uri()).upload_file(file, "heads/a")
    assert (get_mode(root / "heads"), get_mode(root / "heads/a")) == expected_modes
