"""`reid match`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy from PIL import Image

from app.commands.options import AsJson
from app.commands.remote import InGallery, Key, LabelFilter, TimeBound, Url, create_client, save_csv
from app.errors import InvalidError
from app.escaping import escape_control_characters
from app.schemas.values import DEFAULT_GALLERY, parse_box
from reid_client.responses import Match, MatchResult
lazy from app.images.contact_sheet import render_contact_sheet
lazy from app.images.crop import read_crop
lazy from reid_client import Client, File, ServiceError


def _format_decision(result: MatchResult) -> str:
    if result.decision == "uncalibrated":
        return f"No decision: {result.reason}."
    match_text = f"A match, with {result.identity}" if result.identity else "A match"
    rate = "an estimated" if result.basis == "estimate" else "a"
    return (
        f"{match_text if result.decision == 'match' else 'Unknown'}, "
        f"at {rate} false-match rate of {100 * result.false_match_rate:g}%."
    )


def _print_result(result: MatchResult) -> None:
    table = Table("rank", "score", "id", "identity", "camera", "captured, UTC")
    for item in result.matches:
        time = item.captured_at and f"{item.captured_at:%Y-%m-%d %H:%M:%S}"
        cells = item.rank, f"{item.score:.3f}", item.id, item.identity, item.camera, time
        table.add_row(*(Text(escape_control_characters(cell or "")) for cell in cells))
    Console().print(table)
    typer.echo(f"Searched {result.searched} images with {result.model}.")
    typer.echo(escape_control_characters(_format_decision(result)))


def _save_contact_sheet(client: Client, probe: File, result: MatchResult, path: Path) -> None:
    probe_pixels = read_crop(probe.data, box=parse_box(probe.fields.get("box"))).pixels
    tiles = [(probe_pixels, ["probe"])]
    for item in result.matches:
        caption = [f"{item.rank}.  {item.score:.3f}", item.identity or "", item.camera or ""]
        try:
            pixels = read_crop(client.crop(item.id)).pixels
        except ServiceError as error:
            if error.status != 404:  # 404 means a vector-only or just erased image.
                raise
            pixels, caption[0] = (
                Image.new("RGB", probe_pixels.size, "gray"),
                f"{caption[0]}  no crop",
            )
        tiles.append((pixels, list(map(escape_control_characters, caption))))
    render_contact_sheet(tiles).save(path)


def match_images(
    images: Annotated[
        list[Path] | None, typer.Argument(help="One or more images of one person.")
    ] = None,
    probe_track: Annotated[
        list[int] | None, typer.Option(help="A stored track's id, instead of images. Repeatable.")
    ] = None,
    gallery: InGallery = DEFAULT_GALLERY,
    k: Annotated[int | None, typer.Option("--k", "-k", help="Result count (default 10).")] = None,
    box: Annotated[str | None, typer.Option(help="x,y,width,height in the image.")] = None,
    probe_camera: Annotated[str | None, typer.Option(help="The camera that took it.")] = None,
    probe_time: Annotated[str | None, typer.Option(help="When it was taken, in ISO 8601.")] = None,
    camera: LabelFilter = None,
    exclude_camera: Annotated[list[str] | None, typer.Option(help="Repeatable.")] = None,
    since: TimeBound = None,
    until: TimeBound = None,
    rerank: Annotated[
        list[str] | None,
        typer.Option(help="manifold or k-reciprocal, and spatiotemporal. Repeatable."),
    ] = None,
    group_by: Annotated[str | None, typer.Option(help="identity or track.")] = None,
    false_match_rate: Annotated[
        float | None, typer.Option(help="The target false match rate; by default 0.01.")
    ] = None,
    sheet: Annotated[Path | None, typer.Option(help="Draw the matches in a PNG or JPEG.")] = None,
    csv: Annotated[Path | None, typer.Option(help="CSV output file, or - for stdout.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    key: Key = None,
) -> None:
    """Search a running service's gallery for a person. Nothing is stored."""
    images = images or []
    if bool(images) == bool(probe_track):
        raise InvalidError("specify either image files or --probe-track")
    if probe_track and (box or probe_camera or probe_time or sheet):
        raise InvalidError("--box, --probe-camera, --probe-time and --sheet need image files")
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InvalidError("--sheet takes a .png or .jpg file")
    if {path.resolve() for path in images} & {path.resolve() for path in (sheet, csv) if path}:
        raise InvalidError("--sheet or --csv would overwrite the image")
    files = [
        File.read(path, camera=probe_camera, captured_at=probe_time, box=box) for path in images
    ]
    with create_client(url, key, gallery) as client:
        search = (
            partial(client.match_track, *probe_track)
            if probe_track
            else partial(client.match, *files)
        )
        result = search(
            k=k,
            camera=camera,
            exclude_camera=exclude_camera,
            since=since,
            until=until,
            rerank=rerank,
            group_by=group_by,
            false_match_rate=false_match_rate,
        )
        if sheet:
            _save_contact_sheet(client, files[0], result, sheet)
    for warning in result.warnings:
        typer.echo(f"Warning: {escape_control_characters(warning)}", err=True)
    if csv:
        save_csv(csv, list(Match.model_fields), result.matches)
    if as_json:
        typer.echo(result.model_dump_json())
    elif str(csv) != "-":
        _print_result(result)
