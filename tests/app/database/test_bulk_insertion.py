"""`insert_columns` stores the values that a plain INSERT stores."""

from datetime import UTC, datetime, timedelta, timezone

import sqlalchemy as sa

from app.database.bulk import insert_columns
from app.database.tables import tracks

TIMES = [
    None,
    datetime(2030, 5, 17, 9, 30, tzinfo=UTC),
    datetime(2030, 1, 1, 0, 0, 0, 120, tzinfo=timezone(timedelta(hours=2))),
    datetime.min.replace(tzinfo=UTC),
    datetime.max.replace(tzinfo=UTC),
]


def test_times_and_nulls_equal_those_of_a_plain_insert(application):
    context, _ = application
    shared_values = {"gallery_id": 1, "image_count": 1, "has_conflicting_labels": False}
    columns = {"first_seen": TIMES, "camera": [None] * len(TIMES)}
    rows = [shared_values | {"first_seen": time, "revision": 2} for time in TIMES]
    query = sa.select(sa.cast(tracks.c.first_seen, sa.Text), *tracks.c["camera", "is_pinned"])
    with context.database.write() as connection:
        insert_columns(connection, tracks, columns, shared_values | {"revision": 1})
        connection.execute(tracks.insert(), rows)
        actual, expected = (
            connection.execute(query.filter_by(revision=revision).order_by(tracks.c.id)).all()
            for revision in (1, 2)
        )
    assert len(actual) == len(TIMES)
    assert actual == expected
