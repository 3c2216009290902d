"""Tests migrations and database connections."""

import socket
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.database.connection import Database
from app.database.tables import images, schema
from app.errors import ConflictError, InvalidError
from app.settings import Settings
from tests.support.api_calls import assert_problem, assert_status
from tests.support.service import run_reid, run_service

postgresql_only = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


def open_test_database(store, url=None):
    url = url or store.get("REID_DATABASE_URL")
    return closing(Database(Settings(data_dir=store["REID_DATA_DIR"], database_url=url)))


def test_migrations_build_the_schema_and_are_idempotent(store):
    with open_test_database(store) as database:
        database.migrate_schema()
        database.migrate_schema()
        with database.read() as connection:
            changes = compare_metadata(MigrationContext.configure(connection), schema)
        assert changes == []


def test_database_of_a_later_release_is_rejected(store):
    with open_test_database(store) as database:
        database.migrate_schema()
        with database.write() as connection:
            connection.execute(sa.text("UPDATE alembic_version SET version_num = 'future'"))
        with pytest.raises(ConflictError, match="later release"):
            database.migrate_schema()


def test_failed_write_is_rolled_back(store):
    with open_test_database(store) as database:
        database.migrate_schema()
        with pytest.raises(sa.exc.IntegrityError), database.write() as connection:  # noqa: PT012
            connection.execute(sa.text("DELETE FROM alembic_version"))
            connection.execute(sa.text("INSERT INTO crops VALUES (1, 'of no image', '')"))
        with database.read() as connection:
            assert connection.scalar(sa.text("SELECT count(*) FROM alembic_version")) == 1


def test_a_long_read_does_not_block_an_erasure(store):
    with open_test_database(store) as database, ExitStack() as stack:
        database.migrate_schema()
        read_connection = stack.enter_context(database.read())
        read_connection.exec_driver_sql("BEGIN")
        read_connection.execute(images.select()).all()
        with database.write() as connection:
            connection.execute(sa.text("DELETE FROM alembic_version"))
            connection.execute(images.delete())
        with database.read() as connection:
            assert connection.scalar(sa.text("SELECT count(*) FROM alembic_version")) == 0


@postgresql_only
@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "postgresql+psycopg2"])
def test_common_postgresql_url_schemes_are_accepted(store, scheme):
    with open_test_database(
        store, store["REID_DATABASE_URL"].replace("postgresql", scheme, 1)
    ) as database:
        database.migrate_schema()


@postgresql_only
def test_server_default_encoding_and_isolation_are_overridden(store):
    name = sa.make_url(store["REID_DATABASE_URL"]).database
    with open_test_database(store) as database, database.write() as connection:
        for setting in ("client_encoding=SQL_ASCII", "default_transaction_isolation=serializable"):
            connection.exec_driver_sql(f"ALTER DATABASE {name} SET {setting}")
    with open_test_database(store) as database, database.read() as connection:
        assert connection.scalar(sa.select(sa.literal("門"))) == "門"
        assert connection.get_isolation_level() == "READ COMMITTED"


@pytest.mark.parametrize("url", ["mysql:///reid", "sqlite://", "sqlite:///:memory:", "reid.db"])
def test_unsupported_url_is_rejected(tmp_path, url):
    with pytest.raises(InvalidError, match="REID_DATABASE_URL"):
        open_test_database({"REID_DATA_DIR": tmp_path}, url)


def test_unreachable_server_error_omits_the_password(tmp_path):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"postgresql://reid:sesame@127.0.0.1:{unlistening_socket.getsockname()[1]}/reid"
        result = run_reid("models", "list", REID_DATA_DIR=tmp_path, REID_DATABASE_URL=url)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: cannot use the database")
    assert "sesame" not in result.stderr


@postgresql_only
def test_service_recovers_from_an_outage(store):
    url = sa.make_url(store["REID_DATABASE_URL"])
    server_engine = sa.create_engine(url.set(database="postgres"), poolclass=sa.NullPool)

    def execute_statement(statement):
        with server_engine.begin() as connection:
            connection.exec_driver_sql(statement)

    with run_service(**store) as service:
        execute_statement(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS false")
        execute_statement(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            f"WHERE datname = '{url.database}'"
        )
        assert "database is unavailable" in assert_problem(service.client.get("/ready"), 503)
        assert_status(service.client.get("/health"))
        execute_statement(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS true")
        assert assert_status(service.client.get("/ready"))["model"] == "gog"
