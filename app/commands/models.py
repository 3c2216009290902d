"""`reid models`"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.commands.options import AsJson
from app.commands.train import Wait
from app.errors import InvalidError
from app.registry.model_record import Model
from app.schemas.values import DEFAULT_GALLERY
from app.settings import Settings
from models.extractors.sources import Source
from models.extractors.spec import NetworkSpec
lazy from app.commands.job_progress import report_job_outcome, run_job_to_completion
lazy from app.services.context import open_context
lazy from app.services.galleries.galleries import list_galleries_using_model
lazy from app.services.jobs.jobs import submit_activation
lazy from app.services.models.model_transfer import export_model, import_model, remove_model
lazy from app.services.models.withdrawal import get_erasure_status
lazy from app.services.startup import ensure_default_gallery

cli = typer.Typer(help="Add, list, activate, export and import models.", no_args_is_help=True)

_SOURCES = (
    "a weights or ONNX file, osnet-ain, gog, lomo, whos, a timm name, or hf://OWNER/REPOSITORY/FILE"
)


def _parse_preprocessing(size: str | None, **options: str | None) -> dict[str, Any]:
    overrides: dict[str, Any] = {
        name: value for name, value in options.items() if value is not None
    }
    for name in {"mean", "std"} & overrides.keys():
        overrides[name] = overrides[name].split(",")
    if size is not None:
        if not (size_match := re.fullmatch(r"(\d+)[xX](\d+)", size)):
            raise InvalidError("--size is HEIGHTxWIDTH, such as 256x128")
        overrides |= {"height": int(size_match[1]), "width": int(size_match[2])}
    return overrides


def _print_added_model(model: Model) -> None:
    typer.echo(f"Added {model.name}, which gives {model.dimension} values an image.")
    target_description = "it in an empty gallery" if model.is_external else "it"
    typer.echo(f"To serve {target_description}, run: reid models activate {model.name}")


@cli.command("add")
def add_model(
    source: Annotated[
        str, typer.Argument(help=f"One of: {_SOURCES}. Or a name, with --dimension.")
    ],
    dimension: Annotated[
        int | None, typer.Option(help="The vector dimension of an external model that you run.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default, taken from the source.")] = None,
    architecture: Annotated[
        str | None, typer.Option(help="The timm architecture that a weights file belongs to.")
    ] = None,
    size: Annotated[str | None, typer.Option(help="The input's HEIGHTxWIDTH.")] = None,
    mean: Annotated[str | None, typer.Option(help="Three numbers, on a scale of 0 to 1.")] = None,
    std: Annotated[str | None, typer.Option(help="Three numbers, on the same scale.")] = None,
    channels: Annotated[Literal["rgb", "bgr"] | None, typer.Option()] = None,
    layout: Annotated[Literal["nchw", "nhwc"] | None, typer.Option()] = None,
    resample: Annotated[Literal["bilinear", "bicubic"] | None, typer.Option()] = None,
) -> None:
    """Fetch, check and register a model. An ONNX file needs --size, --mean and --std."""
    overrides = _parse_preprocessing(
        size, mean=mean, std=std, channels=channels, layout=layout, resample=resample
    )
    model_source = Source(location=source, architecture=architecture, preprocessing=overrides)
    if dimension is not None and (name or architecture or overrides):
        raise InvalidError("an external model has only a name and --dimension")
    with open_context(Settings()) as context:
        if dimension is None:
            model = context.registry.add_model(model_source, name=name)
        else:
            model = context.registry.add_external_model(source, dimension)
    _print_added_model(model)


@cli.command("list")
def list_models() -> None:
    """Show the registered models, and the galleries that each serves."""
    table = Table("name", "extractors", "dimension", "galleries")
    table.columns[0].overflow = "fold"
    with open_context(Settings()) as context:
        for model in context.registry.list_models():
            parts = [
                spec.architecture if isinstance(spec, NetworkSpec) else spec.kind
                for spec in model.extractors
            ]
            extractor = " + ".join(parts) + (f", {model.training.method}" if model.training else "")
            if (status := get_erasure_status(context, model)).erased_images:
                extractor += f" ({status.erased_images} of its images erased)"
            gallery_names = ", ".join(list_galleries_using_model(context, model=model.name))
            table.add_row(*map(Text, (model.name, extractor, str(model.dimension), gallery_names)))
    Console().print(table)


def _activate_model(model: str | None, gallery: str, *, wait: bool, as_json: bool) -> None:
    with open_context(Settings()) as context:
        name = None if model is None else context.registry.resolve_model(model).name
        if name and gallery == DEFAULT_GALLERY:
            ensure_default_gallery(context, model=name)
        job = submit_activation(context, gallery=gallery, model=name)
        report_job_outcome(run_job_to_completion(context, job) if wait else job, as_json=as_json)


@cli.command("activate")
def activate_model(
    model: Annotated[str, typer.Argument(help=f"A registered model, or {_SOURCES}.")],
    gallery: str = DEFAULT_GALLERY,
    wait: Wait = True,
    as_json: AsJson = False,
) -> None:
    """Switch a gallery to a model. A running service applies the switch without downtime."""
    _activate_model(model, gallery, wait=wait, as_json=as_json)


@cli.command("rollback")
def roll_back_model(
    gallery: str = DEFAULT_GALLERY, wait: Wait = True, as_json: AsJson = False
) -> None:
    """Switch a gallery back to its previous model."""
    _activate_model(None, gallery, wait=wait, as_json=as_json)


@cli.command("export")
def export_model_file(model: str, file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Write a model, with its networks, to one new file."""
    if file.exists() or not file.parent.is_dir():
        raise InvalidError(f"{file} must be a new file, in an existing directory")
    with open_context(Settings()) as context:
        export_model(context, name=model, path=file)
    typer.echo(f"Wrote {file}.")


@cli.command("import")
def import_model_file(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    name: Annotated[str | None, typer.Option(help="By default, its exported name.")] = None,
) -> None:
    """Check and register an exported model."""
    with open_context(Settings()) as context:
        _print_added_model(import_model(context, path=file, name=name))


@cli.command("remove")
def delete_model(model: str) -> None:
    """Delete a trained model that serves no gallery."""
    with open_context(Settings()) as context:
        remove_model(context, name=model)
    typer.echo(f"Removed {model}.")
