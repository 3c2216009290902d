"""Restricts the permissions of the service's files to their owner."""

import logging
import os
import stat
from pathlib import Path

log = logging.getLogger(__name__)


def set_private_umask() -> None:
    """Make every file that this process and its children create private to its owner."""
    os.umask(0o077)


def is_shared_with_group(path: Path) -> bool:
    """Return True if the group may write `path`, which is how several users share a file."""
    return bool(path.stat().st_mode & stat.S_IWGRP)


def restrict_permissions(*paths: Path) -> None:
    """Remove other users' access to each existing path in `paths`.

    A group keeps its access only if it includes writing. No file is opened, since closing it
    would release this process's SQLite locks.
    """
    for path in paths:
        try:
            mode = stat.S_IMODE(path.stat().st_mode)
            if excess_bits := mode & (0o007 if is_shared_with_group(path) else 0o077):
                path.chmod(mode & ~excess_bits)
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError as error:
            log.warning("Cannot restrict the permissions of %s: %s", path, error.strerror)
