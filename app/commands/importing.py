"""`reid import`"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from app.commands.options import AsJson, add_model_options, drop_unset_options
from app.commands.remote import InGallery, Key, Url, create_client
from app.errors import InvalidError
from app.escaping import escape_control_characters
from app.importing.entries import Listing
from app.importing.options import ImportOptions
from app.schemas.values import DEFAULT_GALLERY
from app.settings import Settings
lazy from app.commands.importing_videos import import_videos, print_video_labels
lazy from app.importing.sources import list_source
lazy from app.importing.uploader import ImportSummary, upload_entries
lazy from app.importing.videos import describe_videos, find_videos


def _summarize_listing(listing: Listing) -> str:
    identities, cameras = (
        len({entry.fields.get(name) for entry in listing.entries} - {None})
        for name in ("identity", "camera")
    )
    return f"Found {len(listing.entries)} files, {identities} identities and {cameras} cameras."


def _print_labels(listing: Listing) -> None:
    for entry in listing.entries:
        line = {"file": entry.name, **entry.fields, "refused": entry.error}
        typer.echo(json.dumps(drop_unset_options(line), default=str))


def _print_summary(summary: ImportSummary, *, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(vars(summary)))
    else:
        for line in summary.refused:
            typer.echo(f"Refused {escape_control_characters(line)}")
        rejected_count = len(summary.refused)
        typer.echo(
            f"Added {summary.added}, already there {summary.repeated}, refused {rejected_count}."
        )


@add_model_options([("Reading the source", ImportOptions)])
def import_images(
    source: Annotated[
        Path,
        typer.Argument(exists=True, help="A video, a directory, a zip, a table or a JSON file."),
    ],
    gallery: InGallery = DEFAULT_GALLERY,
    create: Annotated[bool, typer.Option("--create", help="Create a missing gallery.")] = False,
    probes: Annotated[bool, typer.Option("--probes", help="Store them as probes.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print each image's labels, and send nothing.")
    ] = False,
    videos: Annotated[
        bool, typer.Option("--videos", help="Import the videos, though there are images too.")
    ] = False,
    frame_rate: Annotated[
        float | None, typer.Option(help="Videos: the frames to examine per second.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
    **options: Any,
) -> None:
    """Send images or videos to a running service. Run it again to resume, without duplicates."""
    import_options = ImportOptions(**drop_unset_options(options))
    video_paths, is_video_source = find_videos(source, is_forced=videos or frame_rate is not None)
    if is_video_source:
        if probes:
            raise InvalidError("--probes does not apply to videos")
        entries = describe_videos(video_paths, import_options, Settings())
        if dry_run:
            return print_video_labels(entries)
        with create_client(url, key, gallery) as client:
            if create:
                client.create_gallery()
            return import_videos(client, entries, frame_rate, as_json=as_json)
    if video_paths:
        typer.echo(f"Found {len(video_paths)} videos, which --videos imports.", err=True)
    with ExitStack() as stack:
        listing = list_source(source, import_options, Settings(), stack)
        for note in (*listing.notes, _summarize_listing(listing)):
            typer.echo(escape_control_characters(note), err=True)
        if dry_run:
            return _print_labels(listing)
        client, summary = stack.enter_context(create_client(url, key, gallery)), ImportSummary()
        if create:
            client.create_gallery()
        stack.callback(_print_summary, summary, as_json=as_json)  # Also after an interruption.
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        progress_bar = stack.enter_context(
            Progress(*columns, console=Console(stderr=True), transient=True)
        )
        task = progress_bar.add_task("Importing", total=len(listing.entries))
        for batch_summary in upload_entries(
            client, listing.entries, "probes" if probes else "gallery"
        ):
            summary += batch_summary
            progress_bar.update(task, completed=summary.processed_count)
    raise typer.Exit(1 if summary.refused else 0)
