"""Retention, holds, and what erasure leaves to be done."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _drop_names_from_plans() -> None:
    checkpoints = sa.table("job_checkpoints", *map(sa.column, ("job_id", "name", "data")))
    plans, connection = checkpoints.c.name == "Plan", op.get_bind()
    for job_id in connection.scalars(sa.select(checkpoints.c.job_id).where(plans)).all():
        which = plans & (checkpoints.c.job_id == job_id)
        plan = json.loads(connection.scalars(sa.select(checkpoints.c.data).where(which)).one())
        data = json.dumps(plan | {"marks": {}})
        connection.execute(checkpoints.update().where(which).values(data=data))


def _trace_models() -> None:
    """Tells each model's own images from those it inherited, and gives imported copies theirs."""
    models = sa.table("models", sa.column("name"), sa.column("training", sa.JSON))
    learned = sa.table("model_images", *map(sa.column, ("model", "image_id", "own")))
    images, jobs = (sa.table(n, *map(sa.column, ("id", "gallery_id"))) for n in ("images", "jobs"))
    training, connection = models.c.training, op.get_bind()
    query = sa.select(
        models.c.name,
        *(training[key].as_integer().label(key) for key in ("job", "images")),
        *(training[key].as_string().label(key) for key in ("fingerprint", "read_at")),
    )
    trained = [one for one in connection.execute(query) if one.fingerprint]
    originals = {(one.fingerprint, one.read_at): one for one in trained if one.job}
    for model in originals.values():
        home = sa.select(jobs.c.gallery_id).where(jobs.c.id == model.job).scalar_subquery()
        elsewhere = sa.exists().where(
            images.c.id == learned.c.image_id, images.c.gallery_id != home
        )
        rows = learned.c.model == model.name
        staying = sa.select(sa.func.count()).select_from(learned).where(rows, ~elsewhere)
        # With too few, a merge has moved its own images, and none can be ruled out.
        if connection.scalar(staying) >= model.images:
            connection.execute(learned.update().where(rows, elsewhere).values(own=sa.false()))
    for copy in trained:
        if not copy.job and (original := originals.get((copy.fingerprint, copy.read_at))):
            same = sa.select(sa.literal(copy.name), learned.c.image_id, learned.c.own)
            same = same.where(learned.c.model == original.name)
            connection.execute(learned.insert().from_select(learned.c.keys(), same))


def _guide_sqlite() -> None:
    """Gives its planner the statistics of many galleries, so that plans are the same at any size.

    With none, it takes every index to be as selective as any other.
    """
    images_sharing = {
        "ix_images_gallery_id_role_id": "1",
        "ix_images_gallery_id_role_revision": "100",
        "ix_images_gallery_id_role_identity": "20",
        "ix_images_gallery_id_role_camera": "500",
        "ix_images_gallery_id_role_track": "20",
        "ix_images_gallery_id_role_captured_at": "2",
        "ix_images_gallery_id_role_received_at": "100",
        "ix_images_camera_summary": "500 20 1 1",
        "sqlite_autoindex_images_1": "1",
    }
    rows = {name: f"1000000 10000 5000 {shares}" for name, shares in images_sharing.items()}
    rows["ix_images_cropless"] = "1000 1000 500 500"
    statistics = sa.table("sqlite_stat1", *map(sa.column, ("tbl", "idx", "stat")))
    op.execute("ANALYZE sqlite_master")  # It makes the table.
    op.execute(statistics.delete().where(statistics.c.tbl == "images"))
    op.bulk_insert(statistics, [{"tbl": "images", "idx": n, "stat": s} for n, s in rows.items()])


def upgrade() -> None:
    # Columns are added in place. A batch would rebuild each table, and forget its highest id.
    op.add_column("galleries", sa.Column("retention_days", sa.Double))
    op.add_column("galleries", sa.Column("probe_retention_days", sa.Double))
    op.add_column(
        "galleries",
        sa.Column("removal_revision", sa.BigInteger, nullable=False, server_default="0"),
    )
    op.add_column(
        "model_images", sa.Column("own", sa.Boolean, nullable=False, server_default=sa.true())
    )
    op.add_column(
        "jobs", sa.Column("lost_images", sa.Boolean, nullable=False, server_default=sa.false())
    )
    place, cropless = ["gallery_id", "role"], sa.text("width = 0")
    for column in ("received_at", "track", "captured_at"):
        op.create_index(f"ix_images_gallery_id_role_{column}", "images", [*place, column])
    op.create_index(
        "ix_images_cropless",
        "images",
        [*place, "width"],
        sqlite_where=cropless,
        postgresql_where=cropless,
    )
    if op.get_bind().dialect.name == "sqlite":
        summary = [*place, "camera", "identity", "captured_at", "received_at"]
        op.create_index("ix_images_camera_summary", "images", summary)
        _guide_sqlite()
    op.create_table(
        "erasures",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("gallery_id", _ID, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "holds",
        sa.Column("id", _ID, primary_key=True),
        sa.Column(
            "gallery_id", _ID, sa.ForeignKey("galleries.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("image_id", _ID, sa.ForeignKey("images.id", ondelete="CASCADE")),
        sa.Column("identity", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.UniqueConstraint("image_id", name="uq_holds_image_id"),
        sa.UniqueConstraint("gallery_id", "identity", name="uq_holds_gallery_id_identity"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "job_outputs",
        sa.Column("job_id", _ID, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
    )
    _drop_names_from_plans()
    _trace_models()
    # What earlier erasures left behind is cleaned up too.
    op.execute("INSERT INTO erasures (gallery_id) SELECT id FROM galleries")
