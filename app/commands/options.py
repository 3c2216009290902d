"""Builds a command's options from the fields of a model."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
_Command = Callable[..., None]


def _build_option(name: str, field: FieldInfo, panel: str | None) -> inspect.Parameter:
    """Build a string option for `field`. The request model validates its value."""
    annotation = list[str] | None if get_origin(field.annotation) is list else str | None
    has_no_default = field.is_required() or field.default in (None, [])
    default = "" if has_no_default else f" Default: {field.default}."
    option = typer.Option(
        help=f"{field.description}{default}", rich_help_panel=panel, metavar="VALUE"
    )
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=None, annotation=Annotated[annotation, option])


def add_model_options(
    requests: Iterable[tuple[str | None, type[BaseModel]]],
) -> Callable[[_Command], _Command]:
    """Replace a command's `**options` with an option per field, in the first panel that has it."""
    options: dict[str, inspect.Parameter] = {}
    for panel, request in requests:
        for name, field in request.model_fields.items():
            options.setdefault(name, _build_option(name, field, panel))

    def add_options(command: Any) -> Any:
        *explicit_parameters, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*explicit_parameters, *options.values()])
        command.__annotations__ |= {
            name: parameter.annotation for name, parameter in options.items()
        }
        return command

    return add_options


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, [])}
