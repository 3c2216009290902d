"""Splits a request's items into chunks, each of which commits in one transaction."""

from collections.abc import Callable, Iterable, Iterator


def split_into_chunks[Item](
    items: Iterable[Item], get_size: Callable[[Item], int], max_items: int, max_bytes: int
) -> Iterator[list[Item]]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += get_size(item)
        if len(chunk) == max_items or size >= max_bytes:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
