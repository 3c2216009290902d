"""Splits sequences into batches."""

from collections.abc import Iterator
from typing import Protocol, Self


class _Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: slice, /) -> Self: ...


def iterate_batches[Items: _Sliceable](items: Items, size: int = 2048) -> Iterator[Items]:
    return (items[start : start + size] for start in range(0, len(items), size))
