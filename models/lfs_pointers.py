"""Recognizes the placeholder that Git checks out for a large file when Git LFS is absent."""

from pathlib import Path

from models.errors import ModelError

_SIGNATURE = b"version https://git-lfs."


def reject_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) == _SIGNATURE:
            raise ModelError(
                f"{path.name} is a Git LFS pointer, not the file that it points to; install Git "
                "LFS and run `git lfs pull`, or download the file itself"
            )
