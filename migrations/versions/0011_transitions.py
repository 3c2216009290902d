"""Transition models, and comparisons of two models."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TRIAL_IMAGES = "probe", "model_result", "baseline_result"


def _create_cascading_key(target: str) -> sa.ForeignKey:
    return sa.ForeignKey(target, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "transition_models",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("model", sa.Text, sa.ForeignKey("models.name"), nullable=False),
        sa.Column("gallery_id", _ID, _create_cascading_key("galleries.id")),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_transition_models_model_gallery_id_created_at",
        "transition_models",
        ["model", "gallery_id", "created_at"],
    )
    op.create_table(
        "comparisons",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("gallery_id", _ID, _create_cascading_key("galleries.id"), nullable=False),
        sa.Column("model", sa.Text, sa.ForeignKey("models.name"), nullable=False),
        sa.Column("baseline", sa.Text, sa.ForeignKey("models.name"), nullable=False),
        sa.Column("last_image_id", _ID, nullable=False),
        sa.Column("auto_activate", sa.Boolean, nullable=False),
        sa.Column("activation_job", _ID),
        sa.UniqueConstraint(
            "gallery_id", "model", "baseline", name="uq_comparisons_gallery_id_model_baseline"
        ),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "comparison_trials",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("comparison_id", _ID, _create_cascading_key("comparisons.id"), nullable=False),
        *(
            sa.Column(name, _ID, _create_cascading_key("images.id"), nullable=False)
            for name in _TRIAL_IMAGES
        ),
        sqlite_autoincrement=True,
    )
    for name in ("comparison_id", *_TRIAL_IMAGES):
        op.create_index(f"ix_comparison_trials_{name}", "comparison_trials", [name])
