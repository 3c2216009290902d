"""Tests migrating a database whose schema predates retention."""

import json

import sqlalchemy as sa

from app.database.revisions import upgrade_schema
from app.database.tables import erasures, galleries, job_checkpoints, model_images
from tests.support.stores import fetch_rows, open_database

_VALUES_BY_TYPE = {int: 1, str: "a", bytes: b"\0\1", bool: False, float: 0.5}
_PLAN = {"marks": {"Zebedee": True}, "selected": 4}


def get_sample_value(column):
    if isinstance(column.type, sa.DateTime):
        return sa.func.current_timestamp()
    return ["a"] if isinstance(column.type, sa.JSON) else _VALUES_BY_TYPE[column.type.python_type]


def test_migration_marks_own_training_images_and_copies_them_to_imported_models(store):
    """Images 1 and 2 are in the job's gallery, 3 is in another, and 4 has been erased."""
    old_schema, training_record = (
        sa.MetaData(),
        {"job": 1, "images": 2, "fingerprint": "f", "read_at": "then"},
    )
    training_by_model = {
        "a": (training_record, [1, 2, 3, 4]),
        "copy": (training_record | {"job": None}, []),
        "foreign": (training_record | {"job": None, "read_at": "later"}, []),
        "merged": (training_record | {"fingerprint": "g"}, [3, 4]),
    }
    with open_database(store) as database, database.write() as connection:
        upgrade_schema(connection, "0004")
        old_schema.reflect(connection)

        def insert_row(name, /, **values):
            table = old_schema.tables[name]
            row = {
                column.name: get_sample_value(column)
                for column in table.columns
                if not column.nullable
            }
            connection.execute(table.insert().values(row | values))

        for name, (training, image_ids) in training_by_model.items():
            insert_row("models", name=name, training=training)
            for image_id in image_ids:
                insert_row("model_images", model=name, image_id=image_id)
        for gallery_id in (1, 2):
            insert_row("galleries", id=gallery_id, name=str(gallery_id))
        for image_id, gallery_id in ((1, 1), (2, 1), (3, 2)):
            insert_row("images", id=image_id, gallery_id=gallery_id)
        insert_row("jobs")
    with open_database(store) as database:
        database.migrate_schema()
    expected_rows = {
        (name, image_id, image_id != 3) for name in ("a", "copy") for image_id in (1, 2, 3, 4)
    }
    expected_rows |= {("merged", 3, True), ("merged", 4, True)}
    assert set(fetch_rows(store, model_images.select())) == expected_rows


def test_migration_preserves_every_row_and_reuses_no_id(store):
    old_schema = sa.MetaData()
    with open_database(store) as database, database.write() as connection:
        upgrade_schema(connection, "0004")
        old_schema.reflect(connection)
        tables = [table for table in old_schema.sorted_tables if table.name != "alembic_version"]
        sample_rows = {
            table.name: {column.name: get_sample_value(column) for column in table.columns}
            for table in tables
        }
        del sample_rows["galleries"]["id"]
        for table in tables:
            connection.execute(table.insert().values(sample_rows[table.name]))
        insert_statement = (
            old_schema.tables["galleries"].insert().values(sample_rows["galleries"] | {"name": "b"})
        )
        connection.execute(insert_statement)
        connection.execute(galleries.delete().where(galleries.c.name == "b"))
    initial_rows = [fetch_rows(store, table.select()) for table in tables]
    with open_database(store) as database:
        with database.write() as connection:
            plan = {"job_id": 1, "name": "Plan", "data": json.dumps(_PLAN)}
            connection.execute(job_checkpoints.insert(), plan)
        database.migrate_schema()
        with database.write() as connection:
            delete_statement = (
                job_checkpoints.delete().filter_by(name="Plan").returning(job_checkpoints.c.data)
            )
            assert json.loads(connection.scalar(delete_statement)) == _PLAN | {"marks": {}}
        assert [fetch_rows(store, table.select()) for table in tables] == initial_rows
        with database.write() as connection:
            assert (
                connection.scalar(insert_statement.returning(old_schema.tables["galleries"].c.id))
                == 3
            )
    assert fetch_rows(store, sa.select(galleries.c.retention_days)) == [(None,), (None,)]
    assert fetch_rows(store, sa.select(model_images.c.own)) == [(True,)]
    assert fetch_rows(store, sa.select(erasures.c.gallery_id)) == [(1,)]
