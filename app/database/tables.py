"""The schema. Every change here needs a migration."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from models.arrays import Floats

schema = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite autoincrements only a column declared INTEGER, which has 64 bits there.
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class UtcTime(sa.TypeDecorator[datetime]):
    """A UTC datetime, stored without a time zone because SQLite would drop it."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def pack_vector(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


def unpack_vectors(packed_vectors: list[bytes]) -> Floats:
    return np.frombuffer(b"".join(packed_vectors), dtype="<f4").reshape(len(packed_vectors), -1)


models = sa.Table(
    "models",
    schema,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("extractors", sa.JSON, nullable=False),
    sa.Column("head", sa.JSON(none_as_null=True)),
    sa.Column("dimension", sa.Integer, nullable=False),
    # The cameras that the model was fitted to. Empty if it ignores cameras.
    sa.Column("cameras", sa.JSON, nullable=False),
    sa.Column("parent", sa.Text),
    sa.Column("training", sa.JSON(none_as_null=True)),
    # The row is retained, so that a name is never reused for another model.
    sa.Column("removed", sa.Boolean, nullable=False, default=False),
    sa.Column("created_at", UtcTime, nullable=False),
)

# The images that a model or its ancestors were trained on, erased ones included.
model_images = sa.Table(
    "model_images",
    schema,
    sa.Column("model", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
    sa.Column("image_id", _ID, primary_key=True),
    # False if only an ancestor was trained on the image.
    sa.Column("own", sa.Boolean, nullable=False, server_default=sa.true()),
)

galleries = sa.Table(
    "galleries",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("model", sa.Text, sa.ForeignKey("models.name"), nullable=False),
    sa.Column("previous_model", sa.Text, sa.ForeignKey("models.name")),
    # Set during a switch, when uploads are embedded by both models.
    sa.Column("next_model", sa.Text, sa.ForeignKey("models.name")),
    # Changes with each switch. An index or a snapshot serves one value of it.
    sa.Column("switches", sa.Integer, nullable=False, default=0),
    # [old name, new name, time], oldest first. Models still refer to a camera by its old name.
    sa.Column("camera_renames", sa.JSON, nullable=False, default=[]),
    # Counts writes. A writer holds this row's lock, so revisions commit in order, unlike ids.
    sa.Column("revision", sa.BigInteger, nullable=False, default=0),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("retention_days", sa.Double),
    sa.Column("probe_retention_days", sa.Double),
    # The last revision that removed images. Each replica purges its caches up to it.
    sa.Column("removal_revision", sa.BigInteger, nullable=False, server_default="0"),
    # See `app.search.sync.preloading`. `next_switches` is valid only with a `next_model`.
    sa.Column("next_switches", sa.Integer),
    sa.Column("loading_beats", sa.BigInteger, nullable=False, server_default="0"),
    sqlite_autoincrement=True,
)

images = sa.Table(
    "images",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("gallery_id", _ID, sa.ForeignKey("galleries.id"), nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("upload_key", sa.LargeBinary),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("filename", sa.Text, nullable=False),
    sa.Column("external_id", sa.Text),
    sa.Column("identity", sa.Text),
    sa.Column("camera", sa.Text),
    sa.Column("track", sa.Text),
    sa.Column("captured_at", UtcTime),
    sa.Column("received_at", UtcTime, nullable=False),
    sa.Column("box", sa.JSON(none_as_null=True)),
    sa.Column("width", sa.Integer, nullable=False),
    sa.Column("height", sa.Integer, nullable=False),
    sa.Column("blank", sa.Boolean, nullable=False),
    sa.Column("metadata", sa.JSON(none_as_null=True)),
    # Set by `app.database.track_assignment`. No foreign key, as adding one rebuilds the table.
    sa.Column("track_id", _ID, index=True),
    # The extent of the image's track according to its upload, which may store only some frames.
    sa.Column("track_start", UtcTime),
    sa.Column("track_end", UtcTime),
    # A new index also needs a row of statistics in SQLite, like those of migration 0006.
    sa.UniqueConstraint("gallery_id", "role", "upload_key"),
    sa.Index(None, "gallery_id", "role", "id"),
    sa.Index(None, "gallery_id", "role", "revision"),
    sa.Index(None, "gallery_id", "role", "identity"),
    sa.Index(None, "gallery_id", "role", "camera"),
    sa.Index(None, "gallery_id", "role", "received_at"),
    sa.Index(None, "gallery_id", "role", "track"),
    sa.Index(None, "gallery_id", "role", "captured_at"),
    # Vector-only images.
    sa.Index(
        "ix_images_cropless",
        *("gallery_id", "role", "width"),
        sqlite_where=sa.text("width = 0"),
        postgresql_where=sa.text("width = 0"),
    ),
    sqlite_autoincrement=True,
)


def _create_partial_index(*columns: str, not_null: str) -> sa.Index:
    where = sa.text(f"{not_null} IS NOT NULL")
    return sa.Index(None, *columns, sqlite_where=where, postgresql_where=where)


def _create_reference(name: str, table: str, **options: Any) -> sa.Column[int]:
    foreign_key = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, _ID, foreign_key, nullable=False, **options)


# A person is only an id. Its gallery, identity and times are those of its tracks.
people = sa.Table(
    "people", schema, sa.Column("id", _ID, primary_key=True), sqlite_autoincrement=True
)

# A summary of each track's stored images, expired ones included. See `app.database.tracks`.
tracks = sa.Table(
    "tracks",
    schema,
    sa.Column("id", _ID, primary_key=True),
    _create_reference("gallery_id", "galleries"),
    sa.Column("camera", sa.Text),
    # Null for the track of one image that has no track name.
    sa.Column("name", sa.Text),
    sa.Column("first_seen", UtcTime),
    sa.Column("last_seen", UtcTime),
    # Gallery images only. A track that has only probes is not listed, and has no person.
    sa.Column("image_count", sa.Integer, nullable=False),
    # Null if its images have no identity, or more than one.
    sa.Column("identity", sa.Text),
    sa.Column("has_conflicting_labels", sa.Boolean, nullable=False),
    sa.Column("person_id", _ID, sa.ForeignKey("people.id")),
    # Set by a user's correction. Linking never separates the pinned tracks of a person.
    sa.Column("is_pinned", sa.Boolean, nullable=False, default=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Index(None, "gallery_id", "id"),
    sa.Index(None, "gallery_id", "revision"),
    _create_partial_index("gallery_id", "name", "last_seen", not_null="name"),
    _create_partial_index("gallery_id", "person_id", not_null="person_id"),
    _create_partial_index("person_id", "last_seen", not_null="person_id"),
    _create_partial_index("identity", not_null="identity"),
    sqlite_autoincrement=True,
)

# The people that a user has split, which linking never joins. A pair is stored in both orders.
person_separations = sa.Table(
    "person_separations",
    schema,
    _create_reference("person_id", "people", primary_key=True),
    _create_reference("other_id", "people", primary_key=True, index=True),
)

# Inserted under the gallery's lock, so the ids of one gallery commit in order. An event has
# no names or capture times: they are read from its track, with which it is erased.
person_events = sa.Table(
    "person_events",
    schema,
    sa.Column("id", _ID, primary_key=True),
    _create_reference("gallery_id", "galleries"),
    _create_reference("track_id", "tracks", index=True),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("person_id", _ID, nullable=False),
    sa.Column("merged_id", _ID),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Index(None, "gallery_id", "id"),
    sqlite_autoincrement=True,
)

crops = sa.Table(
    "crops",
    schema,
    sa.Column("image_id", _ID, sa.ForeignKey("images.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("media_type", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

vectors = sa.Table(
    "vectors",
    schema,
    sa.Column("image_id", _ID, sa.ForeignKey("images.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("model", sa.Text, sa.ForeignKey("models.name"), primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# The log of images removed from each gallery, which indexes replay.
removals = sa.Table(
    "removals",
    schema,
    sa.Column(
        "gallery_id", _ID, sa.ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("revision", sa.BigInteger, primary_key=True),
    sa.Column("image_id", _ID, primary_key=True),
)

# Pending cleanups. A row commits with an erasure, and is deleted after its cleanup.
erasures = sa.Table(
    "erasures",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("gallery_id", _ID, nullable=False),
    sqlite_autoincrement=True,
)

# A merge, rename or erasure in progress. See `app.services.erasure.gallery_reservations`.
bulk_operations = sa.Table(
    "bulk_operations",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("parameters", sa.JSON(none_as_null=True)),
    sa.Column("caller", sa.JSON, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("lease_until", UtcTime, nullable=False),
    sqlite_autoincrement=True,
)

gallery_reservations = sa.Table(
    "gallery_reservations",
    schema,
    # No foreign key: an operation can drop a gallery that it has reserved.
    sa.Column("gallery_id", _ID, primary_key=True, autoincrement=False),
    sa.Column(
        "operation_id", _ID, sa.ForeignKey("bulk_operations.id", ondelete="CASCADE"), nullable=False
    ),
)

# The name that each track has in the target of a gallery merge in progress.
merged_tracks = sa.Table(
    "merged_tracks",
    schema,
    sa.Column(
        "operation_id",
        _ID,
        sa.ForeignKey("bulk_operations.id", ondelete="CASCADE"),
        primary_key=True,
    ),
    # A hash of the source gallery, camera and track, which may exceed an index entry's size.
    sa.Column("source_digest", sa.LargeBinary, primary_key=True),
    sa.Column("track", sa.Text, nullable=False),
)

# A hold exempts one image, or every image of one identity, from expiry and erasure.
holds = sa.Table(
    "holds",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("gallery_id", _ID, sa.ForeignKey("galleries.id", ondelete="CASCADE"), nullable=False),
    sa.Column("image_id", _ID, sa.ForeignKey("images.id", ondelete="CASCADE"), unique=True),
    sa.Column("identity", sa.Text),
    sa.Column("reason", sa.Text),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.UniqueConstraint("gallery_id", "identity"),
    sqlite_autoincrement=True,
)

# Each identity's holdout assignment, fixed by the first training job that selects it.
identity_marks = sa.Table(
    "identity_marks",
    schema,
    sa.Column(
        "gallery_id", _ID, sa.ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("identity", sa.Text, primary_key=True),
    sa.Column("held_out", sa.Boolean, nullable=False),
)

jobs = sa.Table(
    "jobs",
    schema,
    sa.Column("id", _ID, primary_key=True),
    # No foreign key: a job locks its own row before its gallery's, and a cascade would not.
    sa.Column("gallery_id", _ID, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("queue", sa.Text, nullable=False),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("cancel_requested", sa.Boolean, nullable=False, default=False),
    # A fencing token, incremented by each claim. A worker can write only while it has this value.
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("losses", sa.Integer, nullable=False, default=0),
    sa.Column("lease_until", UtcTime),
    sa.Column("announced_at", UtcTime),
    sa.Column("progress", sa.Float, nullable=False, default=0.0),
    sa.Column("stage", sa.Text),
    sa.Column("seconds_left", sa.Float),
    sa.Column("switching_to", sa.Text),
    sa.Column("result", sa.JSON(none_as_null=True)),
    sa.Column("error", sa.Text),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("started_at", UtcTime),
    sa.Column("finished_at", UtcTime),
    # Set when an image of its plan is erased. The job then stores no descriptor files.
    sa.Column("lost_images", sa.Boolean, nullable=False, server_default=sa.false()),
    sqlite_autoincrement=True,
)

job_checkpoints = sa.Table(
    "job_checkpoints",
    schema,
    sa.Column("job_id", _ID, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("data", sa.Text, nullable=False),
)

# The unfinished parts of a job's model switch. See `app.database.embedding_ranges`.
embedding_ranges = sa.Table(
    "embedding_ranges",
    schema,
    _create_reference("job_id", "jobs", primary_key=True),
    sa.Column("first_id", _ID, primary_key=True),
    sa.Column("last_id", _ID, nullable=False),
    sa.Column("gallery_id", _ID, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("pending_count", sa.Integer, nullable=False),
    sa.Column("owner", sa.Text),
    sa.Column("lease_until", UtcTime),
)

# The heads and networks that jobs began to store, which distinguishes orphaned files from
# those of another database. Rows are retained after the job is deleted.
job_outputs = sa.Table(
    "job_outputs",
    schema,
    sa.Column("job_id", _ID, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
)

job_lines = sa.Table(
    "job_lines",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("job_id", _ID, sa.ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    sa.Column("at", UtcTime, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("figures", sa.JSON(none_as_null=True)),
    sa.Index(None, "job_id", "id"),
    sqlite_autoincrement=True,
)

# Style-transferred copies of images, erased with them. Sample sheets are rendered on request.
job_samples = sa.Table(
    "job_samples",
    schema,
    sa.Column("job_id", _ID, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("step", sa.Integer, primary_key=True),
    sa.Column("image_id", _ID, sa.ForeignKey("images.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("of_source", sa.Boolean, nullable=False),
    sa.Column("png", sa.LargeBinary, nullable=False),
    sa.Index(None, "image_id"),
)

# A revoked key's row is retained: authentication is off only while this table is empty.
api_keys = sa.Table(
    "api_keys",
    schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("sha256", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("role", sa.Text, nullable=False),
    # May include erased galleries. Null grants access to every gallery.
    sa.Column("gallery_ids", sa.JSON(none_as_null=True)),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("revoked_at", UtcTime),
    sa.Index(
        None,
        "name",
        unique=True,
        sqlite_where=sa.text("revoked_at IS NULL"),
        postgresql_where=sa.text("revoked_at IS NULL"),
    ),
    sqlite_autoincrement=True,
)

# A worker with a usable GPU renews its row for as long as it runs.
gpu_workers = sa.Table(
    "gpu_workers",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("expires_at", UtcTime, nullable=False),
)
