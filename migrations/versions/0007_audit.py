"""The audit log."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "audit_entries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite")),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("address", sa.Text),
        sa.Column("request_id", sa.Text),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("status", sa.Integer),
        sa.Column("gallery_id", sa.BigInteger),
        sa.Column("gallery", sa.Text),
        sa.Column("subjects", sa.Text, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_entries"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_audit_entries_at", "audit_entries", ["at"])
    salt = op.create_table(
        "audit_salt",
        sa.Column("salt", sa.LargeBinary),
        sa.PrimaryKeyConstraint("salt", name="pk_audit_salt"),
    )
    op.bulk_insert(salt, [{"salt": secrets.token_bytes(16)}])
