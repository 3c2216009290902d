"""Computes the cameras, time range, dwell time and visits of a set of tracks."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from app.database.people import TrackRow


class Presence(NamedTuple):
    cameras: list[str]
    first_seen: datetime | None
    last_seen: datetime | None
    dwell_seconds: float
    track_count: int
    image_count: int


def sort_by_start(rows: Iterable[TrackRow]) -> list[TrackRow]:
    """Sort the tracks `rows` by start time, with untimed tracks last."""
    return sorted(rows, key=lambda row: (not row.first_seen, row.first_seen or 0, row.id))


def measure_presence(rows: Sequence[TrackRow]) -> Presence:
    """Summarize the tracks `rows`. The dwell is the length of the union of their intervals."""
    rows = sort_by_start(rows)
    dwell, end = timedelta(), rows[0].first_seen
    for row in rows:
        if row.last_seen and row.last_seen > end:
            dwell += row.last_seen - max(row.first_seen, end)
            end = row.last_seen
    return Presence(
        cameras=list(dict.fromkeys(row.camera for row in rows if row.camera)),
        first_seen=rows[0].first_seen,
        last_seen=end,
        dwell_seconds=dwell.total_seconds(),
        track_count=len(rows),
        image_count=sum(row.image_count for row in rows),
    )


def split_visits(rows: Sequence[TrackRow], max_gap_seconds: float) -> Iterator[list[TrackRow]]:
    """Split one person's tracks at gaps over `max_gap_seconds`. Untimed tracks are one visit."""
    first_row, *later_rows = sort_by_start(rows)
    visit, end = [first_row], first_row.last_seen
    for row in later_rows:
        if end and (not row.first_seen or (row.first_seen - end).total_seconds() > max_gap_seconds):
            yield visit
            visit = []
        visit.append(row)
        end = row.last_seen and max(row.last_seen, end)
    yield visit
