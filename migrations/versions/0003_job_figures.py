"""The figures of a job's log lines."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("job_lines", sa.Column("figures", sa.JSON))
