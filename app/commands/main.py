"""The entry point, which reports an expected error as one line and exit status 1."""

import gc
import logging
import signal
import sys
from pkgutil import resolve_name
from typing import Any, NoReturn

import typer
from typer.main import get_command_name
lazy from pydantic import ValidationError
lazy from sqlalchemy.exc import ArgumentError, DatabaseError

from app.errors import RequestError, format_validation_errors
from app.observability.log_redaction import redact_secrets
from app.runtime.cache_directories import redirect_unwritable_caches
from app.runtime.file_permissions import set_private_umask
from app.runtime.garbage_collection import reduce_gc_frequency
from models.errors import DatasetError, ModelError, TrainingError
from reid_client.errors import ServiceError
lazy from app.audit.entry import Action
lazy from app.commands.auditing import wrap_with_audit
lazy from app.observability.log_output import configure_logging, is_logging_configured
lazy from app.settings import Settings

# The import path of each command, and its line in `reid --help`. Only one is ever imported.
_COMMANDS = {
    "serve": ("app.commands.serve:run_service", "Run the service."),
    "demo": ("app.commands.demo:run_demo", "Try the service on synthetic images."),
    "import": ("app.commands.importing:import_images", "Send images or videos to the service."),
    "watch": ("app.commands.watch:watch_stream", "Track the people in a live stream."),
    "match": ("app.commands.match:match_images", "Search a gallery for a person."),
    "people": ("app.commands.people:cli", "List, link, correct and erase people."),
    "export": ("app.commands.export:export_labels", "Write a gallery's labels as CSV."),
    "train": ("app.commands.train:train_model", "Fit a model to a gallery's images."),
    "evaluate": (
        "app.commands.train:evaluate_model",
        "Measure a model on a gallery's labelled images.",
    ),
    "jobs": ("app.commands.jobs:cli", "List, follow, cancel and resume jobs."),
    "worker": ("app.commands.worker:run_worker", "Run jobs."),
    "models": ("app.commands.models:cli", "Add, list, activate, export and import models."),
    "keys": ("app.commands.keys:cli", "Create, list and revoke API keys."),
    "audit": (
        "app.commands.audit:show_audit_log",
        "Show who searched, viewed, changed or erased what.",
    ),
    "backup": (
        "app.commands.backup:create_backup",
        "Write the database and the models to one file.",
    ),
    "restore": ("app.commands.backup:restore_backup", "Load a backup."),
    "benchmark": (
        "app.commands.benchmark:run_benchmark_command",
        "Measure a model or a method on a public dataset.",
    ),
}
# The service audits the commands that call it, and `restore` writes its own entry on commit.
_AUDITED: dict[str, Action] = {
    **dict.fromkeys(("train", "evaluate", "jobs cancel", "jobs resume"), "change"),
    **dict.fromkeys(("keys create", "keys first", "keys revoke"), "change"),
    **dict.fromkeys(("models add", "models import", "models remove"), "change"),
    **dict.fromkeys(("models activate", "models rollback"), "change"),
    **dict.fromkeys(("models export", "jobs samples", "backup"), "export"),
    "audit": "view",
}


def _configure_process(context: typer.Context) -> None:
    if context.invoked_subcommand in ("serve", "worker") and "--help" not in sys.argv:
        configure_logging(Settings())
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # SIGTERM is a normal shutdown.


def _wrap_if_audited(command_name: str, command: Any) -> Any:
    if command_name not in _AUDITED:
        return command

    return wrap_with_audit(_AUDITED[command_name], f"reid {command_name}", command)


def _register_command(cli: typer.Typer, name: str, import_path: str) -> None:
    command = resolve_name(import_path)
    if isinstance(command, typer.Typer):
        for subcommand in command.registered_commands:
            subcommand_name = subcommand.name or get_command_name(
                getattr(subcommand.callback, "__name__", "")
            )
            subcommand.callback = _wrap_if_audited(f"{name} {subcommand_name}", subcommand.callback)
        cli.add_typer(command, name=name)
    else:
        cli.command(name)(_wrap_if_audited(name, command))


def _build_cli(arguments: list[str]) -> typer.Typer:
    cli = typer.Typer(
        help="Person re-identification, self-hosted.",
        callback=_configure_process,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    selected_name = next(
        (subcommand_name for subcommand_name in arguments if not subcommand_name.startswith("-")),
        None,
    )
    gc.disable()  # Imports create little garbage, and collection takes a tenth of their time.
    for name, (import_path, summary) in _COMMANDS.items():
        if name == selected_name:
            _register_command(cli, name, import_path)
        else:
            cli.command(name, help=summary)(lambda: None)
    gc.freeze()
    gc.enable()
    return cli


def _describe_error(error: Exception) -> object:
    """Return the message for an expected `error`, or None for a bug, which gets a traceback."""
    if isinstance(error, ValidationError):
        errors: list[Any] = error.errors()
        if error.title == "Settings":
            errors = [detail | {"loc": [f"REID_{detail['loc'][0]}".upper()]} for detail in errors]
        return format_validation_errors(errors)
    if isinstance(error, DatabaseError):
        return f"cannot use the database: {error.orig}"
    expected_errors = (
        RequestError,
        ServiceError,
        ModelError,
        DatasetError,
        TrainingError,
        ArgumentError,
        OSError,
    )
    return error if isinstance(error, expected_errors) else None


def _exit_with_error(cause: object) -> NoReturn:
    if is_logging_configured():
        logging.getLogger(__name__).error("Error: %s", str(cause))
        sys.exit(1)
    sys.exit(f"Error: {redact_secrets(str(cause))}")


def main() -> None:
    set_private_umask()
    reduce_gc_frequency()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("app").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwinds to clean up.
    try:
        redirect_unwritable_caches()
        _build_cli(sys.argv[1:])()
    except Exception as error:
        if (cause := _describe_error(error)) is None:
            raise
        _exit_with_error(cause)
