"""Atomic, durable file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp

# Leaves space for the random part and the suffix within a 255-byte file name.
_MAX_PREFIX_BYTES = 200


def sync_to_disk(path: Path) -> None:
    """Flush the file or directory at `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` when the block ends without an error.

    The result is on disk and readable only by its owner. If the block raises, `path` is unchanged.
    The temporary file is `NAME.RANDOM.part` beside `path`, and only a killed process leaves it.
    """
    prefix = os.fsencode(path.name)[:_MAX_PREFIX_BYTES].decode(errors="ignore")
    descriptor, temporary_name = mkstemp(dir=path.parent, prefix=f"{prefix}.", suffix=".part")
    os.close(descriptor)
    temporary_path = Path(temporary_name)
    try:
        yield temporary_path
        temporary_path.chmod(0o600)  # Some libraries replace the file instead of writing into it.
        sync_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    sync_to_disk(path.parent)
