"""`reid keys`"""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.auth import api_keys as keys
from app.auth.authorization import KeyRole
from app.commands.options import AsJson
from app.database.connection import Database
from app.settings import Settings

cli = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="Identifies the key's owner.")]


@contextmanager
def open_migrated_database() -> Iterator[Database]:
    with closing(Database(Settings())) as database:
        database.migrate_schema()
        yield database


def _print_new_key(new_key: keys.NewKey, *, as_json: bool) -> None:
    note = f"Made the {new_key.role} key {new_key.name!r}. It is shown only now. Calls need a key:"
    typer.echo(f"{note} send `Authorization: Bearer KEY`.", err=True)
    typer.echo(new_key.model_dump_json() if as_json else new_key.key)


@cli.command("create")
def create_key(
    name: Name,
    role: Annotated[KeyRole, typer.Option(help="Each role includes those before it.")],
    gallery: Annotated[
        list[str] | None, typer.Option(help="Only this gallery. Repeatable. By default, all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key and print it once. The first key enables authentication permanently."""
    request = keys.KeyRequest(name=name, role=role, galleries=gallery or [])
    with open_migrated_database() as database:
        _print_new_key(keys.create_key(database, request), as_json=as_json)


@cli.command("first")
def create_first_key() -> None:
    """Create and print an admin key, only if no key was ever created."""
    with open_migrated_database() as database:
        if new_key := keys.create_first_key(database):
            _print_new_key(new_key, as_json=False)
        else:
            typer.echo("A key was made before. `reid keys create` makes another.", err=True)


@cli.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """Show every key's name, role and galleries. The keys themselves are not stored."""
    with open_migrated_database() as database:
        api_keys = keys.list_keys(database)
    if as_json:
        typer.echo(json.dumps([key.model_dump(mode="json") for key in api_keys]))
        return
    table = Table("name", "role", "galleries", "created, UTC", "revoked, UTC")
    for key in api_keys:
        galleries = "(all)" if key.galleries is None else ", ".join(key.galleries) or "(erased)"
        times = (
            f"{time:%Y-%m-%d %H:%M}" if time else "" for time in (key.created_at, key.revoked_at)
        )
        table.add_row(Text(key.name), key.role, Text(galleries), *times)
    Console().print(table)


@cli.command("revoke")
def revoke_key(name: Name) -> None:
    """Revoke a key, effective from the next request on every replica."""
    with open_migrated_database() as database:
        keys.revoke_key(database, name=name)
    typer.echo(f"The key {name!r} is revoked.")
