"""Writes networks and heads. Exports run in a child process, which alone loads torch."""

import logging
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from app.registry.model_record import HeadRecord
from app.registry.storage import compute_sha256
from app.runtime.processes import build_module_command
from models.atomic_files import sync_to_disk
from models.errors import ModelError
from models.extractors.sources import Source
from models.learning.head import Head
from models.learning.head_file import save_head

SPEC_FILE = "spec.json"
ERROR_FILE = "error.txt"
_MAX_ERROR_LENGTH = 600
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}

log = logging.getLogger(__name__)


def get_head_path(store: Path, head: HeadRecord) -> Path:
    return store / f"head-{head.sha256}.safetensors"


def get_temporary_prefix(job_id: int | None) -> str:
    return f"job-{job_id}-" if job_id else "tmp"


def store_head(
    store: Path,
    head: Head,
    job_id: int | None = None,
    on_digest: Callable[[str], None] = lambda sha256: None,
) -> HeadRecord:
    """Save `head` atomically and sync it to disk, before any row can reference it."""
    store.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=store, prefix=get_temporary_prefix(job_id)) as directory:
        temporary_path = Path(directory, "head")
        save_head(head, temporary_path)
        sync_to_disk(temporary_path)
        on_digest(digest := compute_sha256(temporary_path))
        record = HeadRecord(kind=head.kind, sha256=digest, uses_cameras=head.uses_cameras)
        temporary_path.replace(get_head_path(store, record))
    return record


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory for `directory`, and delete it unless it was moved."""
    temporary_path = directory.parent / "unfinished" / directory.name
    shutil.rmtree(temporary_path, ignore_errors=True)
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def run_export_process(
    module: str, output_directory: Path, subject: str, *arguments: object, stdin: bytes = b""
) -> None:
    """Run `module`, and raise `ModelError` about `subject` with the cause that it wrote."""
    child = subprocess.run(
        build_module_command(module, output_directory, *arguments),
        input=stdin,
        stdout=subprocess.DEVNULL,
        env=os.environ | _NO_TELEMETRY,
        check=False,
    )
    if child.returncode:
        error_file = output_directory / ERROR_FILE
        cause = f"the export ended with status {child.returncode}"
        if error_file.exists():
            cause = error_file.read_text(encoding="utf-8")[:_MAX_ERROR_LENGTH]
        raise ModelError(f"cannot load {subject}: {cause}")


def export_source(source: Source, temporary_path: Path) -> None:
    log.info("Preparing %s, once. %s", source.location, source.licence_terms or "")
    subject, stdin = f"the model {source.location}", source.model_dump_json().encode()
    run_export_process("worker.export", temporary_path, subject, stdin=stdin)
