"""Durable records of bulk operations, so that they exclude each other and survive a crash."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _build_operation_column(table: str) -> sa.Column[int]:
    foreign_key = sa.ForeignKey(
        "bulk_operations.id", ondelete="CASCADE", name=f"fk_{table}_operation_id"
    )
    return sa.Column("operation_id", _ID, foreign_key, nullable=False)


def upgrade() -> None:
    op.create_table(
        "bulk_operations",
        sa.Column("id", _ID),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("parameters", sa.JSON(none_as_null=True)),
        sa.Column("caller", sa.JSON, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("lease_until", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_bulk_operations"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "gallery_reservations",
        sa.Column("gallery_id", _ID, autoincrement=False),
        _build_operation_column("gallery_reservations"),
        sa.PrimaryKeyConstraint("gallery_id", name="pk_gallery_reservations"),
    )
    op.create_table(
        "merged_tracks",
        _build_operation_column("merged_tracks"),
        sa.Column("source_digest", sa.LargeBinary),
        sa.Column("track", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("operation_id", "source_digest", name="pk_merged_tracks"),
    )
