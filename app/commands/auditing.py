"""Records an audit entry for each command that works on the database directly."""

import functools
import logging
import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from app.audit.entry import LOCAL, Action, Entry, use_audit_entry
from app.database.audit import audit_entries, store_entries
from app.database.connection import Database
from app.errors import RequestError
from app.settings import Settings

# The options that are logged, if they are plain names. A path or a URL could contain secrets.
_LOGGED_OPTIONS = ("name", "role", "model", "source", "method")
_PLAIN_NAME = re.compile(r"\w[\w .@+-]{0,499}")

log = logging.getLogger(__name__)


def create_command_entry(action: Action, call: str) -> Entry:
    return Entry(action, call, LOCAL, details={"uid": os.getuid()})


def database_exists(settings: Settings) -> bool:
    return bool(settings.database_url) or (settings.data_dir / "reid.db").exists()


def _store_entry(entry: Entry) -> None:
    """Store `entry` if the audit table exists. Never create or migrate the database."""
    settings = Settings()
    if database_exists(settings):
        with closing(Database(settings)) as database, database.write() as connection:
            if sa.inspect(connection).has_table(audit_entries.name):
                store_entries(connection, [entry])


def wrap_with_audit(action: Action, call: str, command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run_audited_command(**options: Any) -> None:
        entry = create_command_entry(action, call)
        for name in _LOGGED_OPTIONS:
            if isinstance(value := options.get(name), str) and _PLAIN_NAME.fullmatch(value):
                entry.details[name] = value
        if "job_id" in options:
            entry.jobs.append(options["job_id"])
        if entry.is_mutation:
            entry.begun = True
            with suppress(sa.exc.DBAPIError):  # The command will report the same error.
                _store_entry(replace(entry, requested_gallery=_get_gallery_name(options)))
        entry.outcome = "failed"
        try:
            with use_audit_entry(entry):
                command(**options)
            entry.outcome = "ok"
        except RequestError, ValidationError:
            entry.outcome = "refused"
            raise
        except sa.exc.DBAPIError:
            entry.outcome = "unfinished"  # The final outcome cannot be recorded.
            raise
        finally:
            try:
                if entry.outcome != "unfinished":
                    _store_entry(entry)
            except sa.exc.DBAPIError as error:
                log.warning("The audit log lacks this command's outcome: %s", error.orig)

    return run_audited_command


def _get_gallery_name(options: dict[str, Any]) -> str | None:
    name = options.get("gallery")
    return name if isinstance(name, str) and name.isprintable() else None
