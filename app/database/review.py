"""Tables of pair answers, suggestions and comparisons. Image deletion cascades to all."""

import sqlalchemy as sa

from app.database.tables import UtcTime, images, schema

_ID = images.c.id.type


def _create_image_column(name: str, **options: bool) -> sa.Column[int]:
    return sa.Column(name, _ID, sa.ForeignKey("images.id", ondelete="CASCADE"), **options)  # type: ignore[arg-type]


pair_answers = sa.Table(
    "pair_answers",
    schema,
    sa.Column("id", _ID, primary_key=True),
    # The lower id first.
    _create_image_column("first", nullable=False),
    _create_image_column("second", nullable=False, index=True),
    sa.Column("answer", sa.Text, nullable=False),
    sa.Column("held_out", sa.Boolean, nullable=False),
    sa.Column("answered_at", UtcTime, nullable=False),
    sa.UniqueConstraint("first", "second"),
    sqlite_autoincrement=True,
)

suggestions = sa.Table(
    "suggestions",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("gallery_id", _ID, sa.ForeignKey("galleries.id", ondelete="CASCADE"), nullable=False),
    # A rejected suggestion is retained, so that it is not suggested again.
    sa.Column("rejected", sa.Boolean, nullable=False, default=False),
    sa.Column("score", sa.Float, nullable=False),
    # The id of a labelled image in the same cluster. Its identity is looked up on read.
    sa.Column("resembles", _ID),
    sqlite_autoincrement=True,
)

suggested_images = sa.Table(
    "suggested_images",
    schema,
    sa.Column(
        "suggestion_id", _ID, sa.ForeignKey("suggestions.id", ondelete="CASCADE"), primary_key=True
    ),
    _create_image_column("image_id", primary_key=True, index=True),
)

# A sequential test of `model` against `baseline`. See `app.services.review.comparisons`.
comparisons = sa.Table(
    "comparisons",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("gallery_id", _ID, sa.ForeignKey("galleries.id", ondelete="CASCADE"), nullable=False),
    sa.Column("model", sa.Text, sa.ForeignKey("models.name"), nullable=False),
    sa.Column("baseline", sa.Text, sa.ForeignKey("models.name"), nullable=False),
    # Images up to this id have been considered as probes.
    sa.Column("last_image_id", _ID, nullable=False),
    sa.Column("auto_activate", sa.Boolean, nullable=False),
    sa.Column("activation_job", _ID),
    sa.UniqueConstraint("gallery_id", "model", "baseline"),
    sqlite_autoincrement=True,
)

# A probe, and the nearest image under each model. Trials are reviewed in order of id.
comparison_trials = sa.Table(
    "comparison_trials",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column(
        "comparison_id",
        _ID,
        sa.ForeignKey("comparisons.id", ondelete="CASCADE"),
        nullable=False,
        index=True,
    ),
    _create_image_column("probe", nullable=False, index=True),
    _create_image_column("model_result", nullable=False, index=True),
    _create_image_column("baseline_result", nullable=False, index=True),
    sqlite_autoincrement=True,
)
