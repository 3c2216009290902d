"""Numba JIT compilation and on-disk caching of kernels."""

import hashlib
import inspect
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import cast

import numba

_PACKAGE_DIRECTORY = Path(__file__).parent
_KERNEL_IMPORT = re.compile(
    r"^(?:lazy )?from models\.kernels(?:\.(\w+)| import ([\w, ]+))", re.MULTILINE
)
_config_lock = threading.Lock()


@cache
def _hash_sources(source_file: Path) -> str:
    """Hash `source_file` and the kernel modules that it imports, directly or not."""
    source = source_file.read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode())
    for module, modules in _KERNEL_IMPORT.findall(source):
        for name in re.findall(r"\w+", module or modules):
            if (imported_file := _PACKAGE_DIRECTORY / f"{name}.py").exists():
                digest.update(_hash_sources(imported_file).encode())
    return digest.hexdigest()[:16]


@cache
def _find_cache_directory(source_file: Path) -> Path | None:
    """Return a writable directory for the kernels of `source_file`, or None if there is none.

    Numba checks only a kernel's own file for changes, and would serve stale machine code after a
    change to a function that it calls. So the directory's name hashes the imported modules too.
    """
    roots = [source_file.parent / "__pycache__"]
    if configured_root := os.environ.get("NUMBA_CACHE_DIR"):
        roots.insert(0, Path(configured_root))
    with suppress(RuntimeError):  # The user may have no home directory.
        roots.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reid"))
    for root in roots:
        directory = root / f"{source_file.stem}-{_hash_sources(source_file)}"
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=directory).close()
            return directory
    return None


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` to run without the GIL, cached on disk if any directory is writable."""
    directory = _find_cache_directory(Path(inspect.getfile(function)))
    decorate = numba.njit(nogil=True, cache=directory is not None, error_model="numpy")
    with _config_lock:  # Numba reads its global CACHE_DIR when it decorates a function.
        previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
        try:
            return cast(Callable[P, R], decorate(function))
        finally:
            numba.config.CACHE_DIR = previous_directory
