"""The tables of the web console: sign-in sessions, and the digests of uploaded files."""

import sqlalchemy as sa

from app.database.tables import UtcTime, api_keys, images, schema

console_sessions = sa.Table(
    "console_sessions",
    schema,
    # The SHA-256 of the token in the cookie.
    sa.Column("sha256", sa.LargeBinary, primary_key=True),
    sa.Column("key_id", sa.ForeignKey(api_keys.c.id, ondelete="CASCADE"), nullable=False),
    sa.Column("expires_at", UtcTime, nullable=False),
)

# Unlike `images.upload_key`, a digest depends on neither the camera nor the capture time.
upload_digests = sa.Table(
    "upload_digests",
    schema,
    sa.Column(
        "image_id",
        sa.ForeignKey(images.c.id, ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    sa.Column("sha256", sa.LargeBinary, nullable=False, index=True),
)
