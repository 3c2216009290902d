"""A file lock that prevents a restore into a data directory that a service is using."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from app.errors import ConflictError
from app.settings import Settings

_LOCK_FILENAME = "in-use.lock"


@contextmanager
def lock_data_directory_shared(settings: Settings) -> Iterator[None]:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (settings.data_dir / _LOCK_FILENAME).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


@contextmanager
def lock_data_directory_exclusive(settings: Settings) -> Iterator[None]:
    with (settings.data_dir / _LOCK_FILENAME).open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(
                f"the data directory {settings.data_dir} is in use, and nothing was changed. "
                "Stop the service, or restore into a new REID_DATA_DIR"
            ) from None
        yield
