"""Writes a process's log to standard error without blocking."""

import logging
import os
import queue
import sys
import threading
import time
from contextlib import suppress

from app.observability.log_format import LogFormatter
from app.settings import Settings

# Outside `app`, so that the commands that print plain messages leave these lines out.
ACCESS_LOGGER_NAME = "access"

_STDERR = 2
_MAX_QUEUED_LINES = 10_000
_FLUSH_SECONDS = 1

log = logging.getLogger(__name__)


class _NonBlockingHandler(logging.Handler):
    """Writes from a background thread, and drops lines when its queue is full."""

    def __init__(self) -> None:
        super().__init__()
        self._queue: queue.Queue[str] = queue.Queue(_MAX_QUEUED_LINES)
        self._dropped_count = 0
        threading.Thread(target=self._write_queued_records, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._queue.put_nowait(self.format(record))
        except queue.Full:
            self._dropped_count += 1
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._queue.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write_queued_records(self) -> None:
        while True:
            data = f"{self._queue.get()}\n".encode(errors="replace")
            # Not `sys.stderr`: Python aborts at exit if a blocked thread holds its lock.
            with suppress(OSError):
                while data:
                    data = data[os.write(_STDERR, data) :]
            if self._dropped_count and self._queue.empty():
                dropped_count, self._dropped_count = self._dropped_count, 0
                log.warning("%s lines were dropped, as the log was not being read.", dropped_count)
            self._queue.task_done()


def configure_logging(settings: Settings, **fields: object) -> None:
    """Configure logging, including warnings and uncaught errors. Add `fields` to every line."""
    style: str = settings.log_format
    if style == "auto":
        style = "text" if os.isatty(_STDERR) else "json"
    writer, level = (
        _NonBlockingHandler(),
        logging.getLevelNamesMapping()[settings.log_level.upper()],
    )
    writer.setFormatter(LogFormatter(style, fields))
    # Below warnings, libraries log URLs, headers and statements.
    logging.basicConfig(handlers=[writer], level=max(level, logging.WARNING), force=True)
    for logger_name in ("app", "worker", "__main__", ACCESS_LOGGER_NAME):
        logging.getLogger(logger_name).setLevel(level)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: log.error("The process failed.", exc_info=error)
    threading.excepthook = lambda arguments: log.error(
        "A thread failed.", exc_info=arguments.exc_value
    )


def is_logging_configured() -> bool:
    return any(isinstance(handler, _NonBlockingHandler) for handler in logging.getLogger().handlers)
