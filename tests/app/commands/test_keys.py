"""Tests `reid keys`."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from typer.testing import CliRunner

from app.auth.api_keys import create_first_key
from app.commands.keys import cli
from app.database.tables import api_keys, schema
from app.errors import RequestError
from tests.support.api_calls import assert_problem, assert_status, sqlite_only
from tests.support.service import build_auth_headers, run_reid, run_service
from tests.support.stores import fetch_rows, open_database


def run_keys_command(store, *arguments):
    """Run `reid keys` in this process, which avoids a second of startup per call."""
    variables = {"REID_DATABASE_URL": None} | store
    return CliRunner().invoke(cli, arguments, env=variables, catch_exceptions=False).stdout


def test_the_first_key_enables_authentication_permanently(store):
    with run_service(**store, REID_LOCAL_WORKER=False) as service:

        def get_status(key=None):
            return service.client.get("/gallery", headers=build_auth_headers(key)).status_code

        assert get_status() == get_status("ignored") == 200
        [key] = run_keys_command(
            store, "create", "[b]門", "--role", "read", "--gallery", "default"
        ).split()
        assert (get_status(), get_status(key)) == (401, 200)
        assert key[5:] not in repr(fetch_rows(store, sa.select(api_keys))) + run_keys_command(
            store, "list", "--json"
        )
        assert "[b]門" in run_keys_command(store, "list")

        run_keys_command(store, "revoke", "[b]門")
        assert run_keys_command(store, "first") == ""
        assert (get_status(), get_status(key)) == (401, 401)
        new_key_record = json.loads(
            run_keys_command(store, "create", "[b]門", "--role", "write", "--json")
        )
        assert (get_status(key), get_status(new_key_record["key"])) == (401, 200)
        key_records = json.loads(run_keys_command(store, "list", "--json"))
        actual_keys = [
            (item["role"], item["galleries"], bool(item["revoked_at"])) for item in key_records
        ]
        assert actual_keys == [("read", ["default"], True), ("write", None, False)]


@sqlite_only
def test_first_key_on_an_empty_database_allows_a_non_loopback_address(store):
    result = run_reid("keys", "first", **store)
    assert result.returncode == 0, result.stderr
    [key] = result.stdout.split()
    assert key not in result.stderr
    with run_service(key=key, **store, REID_HOST="0.0.0.0", REID_LOCAL_WORKER=False) as service:
        foreign_host = {"host": "reid.example"}
        assert_status(
            service.client.post("/galleries", json={"name": "a"}, headers=foreign_host), 201
        )
        with open_database(store) as database, database.write() as connection:
            connection.execute(api_keys.delete())
        assert_problem(service.client.get("/gallery"), 401)
        with open_database(store) as database, database.write() as connection:
            api_keys.drop(connection)
        assert_problem(service.client.get("/openapi.json"), 503)


def test_concurrent_replicas_create_exactly_one_first_key(store):
    barrier = threading.Barrier(6)

    def start_replica(_):
        with open_database(store) as database:
            database.migrate_schema()
            database.read().close()
            barrier.wait(60)
            return create_first_key(database)

    with ThreadPoolExecutor(barrier.parties) as pool:
        [created_key] = filter(None, pool.map(start_replica, range(barrier.parties)))
    assert fetch_rows(store, sa.select(api_keys.c.name, api_keys.c.role)) == [
        (created_key.name, "admin")
    ]


@sqlite_only
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("create first --role read", "named 'first' already"),
        ("create new --role read --gallery absent", "no gallery named 'absent'"),
        ("revoke absent", "named 'absent'"),
    ],
)
def test_an_error_reports_its_cause_and_changes_nothing(store, arguments, expected_message):
    run_keys_command(store, "first")
    initial_rows = fetch_rows(store, sa.select(api_keys))
    with pytest.raises(RequestError, match=expected_message):
        run_keys_command(store, *arguments.split())
    assert fetch_rows(store, sa.select(api_keys)) == initial_rows


def test_a_database_without_keys_migrates_without_data_loss(store):
    config, old_schema = Config(), sa.MetaData()
    config.set_main_option("script_location", str(files("migrations")))
    values_by_type = {int: 1, str: "a", bytes: b"\0\1", bool: False, float: 0.5}

    def get_sample_value(column):
        if isinstance(column.type, sa.DateTime):
            return sa.func.current_timestamp()
        return (
            ["a"] if isinstance(column.type, sa.JSON) else values_by_type[column.type.python_type]
        )

    with open_database(store) as database, database.write() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        old_schema.reflect(connection)
        tables = [table for table in old_schema.sorted_tables if table.name in schema.tables]
        for table in tables:
            connection.execute(
                table.insert().values(
                    {column: get_sample_value(column) for column in table.columns}
                )
            )
    assert {"images", "crops", "vectors", "jobs"} <= old_schema.tables.keys()
    initial_rows = [fetch_rows(store, table.select()) for table in tables]
    run_keys_command(store, "create", "new", "--role", "read", "--gallery", "a")
    assert [fetch_rows(store, table.select()) for table in tables] == initial_rows
