"""`reid restore --replace` preserves holds, and never deletes an image that is on hold."""

import pytest
import sqlalchemy as sa

from app.database.holds import is_on_hold
from app.database.tables import galleries, holds, images
from app.errors import ConflictError
from tests.app.services.backup.test_restoration import (
    NOW,
    add_image,
    create_backup,
    populate_store,
    read_images,
    restore_backup,
)
from tests.support.stores import create_store, fetch_rows, open_database


def insert_hold(connection, **values):
    connection.execute(holds.insert().values(gallery_id=1, created_at=NOW, **values))


def test_holds_created_after_the_backup_are_preserved(store, tmp_path):
    populate_store(store)
    with open_database(store) as database, database.write() as connection:
        ann_id = add_image(connection, identity="ann")
        insert_hold(connection, image_id=3, reason="before")
    path = create_backup(store, tmp_path / "backup")
    with open_database(store) as database, database.write() as connection:
        connection.execute(images.update().where(images.c.id == 2).values(identity="ann"))
        insert_hold(connection, identity="ann", reason="identity")
        insert_hold(connection, image_id=1, reason="image")
    for _ in range(2):
        restore_backup(store, path, replace=True)
        assert set(fetch_rows(store, sa.select(*holds.c["image_id", "identity", "reason"]))) == {
            (1, None, "image"),
            (2, None, "identity"),  # It has no identity in the backup.
            (3, None, "before"),
            (None, "ann", "identity"),
        }
        assert set(fetch_rows(store, sa.select(images.c.id).where(is_on_hold()))) == {
            (1,),
            (2,),
            (3,),
            (ann_id,),
        }


@pytest.mark.parametrize("subject", [{"image_id": 4}, {"identity": "ann"}])
def test_restore_aborts_if_an_image_on_hold_is_missing_from_the_backup(store, tmp_path, subject):
    populate_store(store)
    path = create_backup(store, tmp_path / "backup")
    with open_database(store) as database, database.write() as connection:
        add_image(connection, identity="ann")
        insert_hold(connection, **subject)
    expected = (
        read_images(store),
        fetch_rows(store, images.select()),
        fetch_rows(store, holds.select()),
    )
    with pytest.raises(ConflictError, match=r"lacks 1 of the images on hold .*ids: 4\)"):
        restore_backup(store, path, replace=True)
    assert (
        read_images(store),
        fetch_rows(store, images.select()),
        fetch_rows(store, holds.select()),
    ) == expected


def test_same_id_in_another_service_does_not_match_the_image_on_hold(store, tmp_path):
    with create_store("sqlite", tmp_path / "other") as other_store:
        populate_store(other_store)
        path = create_backup(other_store, tmp_path / "backup")
    populate_store(store)
    with open_database(store) as database, database.write() as connection:
        insert_hold(connection, image_id=1)
    with pytest.raises(ConflictError, match="lacks 1 of"):
        restore_backup(store, path, replace=True)


@pytest.mark.parametrize(
    ("current_retention", "expected"), [((365, 1), (365, 7)), ((None, 9), (None, 9))]
)
def test_longer_retention_is_preserved(store, tmp_path, current_retention, expected):
    def set_retention(days, probe_days):
        with open_database(store) as database, database.write() as connection:
            values = {"retention_days": days, "probe_retention_days": probe_days}
            connection.execute(galleries.update().values(values))

    populate_store(store)
    set_retention(30, 7)
    path = create_backup(store, tmp_path / "backup")
    set_retention(*current_retention)
    restore_backup(store, path, replace=True)
    query = sa.select(galleries.c.retention_days, galleries.c.probe_retention_days)
    assert fetch_rows(store, query) == [expected]
