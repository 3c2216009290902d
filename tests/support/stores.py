"""Creates empty stores and queries their databases."""

import os
import uuid
from contextlib import closing, contextmanager

import sqlalchemy as sa

from app.database.connection import Database
from app.settings import Settings


@contextmanager
def create_store(database, directory):
    """Yield the REID_* variables of an empty store. Niceness 0 avoids starving its jobs."""
    variables = {"REID_DATA_DIR": str(directory), "REID_MODEL": "gog", "REID_JOB_NICENESS": "0"}
    variables["REID_DETECTOR"] = "silhouettes"
    if database == "sqlite":
        yield variables
        return
    server_url, name = sa.make_url(os.environ["REID_TEST_DATABASE_URL"]), f"reid_{uuid.uuid4().hex}"
    engine = sa.create_engine(server_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            url = server_url.set(database=name).render_as_string(hide_password=False)
            yield variables | {"REID_DATABASE_URL": url}
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


def build_settings(store, **overrides):
    url = store.get("REID_DATABASE_URL")
    return Settings(data_dir=store["REID_DATA_DIR"], database_url=url, **overrides)


def open_database(store):
    return closing(Database(build_settings(store)))


def fetch_rows(store, query):
    with open_database(store) as database, database.read() as connection:
        return connection.execute(query).all()
