"""Redacts passwords and user-supplied values from log records."""

import re
import traceback

_PASSWORD = re.compile(r"(://[^\s:/]*):\S*@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S+")
_QUOTED = re.compile(r"""(?<!\w)b?['"](.*['"]|.*)""")
# These exceptions quote identifiers or paths, not user values.
_UNREDACTED_ERRORS = (AttributeError, ImportError, NameError, OSError, TypeError)


def redact_secrets(text: str) -> str:
    """Redact the passwords and query strings of URLs in `text`."""
    return _QUERY.sub(r"\1?***", _PASSWORD.sub(r"\1:***@", text)) if "://" in text else text


def is_database_error(value: object) -> bool:
    library = type(value).__module__.partition(".")[0]
    return isinstance(value, Exception) and library in ("psycopg", "sqlalchemy", "sqlite3")


def summarize_error(error: BaseException) -> str:
    """Return the first line of `error`, with quoted values redacted."""
    line = str(error).partition("\n")[0]
    # A failure to connect quotes the host, the user and the database.
    is_connection_error = is_database_error(error) and "connection" in line.partition('"')[0]
    if not (is_connection_error or isinstance(error, _UNREDACTED_ERRORS)):
        line = _QUOTED.sub("***", line)
    return f"{type(error).__name__}: {line}"


def format_traceback(error: BaseException) -> str:
    """Format the frames and summaries of `error` and its causes, root cause first."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return "\n".join(
        "".join(
            [
                "Traceback:\n",
                *traceback.format_tb(exception.__traceback__),
                summarize_error(exception),
            ]
        )
        for exception in reversed(chain)
    )
