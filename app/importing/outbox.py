"""Sends crops in the background, and buffers them while the service is unavailable."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from reid_client import Client, File, ServiceError

_MAX_BUFFERED_BYTES = 512 * 1024 * 1024
_BATCH_SIZE = 64
_TOO_LARGE_STATUS = 413
_MAX_BACKOFF_SECONDS = 10


class Outbox:
    """A queue in memory, which drops its oldest crops beyond `max_bytes`.

    Each crop has an `external_id`, so a retried request is idempotent.
    """

    def __init__(
        self, client: Client, log: Callable[[str], None], max_bytes: int = _MAX_BUFFERED_BYTES
    ) -> None:
        self._client, self._log, self._max_bytes = client, log, max_bytes
        self._files: deque[File] = deque()
        self._size = 0
        self._condition = threading.Condition()
        self._close_event = threading.Event()
        self.queued_count = self.sent_count = 0
        self._is_overflowing = False
        self._thread = threading.Thread(target=self._run_sender, daemon=True)
        self._thread.start()

    def put_files(self, files: Iterable[File]) -> None:
        with self._condition:
            for file in files:
                self._files.append(file)
                self._size += len(file.data)
                self.queued_count += 1
            while self._size > self._max_bytes:
                self._size -= len(self._files.popleft().data)
                if not self._is_overflowing:
                    self._log("The buffer is full, so the oldest crops are dropped.")
                self._is_overflowing = True
            self._condition.notify()

    def _dequeue_batch(self) -> list[File]:
        """Wait for crops. Return an empty list once the outbox is closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._files or self._close_event.is_set())
            batch = [self._files.popleft() for _ in range(min(len(self._files), _BATCH_SIZE))]
            self._size -= sum(len(file.data) for file in batch)
            return batch

    def _send_halves(self, batch: list[File], error: Exception) -> None:
        if len(batch) == 1:
            self._log(f"Refused a crop: {error}")
        else:
            self._send_batch(batch[: len(batch) // 2])
            self._send_batch(batch[len(batch) // 2 :])

    def _send_batch(self, batch: list[File]) -> None:
        backoff_seconds, has_failed = 0.5, False
        while True:
            try:
                response = self._client.identify(*batch)
                break
            except (ServiceError, ValueError) as error:  # A proxy's page is not valid JSON.
                if getattr(error, "status", None) == _TOO_LARGE_STATUS:
                    return self._send_halves(batch, error)
                if not has_failed:
                    self._log(f"Buffering crops, which the service does not accept: {error}")
                has_failed = True
            # Closing causes one immediate retry.
            (threading.Event() if self._close_event.is_set() else self._close_event).wait(
                backoff_seconds
            )
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
        if has_failed:
            self._log("The service accepts crops again.")
            self._is_overflowing = False
        self.sent_count += len(response.items)
        for file_error in response.errors:
            self._log(f"Refused {file_error.detail}")
        return None

    def _run_sender(self) -> None:
        while batch := self._dequeue_batch():
            self._send_batch(batch)

    def close(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for the buffered crops to be sent."""
        with self._condition:
            self._close_event.set()
            self._condition.notify()
        self._thread.join(timeout_seconds)
