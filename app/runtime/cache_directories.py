"""Moves libraries' caches to the data directory when the home directory is not writable."""

import os
from pathlib import Path

lazy from app.settings import Settings

# Caches that ignore XDG_CACHE_HOME on some platform, and their subdirectories.
_CACHE_VARIABLES = {
    "MPLCONFIGDIR": "matplotlib",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
}


def _is_writable(directory: Path) -> bool:
    """Return True if `directory` is absolute, and is writable or can be created."""
    ancestor = next(filter(os.path.exists, (directory, *directory.parents)))
    return directory.is_absolute() and ancestor.is_dir() and os.access(ancestor, os.W_OK)


def redirect_unwritable_caches() -> None:
    """Set the cache variables of this process and its children. Call it before libraries load."""
    # Unlike Path.home(), this does not raise for a user who has no home directory.
    home = Path(os.path.expanduser("~"))  # noqa: PTH111
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    if not _is_writable(user_cache):
        if os.access(hub_cache := user_cache / "huggingface", os.R_OK):
            os.environ.setdefault("HF_HOME", str(hub_cache))  # It may hold the model's weights.
        user_cache = Settings().data_dir / "cache"
        os.environ["XDG_CACHE_HOME"] = str(user_cache)
    if not _is_writable(home):
        for variable, subdirectory in _CACHE_VARIABLES.items():
            os.environ.setdefault(variable, str(user_cache / subdirectory))
