"""Releases freed heap memory to the operating system.

glibc retains each arena's peak allocation. Requests run on many threads, so without trimming
every arena would grow to the size of the largest request.
"""

import ctypes
import threading
from functools import partial

from app.runtime.periodic import PeriodicTask

_TRIM_INTERVAL_SECONDS = 2
_M_ARENA_MAX = -8


def start_heap_trimming() -> None:
    """Trim the heap periodically, on glibc only. Call it before any other thread starts."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):
        return
    libc.mallopt(_M_ARENA_MAX, 1)  # malloc_trim shrinks the top of the main arena only.
    trim_heap = partial(libc.malloc_trim, ctypes.c_size_t(0))
    PeriodicTask(trim_heap, _TRIM_INTERVAL_SECONDS, threading.Event()).start()
