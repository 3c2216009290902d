"""`reid people`"""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import typer
from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.commands.options import AsJson
from app.commands.remote import InGallery, Key, LabelFilter, TimeBound, Url, create_client, save_csv
from app.errors import InvalidError
from app.escaping import escape_control_characters, unescape_formula
from app.schemas.values import DEFAULT_GALLERY
lazy from reid_client.features.gallery import Selection
lazy from reid_client.people_responses import Person

cli = typer.Typer(help="List, link, correct and erase the people in a running service's gallery.")

PersonId = Annotated[int, typer.Argument(min=0, metavar="ID")]


def _format_cell(value: object) -> Text:
    if isinstance(value, datetime):
        value = f"{value:%Y-%m-%d %H:%M:%S}"
    return Text("" if value is None else escape_control_characters(value))


def _print_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table()
    for name in columns:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(_format_cell, row))
    Console().print(table)


def _print_people(people: Sequence[Person]) -> None:
    _print_table(
        ("id", "identity", "first seen, UTC", "last seen, UTC", "dwell", "cameras"),
        (
            (
                *(person.id, person.identity, person.first_seen, person.last_seen),
                *(timedelta(seconds=round(person.dwell_seconds)), ", ".join(person.cameras)),
            )
            for person in people
        ),
    )


def _dump_models(models: Iterable[BaseModel]) -> list[object]:
    return [model.model_dump(mode="json") for model in models]


@cli.command("list")
def list_people(
    gallery: InGallery = DEFAULT_GALLERY,
    identity: LabelFilter = None,
    camera: LabelFilter = None,
    since: TimeBound = None,
    until: TimeBound = None,
    limit: Annotated[int | None, typer.Option(min=1, help="By default, all.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Show who came, when, for how long and through which cameras."""
    selection: Selection = {"identity": identity, "camera": camera, "since": since, "until": until}
    with create_client(url, key, gallery) as client:
        people = list(islice(client.people(**selection), limit))
    if as_json:
        typer.echo(json.dumps({"items": _dump_models(people)}))
    elif people:
        _print_people(people)
    else:
        typer.echo("No people. `reid people link` groups the gallery's tracks into people.")


@cli.callback(invoke_without_command=True)
def _list_by_default(
    invocation: typer.Context,
    gallery: Annotated[str | None, typer.Option(help="The gallery's name.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    if invocation.invoked_subcommand is None:
        list_people(gallery=gallery or DEFAULT_GALLERY, as_json=as_json, url=url, key=key)
        return
    # Otherwise `reid people --gallery shop erase 1` would erase from the default gallery.
    for name in invocation.params:
        if (source := invocation.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise InvalidError(f"specify the options after `{invocation.invoked_subcommand}`")


@cli.command("show")
def show_person(
    person_id: PersonId,
    gallery: InGallery = DEFAULT_GALLERY,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Show a person and their tracks."""
    with create_client(url, key, gallery) as client:
        person, tracks = client.person(person_id), list(client.tracks(person=person_id))
    if as_json:
        typer.echo(json.dumps(person.model_dump(mode="json") | {"tracks": _dump_models(tracks)}))
        return
    _print_people([person])
    _print_table(
        ("track", "camera", "first seen, UTC", "last seen, UTC", "images"),
        (
            (item.id, item.camera, item.first_seen, item.last_seen, item.image_count)
            for item in tracks
        ),
    )


@cli.command("link")
def link_people(
    gallery: InGallery = DEFAULT_GALLERY, as_json: AsJson = False, url: Url = None, key: Key = None
) -> None:
    """Group the gallery's tracks into people, and list them."""
    with create_client(url, key, gallery) as client:
        job_id = client.link_people()
        typer.echo(f"Linking in job {job_id}. Ctrl-C leaves it running.", err=True)
        client.wait(job_id)
    list_people(gallery=gallery, as_json=as_json, url=url, key=key)


@cli.command("name")
def name_person(
    person_id: PersonId,
    identity: str,
    gallery: InGallery = DEFAULT_GALLERY,
    url: Url = None,
    key: Key = None,
) -> None:
    """Label every image of a person with an identity."""
    with create_client(url, key, gallery) as client:
        _print_people([client.name_person(person_id, identity)])


@cli.command("merge")
def merge_people(
    sources: Annotated[list[int], typer.Argument(min=0, metavar="ID...")],
    into: Annotated[int, typer.Option(min=0, help="The person that keeps its id.")],
    gallery: InGallery = DEFAULT_GALLERY,
    url: Url = None,
    key: Key = None,
) -> None:
    """Join people who are one person."""
    with create_client(url, key, gallery) as client:
        _print_people([client.merge_people(sources, into=into)])


@cli.command("split")
def split_person(
    person_id: PersonId,
    tracks: Annotated[list[int], typer.Argument(min=0, metavar="TRACK...")],
    gallery: InGallery = DEFAULT_GALLERY,
    url: Url = None,
    key: Key = None,
) -> None:
    """Move tracks, whose ids `reid people show` lists, to a new person."""
    with create_client(url, key, gallery) as client:
        _print_people([client.split_person(person_id, tracks)])


@cli.command("erase")
def erase_person(
    person_id: PersonId,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    gallery: InGallery = DEFAULT_GALLERY,
    url: Url = None,
    key: Key = None,
) -> None:
    """Erase every image of a person."""
    with create_client(url, key, gallery) as client:
        if not yes:
            image_count = client.person(person_id).image_count
            typer.confirm(f"Erase the {image_count} images of person {person_id}?", abort=True)
        client.erase_person(person_id)
    typer.echo(f"Person {person_id} is erased.")


@cli.command("visits")
def export_visits(
    file: Annotated[Path, typer.Argument(help="By default, standard output.")] = Path("-"),
    gallery: InGallery = DEFAULT_GALLERY,
    identity: LabelFilter = None,
    camera: LabelFilter = None,
    since: TimeBound = None,
    until: TimeBound = None,
    gap: Annotated[float | None, typer.Option(help="A visit's maximum gap, in seconds.")] = None,
    url: Url = None,
    key: Key = None,
) -> None:
    """Write each person's visits as CSV."""
    selection: Selection = {"identity": identity, "camera": camera, "since": since, "until": until}
    with create_client(url, key, gallery) as client:
        text = client.visits_csv(gap=gap, **selection).decode("utf-8-sig")
    reader = csv.DictReader(io.StringIO(text, newline=""))
    rows = [
        SimpleNamespace(**{name: unescape_formula(row[name]) for name in row}) for row in reader
    ]
    save_csv(file, reader.fieldnames or (), rows)


@cli.command("events")
def follow_events(
    gallery: InGallery = DEFAULT_GALLERY,
    identity: LabelFilter = None,
    camera: LabelFilter = None,
    after: Annotated[int | None, typer.Option(min=0, help="Start after this event's id.")] = None,
    url: Url = None,
    key: Key = None,
) -> None:
    """Print each event as a line of JSON, until Ctrl-C."""
    with create_client(url, key, gallery) as client:
        for event in client.events(after=after, identity=identity, camera=camera):
            typer.echo(json.dumps(event.model_dump(mode="json")))
