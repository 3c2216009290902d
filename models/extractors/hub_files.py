"""Downloads a file from the Hugging Face hub. The default weights are pinned."""

import hashlib
from pathlib import Path
from typing import NamedTuple

lazy from huggingface_hub import hf_hub_download

from models.errors import ModelError
from models.extractors.sources import DEFAULT_MODEL, Source


class PinnedFile(NamedTuple):
    revision: str
    sha256: str


PINNED_FILES = {
    Source(location=DEFAULT_MODEL).hub_file: PinnedFile(
        revision="a5c5cc037c24235cda3b21085b93ad77c9616224",
        sha256="8a07e8da38946f7cee37f4561617bf8b6d2fe8f3a4027852893ea092e46d919f",
    )
}


def download_hub_file(hub_file: str) -> Path:
    """Return the cached copy of `hub_file`, which is `OWNER/REPOSITORY/FILE`."""
    parts = hub_file.split("/", 2)
    if len(parts) < 3:
        raise ModelError("a file on the hub is named hf://OWNER/REPOSITORY/FILE")
    pinned_file = PINNED_FILES.get(hub_file)
    revision = pinned_file.revision if pinned_file else None
    try:
        path = Path(hf_hub_download("/".join(parts[:2]), parts[2], revision=revision))
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"the download failed: {cause}") from error
    if pinned_file:
        with path.open("rb") as file:
            actual_sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if actual_sha256 != pinned_file.sha256:
            raise ModelError(
                f"the download has SHA-256 {actual_sha256}, expected {pinned_file.sha256}; "
                f"delete {path.resolve()} and retry"
            )
    return path
