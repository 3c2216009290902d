"""Drops SQLite's covering index for camera counts, which slowed every insertion and erasure."""

from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.drop_index("ix_images_camera_summary", if_exists=True)
