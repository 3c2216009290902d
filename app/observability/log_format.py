"""Formats log records as JSON or text."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from app.observability.log_redaction import (
    format_traceback,
    is_database_error,
    redact_secrets,
    summarize_error,
)

_bound_fields: ContextVar[Mapping[str, object]] = ContextVar("log_fields")


@contextmanager
def bind_log_fields(**fields: object) -> Iterator[None]:
    """Add `fields` to records logged in this context, and in threads that inherit it."""
    token = _bound_fields.set(fields)
    try:
        yield
    finally:
        _bound_fields.reset(token)


def _format_message(record: logging.LogRecord) -> str:
    if isinstance(record.args, tuple):
        record.args = tuple(
            summarize_error(argument)
            if isinstance(argument, Exception) and is_database_error(argument)
            else argument
            for argument in record.args
        )
    return redact_secrets(record.getMessage().rstrip())


class LogFormatter(logging.Formatter):
    """A log formatter. A call adds structured fields with `extra={"fields": {...}}`."""

    def __init__(self, style: str, static_fields: Mapping[str, object]) -> None:
        super().__init__()
        self._log_format, self._static_fields = style, static_fields

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), _format_message(record)
        fields = {**getattr(record, "fields", {}), **self._static_fields, **_bound_fields.get({})}
        error = record.exc_info[1] if record.exc_info else None
        traces = {} if error is None else {"exception": redact_secrets(format_traceback(error))}
        if self._log_format == "json":
            base_fields = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(base_fields | fields | traces, ensure_ascii=False, default=str)
        if self._log_format == "text":
            pairs = (f"{name}={value}" for name, value in fields.items())
            message = " ".join([time, f"{level:<7}", message, *pairs])
        return "\n".join([message, *traces.values()])
