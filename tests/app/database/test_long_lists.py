"""Tests queries whose value lists exceed the bound parameter limit."""

import sqlite3

import pytest
import sqlalchemy as sa

from app.database.long_lists import MAX_PARAMETER_COUNT
from tests.support.api_calls import draw_person_jpeg, upload_images
from tests.support.jobs import wait_for_success
from tests.support.stores import open_database

ABSENT_NAMES = [f"n{index}" for index in range(70_000)]
NAMES = ["ada", "007", "7", "門😀", "a'b\"c\\", "?, ?", "%(x)s", "{a,b}", "NULL"]


@pytest.fixture
def connection(store):
    with open_database(store) as database, database.write() as connection:
        if database.file:  # SQLite's default, which some distributions raise.
            limit = sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER
            connection.connection.driver_connection.setlimit(limit, MAX_PARAMETER_COUNT)
        yield connection


def test_long_lists_select_the_same_rows_as_short_ones(connection):
    columns = sa.Column("id", sa.BigInteger), sa.Column("name", sa.String(200))
    table = sa.Table("people", sa.MetaData(), *columns)
    table.create(connection)
    rows = [{"id": index, "name": name} for index, name in enumerate([*NAMES, None])]
    connection.execute(table.insert(), rows)

    def select_ids(*conditions):
        return sorted(connection.scalars(sa.select(table.c.id).where(*conditions)))

    names = [*ABSENT_NAMES, *NAMES[1:2], *NAMES[3:]]
    is_named = table.c.name.in_(names)
    assert select_ids(is_named) == [1, 3, 4, 5, 6, 7, 8]
    assert select_ids(table.c.name.not_in(names)) == [0, 2]
    assert select_ids(table.c.id.in_([2**40, *range(8, 70_000)])) == [8, 9]
    assert select_ids(
        table.c.id > 1,
        is_named,
        table.c.id.not_in([3]),
        table.c.id.in_([1, 3, 4, 5, 8]),
        table.c.id.not_in([]),
        table.c.id < 8,
        is_named,
    ) == [4, 5]
    assert connection.execute(table.update().where(is_named).values(name="x")).rowcount == 7


def test_job_accepts_70000_identities(api):
    for person, identity in enumerate(["ada", "bob", "eve"]):
        upload_images(
            api, draw_person_jpeg(person, 0), draw_person_jpeg(person, 1), identity=identity
        )
    response = api.post("/evaluate", json={"identity": [*ABSENT_NAMES, "ada", "bob"]})
    assert wait_for_success(api, response)["result"]["queries"] == 4
