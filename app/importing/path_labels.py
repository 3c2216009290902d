"""Parses labels from file and directory names."""

import re
from collections.abc import Callable
from dataclasses import replace
from posixpath import basename, dirname
from typing import cast

from app.errors import InvalidError
from app.importing.classes import DETECTOR_PERSON_NAMES
from app.importing.entries import ImportEntry, Listing
from app.importing.file_collections import is_image_name
from app.importing.options import Layout
from app.importing.tables import normalise_label
from reid_client import Fields

_MARKET = re.compile(r"(?:^|/)(?P<identity>-1|\d+)_(?P<camera>c\d+)(?=[s_.])[^/]*$", re.I)
_MARS = re.compile(r"(?:^|/)(?P<identity>00-1|\d{4})(?P<camera>C\d+)(?P<track>T\d+)F\d+[^/]*$")
# A longer number is a date or a time, unless it is padded with zeros.
_DATASET_IDENTITY = re.compile(r"(?:00)?-1|\d{1,5}|000\d+")
_UNLABELLED_NAMES = ("-1", "00-1", "unknown", "unlabelled", "unlabeled")
_DISTRACTOR_IDENTITY = "0000"
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_DATASET_EXPRESSIONS: dict[Layout, re.Pattern[str]] = {"market": _MARKET, "mars": _MARS}
_PLACEHOLDERS = ("identity", "camera", "track")
_PATTERNS = {"people": "{identity}/*", "cameras": "{camera}/*", "flat": "*"}
_NOTES = {
    "market": "Reading identities and cameras from Market-style names.",
    "mars": "Reading identities, cameras and tracks from MARS-style names.",
    "people": "Reading each directory as one person.",
    "cameras": "Reading each directory as one camera.",
    "flat": "Reading no labels from the names.",
}
_LAYOUT_HINT = (
    "specify --layout people, cameras or flat, or a --pattern such as '{camera}/{identity}/*'"
)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` to match the end of a path. Placeholders and `*` do not match `/`."""
    if re.search(r"\}[*{]|\*\{", pattern):
        raise InvalidError(
            "--pattern has a placeholder with nothing to show where it starts or ends"
        )
    tokens, used_names = [], set()
    parts = re.split(r"(\{[^{}]*\}|\*+)", pattern)
    for index, token in enumerate(parts):
        if token.startswith("{"):
            if (name := token[1:-1]) not in _PLACEHOLDERS:
                raise InvalidError(
                    f"--pattern has {token}; use {{identity}}, {{camera}} or {{track}}"
                )
            tokens.append(f"(?P={name})" if name in used_names else f"(?P<{name}>[^/]+?)")
            used_names.add(name)
        elif token.startswith("*"):
            # Fields are counted from the left, and the last `*` of a name takes any extra ones.
            is_last = "*" not in "".join(parts[index + 1 :]).partition("/")[0]
            tokens.append("[^/]*" if is_last else "[^/]*?")
        else:
            tokens.append(re.escape(token))
    extension = r"(?:\.\w+)?" if pattern.endswith("}") else ""
    return re.compile(f"(?:^|/){''.join(tokens)}{extension}$")


def _detect_layout(names: list[str]) -> Layout:
    """Infer the layout of `names`. Raise `InvalidError` if they are in several directories."""
    image_names = [name for name in names if is_image_name(name)] or names
    for layout, expression in _DATASET_EXPRESSIONS.items():
        matches = filter(None, map(expression.search, image_names))
        match_count = sum(bool(_DATASET_IDENTITY.fullmatch(match["identity"])) for match in matches)
        if 2 * match_count > len(image_names):
            return layout
    directories = {dirname(name).lstrip("/") for name in image_names}
    if len(directories) <= 1:
        return "flat"
    first_directory, second_directory, *_ = (directory or "." for directory in sorted(directories))
    raise InvalidError(
        f"the images are in several directories, such as {first_directory!r} and "
        f"{second_directory!r}, whose meaning is ambiguous; {_LAYOUT_HINT}"
    )


def _reject_class_directories(names: list[str], layout: Layout) -> None:
    """Raise `InvalidError` if the directories are a detector's classes, as `save_crop` writes."""
    directories = {dirname(name) for name in names}
    person_directories = [
        name for name in directories if basename(name).lower() in DETECTOR_PERSON_NAMES
    ]
    has_other_classes = len(person_directories) < len(directories)
    if person_directories and (has_other_classes or layout in ("people", "cameras")):
        raise InvalidError(
            f"the directory {min(person_directories)!r} is named after a detector's class, not "
            "after a person or a camera; import only that directory, or specify --pattern"
        )


def _parse_named_fields(match: re.Match[str]) -> Fields:
    labels = match.groupdict().items()
    fields = cast(Fields, {name: normalise_label(text) or None for name, text in labels})
    if str(fields.get("identity")).lower() in _UNLABELLED_NAMES:
        fields["identity"] = None
    return fields


def _parse_dataset_fields(match: re.Match[str]) -> Fields:
    fields = _parse_named_fields(match) | Fields(camera=match["camera"].lower())
    if fields["identity"] == _DISTRACTOR_IDENTITY:
        fields["identity"] = None
    if "track" in fields:  # MARS numbers the tracks of each identity from 1.
        fields["track"] = match["identity"] + match["track"]
    return fields


def label_entries(entries: list[ImportEntry], layout: Layout, pattern: str | None) -> Listing:
    """Add the labels in the names of `entries` to their existing labels."""
    if pattern and layout != "auto":
        raise InvalidError("specify --layout or --pattern, not both")
    parse_fields: Callable[[re.Match[str]], Fields] = _parse_named_fields
    if pattern:
        expression, notes, layout_description = (
            compile_pattern(pattern),
            [],
            f"the pattern {pattern}",
        )
    else:
        names = [entry.name for entry in entries if not entry.error]
        _reject_class_directories(list(filter(is_image_name, names)), layout)
        layout = _detect_layout(names) if layout == "auto" else layout
        notes, layout_description = [_NOTES[layout]], f"the layout {layout}"
        if layout in _DATASET_EXPRESSIONS:
            expression, parse_fields = _DATASET_EXPRESSIONS[layout], _parse_dataset_fields
        else:
            expression = compile_pattern(_PATTERNS[layout])

    def label_entry(entry: ImportEntry) -> ImportEntry:
        if entry.error:
            return entry
        if not (match := expression.search(entry.name)):
            return ImportEntry.from_error(entry.name, f"its name does not fit {layout_description}")
        if _SURROGATE.search("".join(match.groups())):
            return ImportEntry.from_error(entry.name, "its label is not UTF-8; rename it")
        return replace(entry, fields=entry.fields | parse_fields(match))

    return Listing(list(map(label_entry, entries)), notes)
