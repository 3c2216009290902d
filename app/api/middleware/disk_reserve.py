"""Reserves disk space for erasure, since SQLite must write to its write-ahead log to delete."""

import asyncio
import shutil
import threading
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryFile

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problems import build_error_response
from app.api.route_table import get_route_policy
from app.errors import DiskFullError
from app.settings import MEGABYTE, Settings

# Enough to checkpoint a full write-ahead log, and then to log one batch of an erasure.
_MAX_BYTES = 64 * MEGABYTE
_MAX_DISK_FRACTION = 1 / 8


class _ReserveFile:
    """An unlinked file, so that it is in no backup and its space is freed on exit."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._size = min(_MAX_BYTES, int(shutil.disk_usage(directory).total * _MAX_DISK_FRACTION))
        self._file = TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self.active_erasures = 0

    @property
    def is_allocated(self) -> bool:
        return self._file.tell() >= self._size

    @property
    def is_needed(self) -> bool:
        return self.active_erasures > 0 or shutil.disk_usage(self._directory).free < self._size

    def allocate_space(self) -> None:
        """Grow the file to its full size, or until the disk is full."""
        with self._lock, suppress(OSError):
            while not self.active_erasures and not self.is_allocated:
                self._file.write(bytes(MEGABYTE))

    def begin_erasure(self) -> None:
        with self._lock:
            self.active_erasures += 1
            self._file.truncate(self._file.seek(0))

    def end_erasure(self) -> None:
        with self._lock:
            self.active_erasures -= 1
        self.allocate_space()

    def close(self) -> None:
        with self._lock:
            self._file.close()


class DiskReserveMiddleware:
    """Frees the reserve while an erasure runs on a full disk, and rejects uploads meanwhile."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._reserve = None if settings.database_url else _ReserveFile(settings.data_dir)

    async def _run_erasure(
        self, reserve: _ReserveFile, scope: Scope, receive: Receive, send: Send
    ) -> None:
        async with AsyncExitStack() as erasure:

            async def reallocate_and_send(message: Message) -> None:
                await erasure.aclose()  # Reallocate first, before other writers use the space.
                await send(message)

            await asyncio.to_thread(reserve.begin_erasure)
            erasure.push_async_callback(asyncio.to_thread, reserve.end_erasure)
            await self._app(scope, receive, reallocate_and_send)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (reserve := self._reserve) is None:
            return await self._app(scope, receive, send)
        if scope["type"] == "lifespan":
            with closing(reserve):
                asyncio.get_running_loop().run_in_executor(None, reserve.allocate_space)
                return await self._app(scope, receive, send)
        policy = get_route_policy(scope)
        if (scope["method"] == "DELETE" or policy.audit == "erase") and reserve.is_needed:
            return await self._run_erasure(reserve, scope, receive, send)
        if policy.stores_images:
            if reserve.active_erasures:
                error = DiskFullError("the database's disk is full, except for the erasure reserve")
                return await build_error_response(error)(scope, receive, send)
            if not reserve.is_allocated:
                await asyncio.to_thread(reserve.allocate_space)
        return await self._app(scope, receive, send)
