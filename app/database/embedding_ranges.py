"""The ranges of image ids into which a job divides a model switch, and the leases on them.

The job's own process embeds ranges until none is left, so it needs no other worker. Idle workers
run *assistant* processes, which claim ranges too. Every write of either locks the job's row through
`LeasedDatabase`, which serializes the claims.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from app.database.jobs import UNFINISHED_STATUSES, Lease, LeaseLostError, compute_expiry
from app.database.tables import embedding_ranges, jobs
from app.runtime.batching import iterate_batches

# The owner of the job's own range, which has no expiry and passes to the job's next attempt.
_JOB_OWNER = "job"
# Small ranges balance the load, and large ones keep the embedding pipeline full.
_TARGET_RANGE_COUNT = 64
_MIN_RANGE_SIZE = 256
_MAX_RANGE_SIZE = 2048

_columns = embedding_ranges.c


@dataclass(frozen=True)
class AssistantLease:
    """The lease of the assistant `owner`. It remains valid while the job is requeued."""

    job_id: int
    owner: str

    @property
    def active_job_query(self) -> sa.Select[int]:
        is_active = jobs.c.status.in_(UNFINISHED_STATUSES) & ~jobs.c.cancel_requested
        return sa.select(jobs.c.id).where(jobs.c.id == self.job_id, is_active)

    def renew(self, connection: sa.Connection, seconds: float) -> None:
        update = embedding_ranges.update().filter_by(job_id=self.job_id, owner=self.owner)
        connection.execute(update.values(lease_until=compute_expiry(seconds)))

    def release(self, connection: sa.Connection) -> None:
        update = embedding_ranges.update().filter_by(job_id=self.job_id, owner=self.owner)
        connection.execute(update.values(owner=None, lease_until=None))


def _is_claimable() -> sa.ColumnElement[bool]:
    return _columns.owner.is_(None) | (_columns.lease_until < datetime.now(UTC))


@dataclass(frozen=True)
class SwitchRanges:
    """The ranges of one gallery's switch, as accessed by `owner`, which has at most one at a time.

    A job may switch several galleries in turn.
    """

    job_id: int
    gallery_id: int
    model: str
    owner: str = _JOB_OWNER

    @property
    def _is_in_switch(self) -> sa.ColumnElement[bool]:
        is_of_gallery = (_columns.job_id == self.job_id) & (_columns.gallery_id == self.gallery_id)
        return is_of_gallery & (_columns.model == self.model)

    @property
    def _is_owned(self) -> sa.ColumnElement[bool]:
        return self._is_in_switch & (_columns.owner == self.owner)

    def insert_ranges(self, connection: sa.Connection, sorted_ids: Sequence[int]) -> None:
        """Replace the job's ranges with those of `sorted_ids`."""
        connection.execute(embedding_ranges.delete().filter_by(job_id=self.job_id))
        size = min(max(len(sorted_ids) // _TARGET_RANGE_COUNT, _MIN_RANGE_SIZE), _MAX_RANGE_SIZE)
        rows = [
            {"first_id": ids[0], "last_id": ids[-1], "pending_count": len(ids)}
            for ids in iterate_batches(sorted_ids, size)
        ]
        if rows:
            key = {"job_id": self.job_id, "gallery_id": self.gallery_id, "model": self.model}
            connection.execute(embedding_ranges.insert().values(key), rows)
            self.claim_range(connection, 0)  # So that a switch with one range starts no assistant.

    def count_pending_images(self, connection: sa.Connection) -> int | None:
        """Return the number of images left in the ranges, or None if no range is left."""
        query = sa.select(sa.func.sum(_columns.pending_count)).where(self._is_in_switch)
        count: int | None = connection.scalar(query)
        return count

    def claim_range(self, connection: sa.Connection, seconds: float) -> tuple[int, int] | None:
        """Return the first and last id of the range that `owner` has or now leases, if any."""
        query = sa.select(*_columns["first_id", "last_id"]).order_by(_columns.first_id).limit(1)
        row = (
            connection.execute(query.where(self._is_owned)).first()
            or connection.execute(query.where(self._is_in_switch, _is_claimable())).first()
        )
        if row is None:
            return None
        update = embedding_ranges.update().filter_by(job_id=self.job_id, first_id=row.first_id)
        expiry = None if self.owner == _JOB_OWNER else compute_expiry(seconds)
        connection.execute(update.values(owner=self.owner, lease_until=expiry))
        return row.first_id, row.last_id

    def record_batch(self, connection: sa.Connection, image_count: int) -> None:
        """Subtract `image_count` from the owned range. Raise `LeaseLostError` if there is none."""
        update = embedding_ranges.update().where(self._is_owned)
        result = connection.execute(
            update.values(pending_count=_columns.pending_count - image_count)
        )
        if not result.rowcount:
            raise LeaseLostError

    def complete_range(self, connection: sa.Connection) -> None:
        connection.execute(embedding_ranges.delete().where(self._is_owned))


def find_switch_ranges(connection: sa.Connection, lease: AssistantLease) -> SwitchRanges | None:
    """Return the ranges of the job's current switch for the assistant, or None if it has none."""
    query = sa.select(*_columns["gallery_id", "model"]).filter_by(job_id=lease.job_id).limit(1)
    row = connection.execute(query).first()
    return SwitchRanges(lease.job_id, row.gallery_id, row.model, lease.owner) if row else None


def find_job_to_assist(connection: sa.Connection, excluded: Collection[Lease]) -> Lease | None:
    """Return the attempt of the oldest running job with a claimable range, except `excluded`."""
    query = sa.select(jobs.c.id, jobs.c.attempts).where(
        jobs.c.status == "running",
        ~jobs.c.cancel_requested,
        sa.exists().where(_columns.job_id == jobs.c.id, _is_claimable()),
    )
    leases = [Lease(*row) for row in connection.execute(query.order_by(jobs.c.id))]
    return next((lease for lease in leases if lease not in excluded), None)
