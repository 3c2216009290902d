"""Decides which of a detector's or annotator's classes are people."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from app.errors import InvalidError
from app.importing.tables import (
    Table,
    convert_to_float,
    get_column_name,
    is_number,
    normalise_label,
)

DETECTOR_PERSON_NAMES = {"person", "pedestrian"}
_PERSON_NAMES = {
    *("person", "persons", "people", "pedestrian", "pedestrians", "human", "humans"),
    *("man", "woman", "child", "adult", "boy", "girl"),
}
_MAX_LISTED_CLASSES = 20


class ObjectClass(NamedTuple):
    """A file can specify a class's `number`, its `name`, both or neither."""

    number: str = ""
    name: str = ""

    def __str__(self) -> str:
        return self.name or self.number or "no class"


def is_person_class(item: ObjectClass) -> bool:
    return normalise_label(item.name).casefold() in _PERSON_NAMES


def normalise_integer(text: str) -> str:
    """Return `7` for `7.0` or `7.000e+00`, as array libraries write it. Keep other text."""
    if text.isdigit() or not is_number(text):
        return text
    number = convert_to_float(text)
    return str(int(number)) if number.is_integer() else text


def find_person_class_column(table: Table, indices: Iterable[int]) -> int | None:
    """Return the first of `indices` whose column has a detector's name for people."""
    sample = table.sample_rows(2000)
    for index in indices:
        if not DETECTOR_PERSON_NAMES.isdisjoint(map(str.casefold, set(sample.get_column(index)))):
            return index
    return None


def find_class_columns(table: Table) -> dict[str, int]:
    """Return the index of the class number's column as `class_id`, and of its name's as `class`."""
    indices = defaultdict[str | None, list[int]](list)
    for index, heading in enumerate(table.header):
        if heading != "_":
            indices[get_column_name(heading)].append(index)
    columns = {name: indices[name][0] for name in ("class_id", "class") if indices[name]}
    if "class" in columns and all(map(is_number, set(table.get_column(columns["class"])))):
        columns.setdefault("class_id", columns.pop("class"))
    name_index = find_person_class_column(table, indices["class"] + indices["name"] + indices[None])
    if name_index is not None:
        columns["class"] = name_index
    elif "class_id" in columns and indices["name"]:  # As in Ultralytics' tables.
        columns.setdefault("class", indices["name"][0])
    return columns


def _parse_class(*texts: str) -> ObjectClass:
    cells = {is_number(text): text for text in texts if text}
    number = normalise_integer(cells.get(True, ""))
    return ObjectClass("" if number == "-1" else number, cells.get(False, ""))


def parse_classes(table: Table, indices: Collection[int]) -> list[ObjectClass]:
    """Return each row's class, from the columns at `indices`, which hold numbers or names."""
    if not indices:
        return [ObjectClass()] * len(table.rows)
    return list(map(cache(_parse_class), *map(table.get_column, indices), strict=True))


def select_person_classes(
    classes: set[ObjectClass], requested_names: Collection[str], person_number: str | None = None
) -> set[ObjectClass]:
    """Return the subset of `classes` to import. Raise `InvalidError` if it is ambiguous.

    Args:
        requested_names: the values of `--person-class`.
        person_number: the number of people, if the file's format has a convention.
    """
    if "all" in requested_names or classes <= {ObjectClass()}:
        return classes
    if requested_names:
        values = {value.casefold() for value in requested_names}
        selected_classes = {
            item for item in classes if {item.number, item.name.casefold()} & values
        }
    elif any(item.name for item in classes):
        selected_classes = set(filter(is_person_class, classes))
    elif len(classes) == 1 and next(iter(classes)).number in ("0", "1"):
        selected_classes = classes
    else:
        selected_classes = {item for item in classes if item.number in (person_number, "")}
    if not selected_classes:
        class_list = ", ".join(sorted(map(str, classes))[:_MAX_LISTED_CLASSES])
        cause = (
            "--person-class names none"
            if requested_names
            else "the file does not say which is people"
        )
        raise InvalidError(
            f"the boxes have the classes {class_list}, and {cause}; specify --person-class with a "
            "class to import, or with all"
        )
    return selected_classes
