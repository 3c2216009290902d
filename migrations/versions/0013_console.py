"""The console's sign-in sessions, and the digests of the files that it uploads."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "console_sessions",
        sa.Column("sha256", sa.LargeBinary),
        sa.Column("key_id", _ID, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_console_sessions"),
        sa.ForeignKeyConstraint(
            ["key_id"], ["api_keys.id"], name="fk_console_sessions_key_id", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "upload_digests",
        sa.Column("image_id", _ID, autoincrement=False),
        sa.Column("sha256", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("image_id", name="pk_upload_digests"),
        sa.ForeignKeyConstraint(
            ["image_id"], ["images.id"], name="fk_upload_digests_image_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_upload_digests_sha256", "upload_digests", ["sha256"])
