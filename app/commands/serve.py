"""`reid serve`"""

import gc
import logging
from typing import Annotated

import typer

from app.auth.api_keys import has_any_key
from app.database.connection import Database
from app.errors import InvalidError
from app.runtime.memory import start_heap_trimming
from app.schemas.values import is_loopback
from app.settings import Settings
lazy from app.api.server import bind_socket, create_server, get_listener_url
lazy from app.queue.local_worker import run_local_worker
lazy from app.services.context import open_context
lazy from app.services.startup import prepare_service

Port = Annotated[int | None, typer.Option(min=0, max=65535, help="By default REID_PORT, or 8000.")]

log = logging.getLogger(__name__)


def _require_key(database: Database, host: str) -> None:
    with database.read() as connection:
        if not has_any_key(connection):
            raise InvalidError(
                f"cannot listen on {host!r}: without an API key, only loopback addresses such as "
                "127.0.0.1 are served. To create one, run: reid keys create NAME --role admin"
            )


def run_service(
    host: Annotated[
        str | None, typer.Option(help="By default REID_HOST. Beyond loopback it needs an API key.")
    ] = None,
    port: Port = None,
) -> None:
    """Migrate the database and run the service."""
    start_heap_trimming()
    gc.disable()  # Startup creates little garbage, and collection takes a tenth of its time.
    settings = Settings()
    host = settings.host if host is None else host
    listener = bind_socket(host, settings.port if port is None else port)
    with listener, open_context(settings) as context:
        if not is_loopback(host):
            _require_key(context.database, host)
        prepare_service(context)
        server = create_server(context)
        gc.set_threshold(700, 10, 10)  # A long-running gateway must collect reference cycles.
        gc.enable()
        listener.listen()
        log.info("Serving at %s, with data in %s", get_listener_url(listener), settings.data_dir)
        with run_local_worker(settings):
            server.run([listener])
