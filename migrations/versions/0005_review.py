"""Answers about pairs, and suggested identities."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _with(target: str) -> sa.ForeignKey:
    return sa.ForeignKey(target, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "pair_answers",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("first", _ID, _with("images.id"), nullable=False),
        sa.Column("second", _ID, _with("images.id"), nullable=False),
        sa.Column("answer", sa.Text, nullable=False),
        sa.Column("held_out", sa.Boolean, nullable=False),
        sa.Column("answered_at", sa.DateTime, nullable=False),
        sa.UniqueConstraint("first", "second", name="uq_pair_answers_first_second"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_pair_answers_second", "pair_answers", ["second"])
    op.create_table(
        "suggestions",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("gallery_id", _ID, _with("galleries.id"), nullable=False),
        sa.Column("rejected", sa.Boolean, nullable=False),
        sa.Column("score", sa.Float, nullable=False),
        sa.Column("resembles", _ID),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "suggested_images",
        sa.Column("suggestion_id", _ID, _with("suggestions.id"), primary_key=True),
        sa.Column("image_id", _ID, _with("images.id"), primary_key=True),
    )
    op.create_index("ix_suggested_images_image_id", "suggested_images", ["image_id"])
