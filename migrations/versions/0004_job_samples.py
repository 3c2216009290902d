"""The samples of a style transfer."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "job_samples",
        sa.Column("job_id", _ID, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column(
            "image_id", _ID, sa.ForeignKey("images.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("of_source", sa.Boolean, nullable=False),
        sa.Column("png", sa.LargeBinary, nullable=False),
    )
    op.create_index("ix_job_samples_image_id", "job_samples", ["image_id"])
