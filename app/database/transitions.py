"""The table of transition models, which hold statistics of camera pairs and nothing per image."""

import sqlalchemy as sa

from app.database.tables import UtcTime, images, schema

_ID = images.c.id.type

transition_models = sa.Table(
    "transition_models",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("model", sa.Text, sa.ForeignKey("models.name"), nullable=False),
    # Null if training fitted it. Otherwise linking did, and it serves only this gallery.
    sa.Column("gallery_id", _ID, sa.ForeignKey("galleries.id", ondelete="CASCADE")),
    sa.Column("created_at", UtcTime, nullable=False),
    # A `TransitionRecord` as JSON.
    sa.Column("data", sa.Text, nullable=False),
    # Covers the lookup of each search, which then reads no `data`.
    sa.Index(None, "model", "gallery_id", "created_at"),
    sqlite_autoincrement=True,
)
