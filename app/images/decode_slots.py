"""Limits the concurrent decodes of huge images, and lets a thread pool defer large ones."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Literal

type DecodeMode = Literal["bulk", "urgent", "small_only"]

# Above this, decoding takes longer than embedding.
_LARGE_PIXEL_COUNT = 1_000_000
# Above this, concurrency is limited to bound memory.
_HUGE_PIXEL_COUNT = 4_000_000
# Searches have their own slots, so that they never wait for an upload's.
_SLOTS = {"bulk": threading.Semaphore(2), "urgent": threading.Semaphore(2)}
_RENDER_SLOTS = threading.Semaphore(2)
_MODE: ContextVar[DecodeMode] = ContextVar("decode_mode", default="bulk")


class LargeImageDeferredError(Exception):
    """Raised in `small_only` mode after a large image's header is read, before any decoding."""


@contextmanager
def use_decode_mode(mode: DecodeMode) -> Iterator[None]:
    with _MODE.set(mode):
        yield


def get_decode_slot(pixel_count: int) -> AbstractContextManager[object]:
    """Return the context manager to hold while decoding an image of `pixel_count` pixels."""
    mode = _MODE.get()
    if mode == "small_only" and pixel_count > _LARGE_PIXEL_COUNT:
        raise LargeImageDeferredError
    return _SLOTS[mode] if pixel_count > _HUGE_PIXEL_COUNT else nullcontext()


def get_render_slot(pixel_count: int) -> AbstractContextManager[object]:
    """Return the context manager to hold across decoding and re-encoding an image for a client."""
    return _RENDER_SLOTS if pixel_count > _HUGE_PIXEL_COUNT else nullcontext()
