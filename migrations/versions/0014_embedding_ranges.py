"""The ranges of image ids into which a model switch is divided among workers."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "embedding_ranges",
        sa.Column("job_id", _ID),
        sa.Column("first_id", _ID),
        sa.Column("last_id", _ID, nullable=False),
        sa.Column("gallery_id", _ID, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("pending_count", sa.Integer, nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("lease_until", sa.DateTime),
        sa.PrimaryKeyConstraint("job_id", "first_id", name="pk_embedding_ranges"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="fk_embedding_ranges_job_id", ondelete="CASCADE"
        ),
    )
