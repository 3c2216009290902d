"""Uploads entries in concurrent batches. The service deduplicates, so a rerun is idempotent."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

from app.errors import InvalidError, RequestError
from app.importing.entries import ImportEntry
from app.settings import MEGABYTE
from reid_client import Client, File, ServiceError

_BATCH_FILES, _BATCH_BYTES = 500, 8 * MEGABYTE
_CONNECTIONS = 2


@dataclass
class ImportSummary:
    """Upload counts. `refused` has the name and error message of each rejected file."""

    added: int = 0
    repeated: int = 0
    refused: list[str] = field(default_factory=list)

    @property
    def processed_count(self) -> int:
        return self.added + self.repeated + len(self.refused)

    def __iadd__(self, other: ImportSummary) -> ImportSummary:
        self.added += other.added
        self.repeated += other.repeated
        self.refused += other.refused
        return self


def _iterate_batches(entries: Iterable[ImportEntry]) -> Iterator[tuple[list[File], ImportSummary]]:
    files, read_errors, size = list[File](), ImportSummary(), 0
    for entry in entries:
        try:
            if entry.error:
                raise InvalidError(entry.error)
            files.append(File(entry.name, entry.read(), entry.fields))
            size += len(files[-1].data)
        except (RequestError, OSError) as error:
            read_errors.refused.append(f"{entry.name}: {error}")
        if len(files) == _BATCH_FILES or size >= _BATCH_BYTES:
            yield files, read_errors
            files, read_errors, size = [], ImportSummary(), 0
    yield files, read_errors


def _upload_batch(
    client: Client, to: Literal["gallery", "probes"], files: list[File], summary: ImportSummary
) -> ImportSummary:
    if not files:
        return summary
    try:
        response = client.add(*files, to=to)
    except ServiceError as error:
        if error.status != 413:
            raise
        if midpoint := len(files) // 2:  # The service or a proxy has lower limits.
            return _upload_batch(
                client, to, files[midpoint:], _upload_batch(client, to, files[:midpoint], summary)
            )
        summary.refused.append(f"{files[0].name}: {error}")
        return summary
    added_count = sum(item.created for item in response.items)
    summary += ImportSummary(
        added_count, len(response.items) - added_count, [error.detail for error in response.errors]
    )
    return summary


def upload_entries(
    client: Client, entries: Iterable[ImportEntry], to: Literal["gallery", "probes"]
) -> Iterator[ImportSummary]:
    """Upload `entries` and yield each batch's summary. Read one batch ahead of the uploads."""
    pending_futures: deque[Future[ImportSummary]] = deque()
    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        for files, read_errors in _iterate_batches(entries):
            pending_futures.append(pool.submit(_upload_batch, client, to, files, read_errors))
            if len(pending_futures) > _CONNECTIONS:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
