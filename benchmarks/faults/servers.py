"""A private PostgreSQL, Redis and small disk, which the harness may stop or fill."""

import errno
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import psycopg
from psycopg.sql import SQL

from tests.deploy.containers import PATH
from tests.support.jobs import wait_until
from tests.support.service import find_free_port

INITDB = shutil.which("initdb", path=PATH)
REDIS = shutil.which("redis-server")
IS_ROOT = os.geteuid() == 0


class Server:
    """A server process that uses the same port on every start."""

    def __init__(self) -> None:
        self._temporary_directory, self.port = TemporaryDirectory(), find_free_port()
        self.directory = Path(self._temporary_directory.name)

    def _spawn_process(self) -> subprocess.Popen[bytes]:
        raise NotImplementedError

    def _is_ready(self) -> bool:
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self) -> None:
        self.process = self._spawn_process()
        wait_until(lambda: self.process.poll() is not None or self._is_ready())
        if self.process.returncode is not None:
            raise RuntimeError(f"{type(self).__name__} did not start")

    def stop(self) -> None:
        """Kill the server with SIGKILL, with no graceful shutdown."""
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._temporary_directory.cleanup()


class Redis(Server):
    """A Redis without persistence, so a restart loses every message."""

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}/0"

    def _spawn_process(self) -> subprocess.Popen[bytes]:
        command = [str(REDIS), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)


class Postgresql(Server):
    def __init__(self) -> None:
        super().__init__()
        self._bin_directory = Path(str(INITDB)).resolve().parent
        self._chown_to_postgres(self.directory)
        options = ["-D", "data", "-U", "reid", "-A", "trust", "-E", "UTF8", "--no-sync"]
        if self._spawn_program("initdb", *options).wait():
            raise RuntimeError("initdb failed")

    @property
    def url(self) -> str:
        return f"postgresql://reid@127.0.0.1:{self.port}/postgres"

    def create_database_in(self, directory: Path) -> str:
        """Create a database with its tablespace in the new `directory`, and return its URL."""
        directory.mkdir()
        self._chown_to_postgres(directory)
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(
                SQL("CREATE TABLESPACE small_disk LOCATION {}").format(str(directory))
            )
            connection.execute("CREATE DATABASE small_disk TABLESPACE small_disk")
        return self.url.removesuffix("postgres") + "small_disk"

    @staticmethod
    def _chown_to_postgres(directory: Path) -> None:
        if IS_ROOT:  # PostgreSQL will not run as root.
            shutil.chown(directory, "postgres")

    def _spawn_program(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        devnull_streams: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        command, user = (
            [str(self._bin_directory / program), *arguments],
            "postgres" if IS_ROOT else None,
        )
        return subprocess.Popen(command, cwd=self.directory, user=user, **devnull_streams)

    def _spawn_process(self) -> subprocess.Popen[bytes]:
        # The OS keeps running, so writes survive a server crash without `fsync`.
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", "fsync=off"]
        return self._spawn_program("postgres", "-D", "data", *options)

    def _is_ready(self) -> bool:
        return (
            self._spawn_program("pg_isready", "-h", "127.0.0.1", "-p", str(self.port)).wait() == 0
        )

    def stop(self) -> None:
        """Shut down immediately, so that the next start runs crash recovery."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


class SmallDisk:
    def __init__(self, directory: Path) -> None:
        self.directory, self._filler_path = directory, directory / "filler"

    def fill_disk(self, free_bytes: int = 0) -> None:
        """Fill the disk with a file, until only `free_bytes` remain."""
        with self._filler_path.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            file.truncate(max(0, file.tell() - free_bytes))

    def free_space(self) -> None:
        self._filler_path.unlink()


@contextmanager
def mount_small_disk(megabytes: int) -> Iterator[SmallDisk]:
    """Mount a tmpfs of `megabytes`. Raises `PermissionError` if mounting is not allowed."""
    with TemporaryDirectory() as directory:
        mount_command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
        if (result := subprocess.run(mount_command, capture_output=True, text=True)).returncode:
            raise PermissionError(f"a small disk cannot be mounted: {result.stderr.strip()}")
        try:
            yield SmallDisk(Path(directory))
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)
