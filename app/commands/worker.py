"""`reid worker`"""

import os
from contextlib import closing
from typing import Annotated, get_args

import typer

from app.errors import InvalidError
from app.runtime.processes import build_module_command
from app.settings import Settings
lazy from app.database.connection import Database
lazy from app.database.jobs import Queue
lazy from app.registry.storage import Storage


def run_worker(
    queues: Annotated[
        str | None, typer.Option(help="Comma-separated. By default cpu, and gpu if it has a GPU.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Jobs at a time, under Celery.")] = 2,
) -> None:
    """Run jobs: from Celery if REID_BROKER_URL is set, and otherwise straight from the database."""
    names = [name.strip() for name in queues.split(",")] if queues is not None else []
    if not set(names) <= set(get_args(Queue)):
        raise InvalidError(f"the queues are {' and '.join(get_args(Queue))}")
    # Opened here too, so that a wrong setting is one line and not a traceback.
    settings = Settings()
    if settings.storage_url:
        Storage(settings.storage_url)
    with closing(Database(settings)) as database:
        database.migrate_schema()
    command = build_module_command("worker.standalone", concurrency, *names)
    os.execv(command[0], command)
