"""Tests `reid audit` and the audit entries that commands create."""

import csv
import io
import json
import subprocess
import sys

from app.audit.entry import Entry
from app.database.audit import store_entries
from tests.support.api_calls import sqlite_only
from tests.support.service import run_reid, run_reid_checked
from tests.support.stores import open_database


@sqlite_only
def test_commands_are_logged_and_names_are_escaped(store):
    key = run_reid_checked("keys", "create", "me", "--role", "read", **store).strip()
    assert run_reid("keys", "revoke", "nobody", **store).returncode == 1
    with open_database(store) as database, database.write() as connection:
        store_entries(connection, [Entry("view", "GET /gallery", "=1+1\x1b[31m", images=[1, 234])])
    output = run_reid_checked("audit", "--json", "--action", "change", **store)
    assert key not in output
    assert [
        (entry["call"], entry["key"], entry["outcome"], entry["details"]["name"])
        for entry in json.loads(output)
    ] == [
        ("reid keys revoke", "local", "refused", "nobody"),
        ("reid keys create", "local", "ok", "me"),
    ]
    [row] = csv.DictReader(
        io.StringIO(run_reid_checked("audit", "--csv", "-", "--image", 234, **store))
    )
    assert (row["key"][:5], row["images"]) == ("'=1+1", "1 234")
    table = run_reid_checked("audit", **store)
    assert "reid audit" in table
    assert "\x1b" not in table


def test_read_only_command_imports_no_compiler_or_migrations(tmp_path):
    run_reid_checked("jobs", "list", REID_DATA_DIR=tmp_path)
    result = run_reid("jobs", "list", REID_DATA_DIR=tmp_path, PYTHONPROFILEIMPORTTIME=1)
    loaded_modules = {line.split()[-1] for line in result.stderr.splitlines()}
    assert loaded_modules & {"sqlalchemy", "alembic", "numba", "scipy.sparse", "faiss"} == {
        "sqlalchemy"
    }


def test_command_list_imports_no_command_modules():
    script = (
        "import atexit, sys; from app.commands.main import main; sys.argv[1:] = ['--help'];"
        "atexit.register(lambda: print({'numpy', 'sqlalchemy'} & set(sys.modules))); main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "restore" in output
    assert output.endswith("set()\n")
