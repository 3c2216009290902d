"""Runs the application on a socket, and shuts it down gracefully."""

import gc
import logging
import os
import socket
import threading

import uvicorn
from starlette.datastructures import State

from app.api.application import create_app
from app.api.event_stream import EventStreams
from app.audit.writer import AuditWriter
from app.errors import ConflictError
from app.runtime.data_directory_lock import lock_data_directory_shared
from app.services.context import Context

# The time allowed after the last request to stop the worker and requeue its job.
_CLEANUP_TIMEOUT_SECONDS = 8

log = logging.getLogger(__name__)


def bind_socket(host: str, port: int) -> socket.socket:
    """Bind the port before the slow startup, so that a port in use fails at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        cause = f"cannot listen on {host}:{port}: {error.strerror}; --port selects another port"
        raise ConflictError(cause) from error
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _force_exit(audit_writer: AuditWriter) -> None:
    audit_writer.spool_pending_entries()
    log.error("The shutdown timeout expired; exiting with threads still running.")
    logging.shutdown()
    os._exit(1)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, context: Context, state: State) -> None:
        super().__init__(config)
        self._context = context
        self._audit_writer: AuditWriter = state.audit_writer
        self._event_streams: EventStreams = state.event_streams

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        context = self._context
        with (
            lock_data_directory_shared(context.settings),
            context.index_synchronizer.run_maintenance(),
        ):
            try:
                super().run(sockets)
            finally:  # Cancelled requests may end after the application's lifespan.
                self._audit_writer.spool_pending_entries()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        seconds = self._context.settings.shutdown_seconds
        log.info("Stopping. Requests in flight have %s s to finish.", seconds)
        # A thread that is blocked, as in a database call, would keep the process alive.
        exit_timer = threading.Timer(
            seconds + _CLEANUP_TIMEOUT_SECONDS, _force_exit, [self._audit_writer]
        )
        exit_timer.daemon = True
        exit_timer.start()
        self._event_streams.is_closing = True
        await super().shutdown(sockets)
        self._context.embedder.close()  # Cancelling a request does not stop its thread; this does.


def create_server(context: Context) -> uvicorn.Server:
    app = create_app(context)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # It has paths and queries, which contain people's names.
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=context.settings.shutdown_seconds,
    )
    config.load()
    gc.freeze()  # Excludes the long-lived objects loaded so far from full collections.
    return _Server(config, context, app.state)
