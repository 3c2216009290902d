"""Tracks, people, corrections and events. Each stored image is assigned to a track."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# The previous frame's time plus 10 minutes. SQLite's own arithmetic would drop microseconds.
_GAP_END = {
    "sqlite": "datetime(substr(previous, 1, 19), '+10 minutes') || substr(previous, 20)",
    "postgresql": "previous + interval '10 minutes'",
}
_SAME_NAME = "gallery_id, camera, track, captured_at IS NULL"
# A track takes the lowest id of its images.
_ASSIGN_TRACKS = f"""
    UPDATE images SET track_id = assigned.track_id
    FROM (
        SELECT id, CASE WHEN track IS NULL THEN id
            ELSE min(id) OVER (PARTITION BY {_SAME_NAME}, gap_count) END AS track_id
        FROM (
            SELECT *, sum(CASE WHEN captured_at > {{gap_end}} THEN 1 ELSE 0 END)
                OVER (PARTITION BY {_SAME_NAME} ORDER BY captured_at, id) AS gap_count
            FROM (
                SELECT id, gallery_id, camera, track, captured_at, lag(captured_at)
                    OVER (PARTITION BY {_SAME_NAME} ORDER BY captured_at, id) AS previous
                FROM images
            ) AS ordered
        ) AS numbered
    ) AS assigned
    WHERE images.id = assigned.id
"""
_INSERT_TRACKS = """
    INSERT INTO tracks (
        id, gallery_id, camera, name, first_seen, last_seen, image_count, identity,
        has_conflicting_labels, is_pinned, revision
    )
    SELECT track_id, min(gallery_id), min(camera), min(track), min(captured_at), max(captured_at),
        count(*) FILTER (WHERE role = 'gallery'),
        CASE WHEN min(identity) = max(identity) THEN min(identity) END,
        coalesce(min(identity) <> max(identity), false), false, max(revision)
    FROM images GROUP BY track_id
"""
# See migration 0006: the rows of the index, then those that share each prefix of its columns.
_SQLITE_STATISTICS = {
    "images": {"ix_images_track_id": "1000000 5"},
    "tracks": {
        "ix_tracks_gallery_id_id": "1000000 10000 1",
        "ix_tracks_gallery_id_revision": "1000000 10000 100",
        "ix_tracks_gallery_id_name_last_seen": "1000000 10000 10 1",
        "ix_tracks_gallery_id_person_id": "1000000 10000 10",
        "ix_tracks_person_id_last_seen": "1000000 10 1",
        "ix_tracks_identity": "1000000 10",
    },
}


def _create_reference(name: str, table: str, *, primary_key: bool = False) -> sa.Column[int]:
    foreign_key = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, _ID, foreign_key, nullable=False, primary_key=primary_key)


def _create_tables() -> None:
    op.create_table("people", sa.Column("id", _ID, primary_key=True), sqlite_autoincrement=True)
    op.create_table(
        "tracks",
        sa.Column("id", _ID, primary_key=True),
        _create_reference("gallery_id", "galleries"),
        sa.Column("camera", sa.Text),
        sa.Column("name", sa.Text),
        sa.Column("first_seen", sa.DateTime),
        sa.Column("last_seen", sa.DateTime),
        sa.Column("image_count", sa.Integer, nullable=False),
        sa.Column("identity", sa.Text),
        sa.Column("has_conflicting_labels", sa.Boolean, nullable=False),
        sa.Column("person_id", _ID, sa.ForeignKey("people.id")),
        sa.Column("is_pinned", sa.Boolean, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "person_separations",
        _create_reference("person_id", "people", primary_key=True),
        _create_reference("other_id", "people", primary_key=True),
    )
    op.create_table(
        "person_events",
        sa.Column("id", _ID, primary_key=True),
        _create_reference("gallery_id", "galleries"),
        _create_reference("track_id", "tracks"),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("person_id", _ID, nullable=False),
        sa.Column("merged_id", _ID),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sqlite_autoincrement=True,
    )


def _create_index(table: str, *columns: str, not_null: str | None = None) -> None:
    where = sa.text(f"{not_null} IS NOT NULL") if not_null else None
    name = "_".join(["ix", table, *columns])
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    _create_tables()
    op.add_column("images", sa.Column("track_id", _ID))
    op.add_column("images", sa.Column("track_start", sa.DateTime))
    op.add_column("images", sa.Column("track_end", sa.DateTime))
    op.execute(_ASSIGN_TRACKS.format(gap_end=_GAP_END[dialect]))
    _create_index("images", "track_id")
    op.execute(_INSERT_TRACKS)
    _create_index("tracks", "gallery_id", "id")
    _create_index("tracks", "gallery_id", "revision")
    _create_index("tracks", "gallery_id", "name", "last_seen", not_null="name")
    _create_index("tracks", "gallery_id", "person_id", not_null="person_id")
    _create_index("tracks", "person_id", "last_seen", not_null="person_id")
    _create_index("tracks", "identity", not_null="identity")
    _create_index("person_separations", "other_id")
    _create_index("person_events", "gallery_id", "id")
    _create_index("person_events", "track_id")
    if dialect == "sqlite":
        rows = [
            {"tbl": table, "idx": index, "stat": statistics}
            for table, indexes in _SQLITE_STATISTICS.items()
            for index, statistics in indexes.items()
        ]
        op.bulk_insert(sa.table("sqlite_stat1", *map(sa.column, rows[0])), rows)
    else:
        op.execute("SELECT setval(pg_get_serial_sequence('tracks', 'id'), max(id)) FROM tracks")
        op.execute("ANALYZE images, tracks")
