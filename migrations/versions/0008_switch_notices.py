"""Gateways load a large gallery's next index before it is switched."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("galleries", sa.Column("next_switches", sa.Integer))
    op.add_column(
        "galleries", sa.Column("loading_beats", sa.BigInteger, nullable=False, server_default="0")
    )
