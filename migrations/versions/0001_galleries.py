"""Models, galleries, images with their crops and vectors, and jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _refers(table: str, column: str, target: str, on_delete: str | None = None) -> sa.Constraint:
    name = f"fk_{table}_{column}"
    return sa.ForeignKeyConstraint([column], [target], name=name, ondelete=on_delete)


def upgrade() -> None:
    op.create_table(
        "models",
        sa.Column("name", sa.Text),
        sa.Column("extractors", sa.JSON, nullable=False),
        sa.Column("head", sa.JSON),
        sa.Column("dimension", sa.Integer, nullable=False),
        sa.Column("cameras", sa.JSON, nullable=False),
        sa.Column("parent", sa.Text),
        sa.Column("training", sa.JSON),
        sa.Column("removed", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_models"),
    )
    op.create_table(
        "galleries",
        sa.Column("id", ID),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("previous_model", sa.Text),
        sa.Column("next_model", sa.Text),
        sa.Column("switches", sa.Integer, nullable=False),
        sa.Column("camera_renames", sa.JSON, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_galleries"),
        sa.UniqueConstraint("name", name="uq_galleries_name"),
        _refers("galleries", "model", "models.name"),
        _refers("galleries", "previous_model", "models.name"),
        _refers("galleries", "next_model", "models.name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "images",
        sa.Column("id", ID),
        sa.Column("gallery_id", ID, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("upload_key", sa.LargeBinary),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("filename", sa.Text, nullable=False),
        sa.Column("external_id", sa.Text),
        sa.Column("identity", sa.Text),
        sa.Column("camera", sa.Text),
        sa.Column("track", sa.Text),
        sa.Column("captured_at", sa.DateTime),
        sa.Column("received_at", sa.DateTime, nullable=False),
        sa.Column("box", sa.JSON),
        sa.Column("width", sa.Integer, nullable=False),
        sa.Column("height", sa.Integer, nullable=False),
        sa.Column("blank", sa.Boolean, nullable=False),
        sa.Column("metadata", sa.JSON),
        sa.PrimaryKeyConstraint("id", name="pk_images"),
        sa.UniqueConstraint(
            "gallery_id", "role", "upload_key", name="uq_images_gallery_id_role_upload_key"
        ),
        _refers("images", "gallery_id", "galleries.id"),
        sqlite_autoincrement=True,
    )
    for column in ("id", "revision", "identity", "camera"):
        op.create_index(
            f"ix_images_gallery_id_role_{column}", "images", ["gallery_id", "role", column]
        )
    op.create_table(
        "crops",
        sa.Column("image_id", ID, autoincrement=False),
        sa.Column("media_type", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("image_id", name="pk_crops"),
        _refers("crops", "image_id", "images.id", "CASCADE"),
    )
    op.create_table(
        "vectors",
        sa.Column("image_id", ID),
        sa.Column("model", sa.Text),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("image_id", "model", name="pk_vectors"),
        _refers("vectors", "image_id", "images.id", "CASCADE"),
        _refers("vectors", "model", "models.name"),
    )
    op.create_table(
        "removals",
        sa.Column("gallery_id", ID),
        sa.Column("revision", sa.BigInteger),
        sa.Column("image_id", ID),
        sa.PrimaryKeyConstraint("gallery_id", "revision", "image_id", name="pk_removals"),
        _refers("removals", "gallery_id", "galleries.id", "CASCADE"),
    )
    op.create_table(
        "model_images",
        sa.Column("model", sa.Text),
        sa.Column("image_id", ID),
        sa.PrimaryKeyConstraint("model", "image_id", name="pk_model_images"),
        _refers("model_images", "model", "models.name"),
    )
    op.create_table(
        "identity_marks",
        sa.Column("gallery_id", ID),
        sa.Column("identity", sa.Text),
        sa.Column("held_out", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("gallery_id", "identity", name="pk_identity_marks"),
        _refers("identity_marks", "gallery_id", "galleries.id", "CASCADE"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", ID),
        sa.Column("gallery_id", ID, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("cancel_requested", sa.Boolean, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("losses", sa.Integer, nullable=False),
        sa.Column("lease_until", sa.DateTime),
        sa.Column("announced_at", sa.DateTime),
        sa.Column("progress", sa.Float, nullable=False),
        sa.Column("stage", sa.Text),
        sa.Column("seconds_left", sa.Float),
        sa.Column("switching_to", sa.Text),
        sa.Column("result", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("started_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_jobs_status", "jobs", ["status"])
    op.create_table(
        "job_checkpoints",
        sa.Column("job_id", ID),
        sa.Column("name", sa.Text),
        sa.Column("data", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "name", name="pk_job_checkpoints"),
        _refers("job_checkpoints", "job_id", "jobs.id", "CASCADE"),
    )
    op.create_table(
        "job_lines",
        sa.Column("id", ID),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_job_lines"),
        _refers("job_lines", "job_id", "jobs.id", "CASCADE"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_job_lines_job_id_id", "job_lines", ["job_id", "id"])
