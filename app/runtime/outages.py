"""Classifies exceptions that are caused by a full disk or a database outage."""

import errno
import sqlite3

import sqlalchemy as sa

from app.database.connection import OUTAGE_ERRORS
from app.errors import DiskFullError, UnavailableError

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_SQLITE_DISK_FULL_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRESQL_DISK_FULL_CODE = "53100"


def detect_full_disk(error: BaseException) -> DiskFullError | None:
    """Return a `DiskFullError` if a full disk caused `error`, otherwise None."""
    if isinstance(error, sa.exc.DBAPIError) and (
        getattr(error.orig, "sqlite_errorcode", None) in _SQLITE_DISK_FULL_CODES
        or getattr(error.orig, "sqlstate", None) == _POSTGRESQL_DISK_FULL_CODE
    ):
        return DiskFullError("the database's disk is full")
    if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
        return DiskFullError("the data directory's disk is full")
    return detect_full_disk(error.__cause__) if error.__cause__ else None


def detect_outage(error: BaseException) -> UnavailableError | None:
    """Return an `UnavailableError` if a disk or database failure caused `error`, otherwise None."""
    if disk_full_error := detect_full_disk(error):
        return disk_full_error
    if not isinstance(error, OUTAGE_ERRORS):
        return None
    # SQLite reports a quota or a limit on file size as it does a failing disk.
    if getattr(getattr(error, "orig", None), "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_WRITE:
        return UnavailableError("the database cannot be written; its disk is full or failing")
    return UnavailableError("the database is unavailable; the service's log has the cause")
