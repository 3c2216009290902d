"""Validates a job's data at submission, in bounded time for most galleries."""

import threading
from collections.abc import Callable
from contextlib import suppress

from app.errors import InvalidError

_SAMPLE_ROW_COUNT = 50_000
_full_read_lock = threading.Lock()  # The labels of a million images take hundreds of megabytes.


def validate_plan[Plan](build_plan: Callable[[int | None], Plan]) -> Plan:
    """Call `build_plan(max_rows)` on the oldest images, and on all images if that fails.

    The job builds its own plan from all images, and fails if that plan is invalid.
    """
    with suppress(InvalidError):
        return build_plan(_SAMPLE_ROW_COUNT)
    with _full_read_lock:
        return build_plan(None)
