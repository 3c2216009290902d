"""An invocation of each CLI command. Timings include process startup."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import typer

from app.commands.main import _build_cli
from benchmarks.endpoints.deployment import (
    OTHER_MODEL,
    SMALL_BATCH_SIZE,
    Deployment,
    generate_name,
    render_jpeg,
)
from tests.support.service import REID_EXECUTABLE, build_environment, run_reid_checked, run_service

# These use no store, so one size is enough.
STORE_INDEPENDENT_COMMANDS = ("reid demo", "reid benchmark")

_Run = Callable[[], object]


def _bind_command(deployment: Deployment, *arguments: object, **variables: object) -> _Run:
    return partial(run_reid_checked, *arguments, **deployment.variables | variables)


def _write_crops(deployment: Deployment, name: str, identities: range) -> Path:
    """Write crops from two cameras, with Market-1501 file names. Return the directory."""
    (directory := deployment.scratch_directory / name).mkdir(parents=True, exist_ok=True)
    for person in identities:
        for camera in (1, 2):
            (directory / f"{person:04}_c{camera}.jpg").write_bytes(render_jpeg(person, camera))
    return directory


def _write_dataset(deployment: Deployment) -> Path:
    for name in ("bounding_box_train", "query", "bounding_box_test"):
        directory = _write_crops(deployment, f"dataset/{name}", range(1, SMALL_BATCH_SIZE))
    return directory.parent


def _prepare_output_path(deployment: Deployment, name: str) -> Path:
    (deployment.scratch_directory / name).unlink(missing_ok=True)
    return deployment.scratch_directory / name


def _ensure_output_file(deployment: Deployment, name: str, *arguments: object) -> Path:
    if not (file := deployment.scratch_directory / name).exists():
        _bind_command(deployment, *arguments, file)()
    return file


def _create_key(deployment: Deployment) -> str:
    _bind_command(deployment, "keys", "create", name := generate_name(), "--role", "read")()
    return name


def _create_finished_job(deployment: Deployment) -> int:
    arguments = (
        "models",
        "activate",
        deployment.model,
        "--gallery",
        deployment.create_gallery(),
        "--json",
    )
    return int(
        json.loads(str(_bind_command(deployment, *arguments, REID_LOCAL_WORKER=True)()))["id"]
    )


_ARGUMENTS: dict[str, Callable[[Deployment], list[object]]] = {
    "match": lambda s: [next(_write_crops(s, "probe", range(1)).iterdir())],
    "import": lambda s: [
        _write_crops(s, "crops", range(SMALL_BATCH_SIZE)),
        "--gallery",
        s.create_gallery(),
    ],
    "export": lambda s: [_prepare_output_path(s, "labels.csv")],
    "train": lambda s: ["--no-wait"],
    "evaluate": lambda s: ["--no-wait"],
    "jobs list": lambda s: [],
    "jobs show": lambda s: [s.job_with_samples],
    "jobs watch": lambda s: [_create_finished_job(s)],
    "jobs samples": lambda s: [s.job_with_samples, _prepare_output_path(s, "sheet.png")],
    "jobs cancel": lambda s: [s.create_queued_job()],
    "jobs resume": lambda s: [s.create_cancelled_job(), "--no-wait"],
    "models add": lambda s: [generate_name(), "--dimension", 8],
    "models list": lambda s: [],
    "models activate": lambda s: [OTHER_MODEL, "--no-wait"],
    "models rollback": lambda s: ["--no-wait"],
    "models export": lambda s: [s.model, _prepare_output_path(s, "model")],
    "models import": lambda s: [
        _ensure_output_file(s, "model", "models", "export", s.model),
        "--name",
        generate_name(),
    ],
    "models remove": lambda s: [s.create_external_model()],
    "keys create": lambda s: [generate_name(), "--role", "read"],
    "keys first": lambda s: [],
    "keys list": lambda s: [],
    "keys revoke": lambda s: [_create_key(s)],
    "audit": lambda s: [],
    "backup": lambda s: [_prepare_output_path(s, "backup")],
    "benchmark": lambda s: ["market1501", _write_dataset(s), "--model", s.model],
}


def _prepare_restore(deployment: Deployment, cleanup: ExitStack) -> _Run:
    """Return a callable that restores a backup into an empty SQLite store."""
    file, directory = (
        _ensure_output_file(deployment, "backup", "backup"),
        deployment.scratch_directory / "restored",
    )
    cleanup.callback(shutil.rmtree, directory)
    return _bind_command(deployment, "restore", file, REID_DATA_DIR=directory, REID_DATABASE_URL="")


def _prepare_server(command: str, deployment: Deployment, cleanup: ExitStack) -> _Run:
    return lambda: cleanup.enter_context(run_service(command, **deployment.variables))


def _prepare_worker(deployment: Deployment, cleanup: ExitStack) -> _Run:
    """Return a callable that starts a worker and waits until it finishes a no-op job."""
    deployment.cancel_jobs()
    job = deployment.create_queued_job()

    def run_worker() -> None:
        variables, devnull = build_environment(deployment.variables), subprocess.DEVNULL
        process = subprocess.Popen(
            [REID_EXECUTABLE, "worker"], env=variables, stdout=devnull, stderr=devnull
        )
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)
        while (status := deployment.call("GET", f"/jobs/{job}")["status"]) != "succeeded":
            if status == "failed" or process.poll() is not None:
                raise RuntimeError(f"the worker did not finish job {job}")
            time.sleep(0.02)

    return run_worker


_CUSTOM_COMMANDS: dict[str, Callable[[Deployment, ExitStack], _Run]] = {
    "restore": _prepare_restore,
    "serve": partial(_prepare_server, "serve"),
    "demo": partial(_prepare_server, "demo"),
    "worker": _prepare_worker,
}
COMMANDS = [f"reid {subcommand}" for subcommand in (*_ARGUMENTS, *_CUSTOM_COMMANDS)]


def _list_subcommands(arguments: list[str]) -> dict[str, Any]:
    """Return the CLI's commands. Subcommands load only for the command in `arguments`."""
    group: Any = typer.main.get_command(_build_cli(arguments))
    return dict(group.commands)


def find_uncovered_commands() -> set[str]:
    command_names = set()
    for name in _list_subcommands([]):
        subcommands = getattr(_list_subcommands([name])[name], "commands", None) or [""]
        command_names |= {f"reid {name} {subcommand}".strip() for subcommand in subcommands}
    return command_names.difference(COMMANDS)


def prepare_command(deployment: Deployment, name: str, cleanup: ExitStack) -> _Run:
    subcommand = name.removeprefix("reid ")
    if subcommand in _CUSTOM_COMMANDS:
        return _CUSTOM_COMMANDS[subcommand](deployment, cleanup)
    return _bind_command(deployment, *subcommand.split(), *_ARGUMENTS[subcommand](deployment))
