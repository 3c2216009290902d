"""Reduces garbage collection overhead in short-lived processes."""

import atexit
import gc
import sys


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would report uncollected objects as leaks.
        gc.freeze()


def reduce_gc_frequency() -> None:
    """Make full collections rare. With PyTorch, they take a third of a process's startup time."""
    gc.set_threshold(2000, 10, 1000)
    atexit.register(_skip_last_collection)
