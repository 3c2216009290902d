"""`reid backup` and `reid restore`"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from app.commands.auditing import create_command_entry, database_exists
from app.database.connection import Database
from app.errors import NotFoundError
from app.services.backup import creation, restoration
from app.services.backup.archive import Manifest
from app.settings import Settings


def _describe_contents(manifest: Manifest) -> str:
    image_count, gallery_count = (manifest.tables[name].rows for name in ("images", "galleries"))
    noun = "gallery" if gallery_count == 1 else "galleries"
    return (
        f"{image_count} images and probes in {gallery_count} {noun}, "
        f"as of {manifest.created_at:%Y-%m-%d %H:%M:%S %Z}"
    )


def create_backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The file to write.")],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing file.")
    ] = False,
) -> None:
    """Write the database and the models to one file. The service can stay online."""
    settings = Settings()
    if not database_exists(settings):
        raise NotFoundError(creation.NO_DATABASE_MESSAGE)
    with closing(Database(settings)) as database:
        manifest = creation.write_backup(database, settings, path=file, overwrite=overwrite)
    typer.echo(f"Wrote {file}: {_describe_contents(manifest)}. Later erasures do not affect it.")


def restore_backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="A `reid backup` file.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Destroy the existing data. Holds are preserved.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Only check the file.")] = False,
) -> None:
    """Load a backup into SQLite or PostgreSQL. Stop the service on that database first."""
    if check:
        with restoration.open_verified_archive(file) as archive:
            typer.echo(f"{file} is valid: {_describe_contents(archive.manifest)}.")
        return
    entry = create_command_entry("change", "reid restore")
    restore_result = restoration.restore_from_backup(
        Settings(), path=file, replace=replace, entry=entry
    )
    typer.echo(f"Restored {_describe_contents(restore_result.manifest)}.")
    if since := restore_result.erasures.since:
        typer.echo(
            f"Warning: this backup predates the erasure of {restore_result.erasures.images} "
            "images, and any of them that it contains were restored. To list them, run: "
            f"reid audit --action erase --since {since.isoformat()} --json",
            err=True,
        )
