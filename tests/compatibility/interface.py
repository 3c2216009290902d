"""Reduces the OpenAPI document and the commands' `--help` to records without descriptions."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.support.service import build_environment

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
OPENAPI_RECORDING = FIXTURE_DIRECTORY / "openapi.jsonl"
HELP_RECORDING = FIXTURE_DIRECTORY / "help.jsonl"

_DESCRIPTION_KEYS = {"description", "summary", "title", "example", "examples"}
# Prints the help of `reid` and of every subcommand as JSON. One process imports each module once.
_HELP_SCRIPT = r"""
import contextlib, io, json, re, sys
from importlib.metadata import entry_points

main, pending, help_texts = entry_points(group="console_scripts")["reid"].load(), [["reid"]], {}
for words in pending:
    sys.argv = [*words, "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main()
    text = help_texts[" ".join(words)] = output.getvalue()
    subcommands = re.findall(r"(?m)^  (\S+)", text.partition("\nCommands:\n")[2])
    pending += [[*words, name] for name in subcommands]
print(json.dumps(help_texts))
"""


def _strip_descriptions(node, parent_key=None):
    """Copy `node` without descriptions. The keys under `properties` are field names, and stay."""
    if isinstance(node, list):
        return [_strip_descriptions(item) for item in node]
    if not isinstance(node, dict) or parent_key == "default":
        return node
    if parent_key == "properties":
        return {name: _strip_descriptions(schema) for name, schema in node.items()}
    return {
        key: _strip_descriptions(value, key)
        for key, value in node.items()
        if key not in _DESCRIPTION_KEYS
    }


def summarize_openapi(document):
    """Return a record for each operation and component, with parameters keyed by name."""
    records = {
        f"{section} {name}": _strip_descriptions(component)
        for section, components in document["components"].items()
        for name, component in components.items()
    }
    for path, operations in document["paths"].items():
        for method, operation in _strip_descriptions(operations).items():
            operation["parameters"] = {
                f"{parameter.pop('in')} {parameter.pop('name')}": parameter
                for parameter in operation.get("parameters", [])
            }
            records[f"{method.upper()} {path}"] = operation
    return records


def _parse_help(text):
    """Return the usage line, and each argument's and option's syntax, default and variable."""
    usage = " ".join(text.partition("\n\n")[0].split())
    record = {"usage": usage}
    sections = re.findall(r"(?m)^(?:Arguments|Options):\n((?:  .*\n)+)", text)
    for row in re.split(r"(?m)^  (?=\S)", "".join(sections))[1:]:
        syntax, *description = re.split(r"\s{2,}", row.strip(), maxsplit=1)
        description = " ".join("".join(description).split())
        annotations = re.findall(r"\[(?:default|required|env var)[^]]*\]", description)
        record[syntax] = annotations + re.findall(r"Default: \S+?(?=\.(?:\s|$))", description)
    return record


def summarize_commands(**variables):
    """Return a record for each command. `variables` are added to the environment."""
    output = subprocess.check_output(
        [sys.executable, "-P", "-c", _HELP_SCRIPT],
        env=build_environment(variables | {"TYPER_USE_RICH": 0, "COLUMNS": 80}),
    )
    return {command: _parse_help(text) for command, text in json.loads(output).items()}


def write_recording(path, records):
    lines = (json.dumps(item, separators=(",", ":")) for item in sorted(records.items()))
    path.write_text("".join(f"{line}\n" for line in lines))


def read_recording(path):
    return dict(json.loads(line) for line in path.read_text().splitlines())


def find_changes(released_record, current_record, path=""):
    """Yield a message for each part of `released_record` that `current_record` lacks."""
    if isinstance(released_record, dict) and isinstance(current_record, dict):
        for key, value in released_record.items():
            if key in current_record:
                yield from find_changes(value, current_record[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} was removed"
    elif isinstance(released_record, list) and isinstance(current_record, list):
        for item in released_record:
            if all(any(find_changes(item, candidate)) for candidate in current_record):
                yield f"{path} no longer has {item!r}"
    elif released_record != current_record:
        yield f"{path} changed from {released_record!r} to {current_record!r}"


def find_required_inputs(records):
    """Return the required parameters and body fields of each operation in `records`."""

    def walk_schema(node, path, ancestors):
        if isinstance(node, list):
            for item in node:
                yield from walk_schema(item, path, ancestors)
        elif isinstance(node, dict):
            name = node.get("$ref", "").rpartition("/")[2]
            if name and name not in ancestors:
                yield from walk_schema(records[f"schemas {name}"], name, {*ancestors, name})
            required_value = node.get("required")
            if required_value is True:
                yield path, ""
            elif isinstance(required_value, list):
                yield from ((path, field) for field in required_value)
            for key, value in node.items():
                yield from walk_schema(value, f"{path}/{key}", ancestors)

    return {
        name: set(walk_schema([record["parameters"], record.get("requestBody")], "", set()))
        for name, record in records.items()
        if "parameters" in record
    }
