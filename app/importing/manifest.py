"""A CSV file with a row for each image or box, as a spreadsheet may have saved it."""

import posixpath
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import dropwhile

from app.errors import InvalidError
from app.escaping import unescape_formula
from app.importing.annotations import Annotation, FrameReader, locate_people
from app.importing.boxes import BoxColumns, Size, find_box_columns
from app.importing.classes import (
    find_class_columns,
    find_person_class_column,
    is_person_class,
    parse_classes,
    select_person_classes,
)
from app.importing.entries import ImportEntry, Listing
from app.importing.options import ImportOptions
from app.importing.tables import (
    Table,
    convert_to_float,
    get_column_name,
    is_number,
    normalise_label,
)
from app.importing.timestamps import AmbiguousTimeError, TimestampParser, get_timezone
from reid_client import Fields

_LABEL_COLUMNS = ("identity", "camera", "track", "external_id")
# How pandas, R, SQL, spreadsheets and re-identification datasets write an absent label.
_MISSING_VALUES = {
    "",
    "-1",
    "-1.0",
    "nan",
    "NaN",
    "<NA>",
    "NA",
    "N/A",
    "#N/A",
    "None",
    "NULL",
    "null",
}
_INTEGER = re.compile(r"\d+(\.0+)?")
_ROUNDED_INTEGER = re.compile(r"\d([.,]\d+)?E\+\d\d")  # A spreadsheet's form of a long number.
_BOX_HEADING = re.compile(r"box|\brect|\broi\b|region_shape|polygon|\bpoints\b|xywh|xyxy", re.I)
_NUMBER_IN_TEXT = r"-?\d+(?:\.\d*)?"
_BOX_CELL = re.compile(
    rf"(?:[a-zA-Z]+\()?[\[(]*{_NUMBER_IN_TEXT}(?:[\[\](),; ]+{_NUMBER_IN_TEXT}){{3,5}}[\])]*"
    r"|.*['\"](?:width|x1|xmin|left)['\"] ?:.*|\d+x\d+\+\d+\+\d+"
)


def is_box_candidate(columns: list[list[str]]) -> bool:
    """Return True if four `columns` of cells hold numbers that could be coordinates."""
    if not all(cells and all(map(is_number, cells)) for cells in columns):
        return False
    sizes = list(map(convert_to_float, (*columns[2], *columns[3])))
    return min(sizes) > 0 and (min(sizes) >= 8 or max(sizes) < 1)


def _find_coordinate_pairs(headings: list[str]) -> list[str]:
    """Return the `headings` that differ from another only in x and y, as `startX` does."""
    keys = [heading.lower().replace("y", "x") for heading in headings]
    return [
        heading
        for heading, key in zip(headings, keys, strict=True)
        if "x" in key and keys.count(key) == 2
    ]


def find_unknown_box_columns(table: Table) -> list[str]:
    """Return the headings of columns that appear to contain a box under unrecognized names."""
    sample = table.sample_rows()
    columns = {
        index: [cell.removesuffix("px").strip() for cell in sample.get_column(index) if cell]
        for index, heading in enumerate(table.header)
        if heading != "_" and get_column_name(heading) in (None, "class", "width", "height")
    }
    for index, cells in columns.items():
        heading, adjacent_indices = table.header[index], range(index, index + 4)
        has_digits = any(re.search(r"\d", cell) for cell in cells)
        if (has_digits and _BOX_HEADING.search(heading)) or any(map(_BOX_CELL.fullmatch, cells)):
            return [heading]
        is_row_index = index == 0 and not heading
        if not is_row_index and is_box_candidate(
            [columns.get(column_index, []) for column_index in adjacent_indices]
        ):
            return [
                table.header[column_index] or str(column_index + 1)
                for column_index in adjacent_indices
            ]
    headings = _find_coordinate_pairs([table.header[index] for index in columns])
    return headings if len(headings) >= 4 else []


def _read_label_column(table: Table, index: int | None, name: str) -> list[str | None]:
    cells = table.get_column(index)
    labels = {cell: unescape_formula(cell) for cell in set(cells) - _MISSING_VALUES}
    if name != "external_id":
        labels = {cell: normalise_label(label) for cell, label in labels.items()}
    # pandas writes a column of integers as floats if any value is missing.
    if all(map(_INTEGER.fullmatch, labels)):
        labels = {cell: cell.partition(".")[0] for cell in labels}
    return list(map(labels.get, cells))


def _find_rounded_labels(table: Table, indices: dict[str, int]) -> dict[int, str]:
    """Return an error by line number, for labels that a spreadsheet has rounded."""
    errors: dict[int, str] = {}
    for name in indices.keys() & _LABEL_COLUMNS:
        cells = table.get_column(indices[name])
        if rounded_cells := set(filter(_ROUNDED_INTEGER.fullmatch, set(cells))):
            errors |= {
                row.line: f"the column {name} has {cell!r}, which has lost digits; save it as text"
                for row, cell in zip(table.rows, cells, strict=True)
                if cell in rounded_cells
            }
    return errors


def _read_image_sizes(table: Table, box_columns: BoxColumns | None) -> list[Size | None]:
    """Return the size at which each row's image was annotated, if the table states it."""
    sizes: list[Size | None] = [None] * len(table.rows)
    if not box_columns:
        return sizes
    indices = table.find_columns("image_width", "image_height", "width", "height")
    names = ["image_width", "image_height"]
    if not indices.keys() >= set(names):
        names = ["width", "height"]
        if "right" not in box_columns.indices or not indices.keys() >= set(names):
            return sizes
    for index, row in enumerate(table.rows):
        cells = [row.get_cell(indices[name]) for name in names]
        with suppress(InvalidError):
            width, height = (round(table.parse_number(cell, "size")) for cell in cells)
            left, _, right, _ = box_columns.parse_values(row)
            # Beside corners, `width` is the image's in TensorFlow's tables, or else the box's.
            is_box_width = names[0] == "width" and (right <= 1 or abs(right - left - width) <= 2)
            sizes[index] = None if is_box_width or min(width, height) < 2 else (width, height)
    return sizes


def _find_columns(table: Table, options: ImportOptions) -> tuple[dict[str, int], BoxColumns | None]:
    indices = table.find_columns("path", "time", "date", *_LABEL_COLUMNS)
    if "path" not in indices:
        raise InvalidError(
            "the manifest needs a header with the column path, and perhaps identity, camera, time "
            "and box, or else --columns. For MOT-format boxes, specify --frames"
        )
    if options.annotations == "ignore":
        return indices, None
    box_columns = find_box_columns(table)
    if not box_columns and (headings := find_unknown_box_columns(table)):
        raise InvalidError(
            f"the columns {', '.join(headings)} look like a box, but their names are unknown; "
            "specify --columns, such as path,_,x1,y1,x2,y2, or --annotations ignore to import "
            "whole images"
        )
    return indices, box_columns


def _find_class_indices(table: Table, options: ImportOptions, *, has_boxes: bool) -> list[int]:
    """Return the columns of a detector's classes, as opposed to categories of people."""
    indices = find_class_columns(table)
    if options.person_class:
        return list(indices.values())
    has_detector_names = find_person_class_column(table, indices.values()) is not None
    if table.find_columns("identity") and "class_id" not in indices and not has_detector_names:
        return []
    if has_boxes or any(map(is_person_class, set(parse_classes(table, indices.values())))):
        return list(indices.values())
    return []


def _select_person_rows(
    table: Table, class_indices: list[int], options: ImportOptions
) -> tuple[Table, list[str]]:
    """Return the rows of crops of people, and a note on the skipped rows."""
    classes = parse_classes(table, class_indices)
    selected_classes = select_person_classes(set(classes), options.person_class)
    rows = [row for row, item in zip(table.rows, classes, strict=True) if item in selected_classes]
    skipped_count = len(table.rows) - len(rows)
    notes = [f"Leaving out {skipped_count} images of other classes."] * bool(skipped_count)
    return replace(table, rows=rows), notes


def _read_time_texts(table: Table, indices: dict[str, int]) -> list[str]:
    times = table.get_column(indices.get("time"))
    if "date" not in indices:
        return times
    pairs = zip(table.get_column(indices["date"]), times, strict=True)
    return [f"{date} {time}".strip() for date, time in pairs]


def read_manifest(
    table: Table, frames: FrameReader, directory: str, options: ImportOptions
) -> Listing:
    """List a manifest whose paths are relative to `directory`. Invalid rows are rejected singly."""
    indices, box_columns = _find_columns(table, options)
    if options.columns:  # The file's own header may have only unknown names.
        rows = dropwhile(lambda row: "." not in row.get_cell(indices["path"]), table.rows)
        table = replace(table, rows=list(rows) or table.rows)
    class_indices = _find_class_indices(table, options, has_boxes=bool(box_columns))
    notes: list[str] = []
    if class_indices and not box_columns:
        table, notes = _select_person_rows(table, class_indices, options)
    time_texts = _read_time_texts(table, indices)
    distinct_times = set(time_texts)
    times = TimestampParser(get_timezone(options.timezone), options.date_order)
    parse_time = cache(times.infer_date_order(distinct_times).parse_timestamp)
    label_errors = _find_rounded_labels(table, indices)
    columns = zip(
        table.rows,
        table.get_column(indices["path"]),
        time_texts,
        parse_classes(table, class_indices),
        _read_image_sizes(table, box_columns),
        *(_read_label_column(table, indices.get(name), name) for name in _LABEL_COLUMNS),
        strict=True,
    )
    entries: dict[str, ImportEntry] = {}
    annotations: list[Annotation] = []
    images_by_key: dict[str, object] = {}
    for row, path, time_text, object_class, size, identity, camera, track, key in columns:
        location = f"line {row.line}"
        name = (unescape_formula(path) if "'" in path else path).replace("\\", "/")
        try:
            if not options.columns and any(row.cells[len(table.header) :]):
                raise InvalidError("it has more cells than the header; a comma needs quotes")
            if not name:
                raise InvalidError("it has no path")
            if row.line in label_errors:
                raise InvalidError(label_errors[row.line])
            name = frames.files.match_unicode_form(
                posixpath.join(directory, name) if directory else name
            )
            fields: Fields = {
                "identity": identity,
                "camera": camera,
                "track": track,
                "external_id": key,
                "captured_at": parse_time(time_text) if time_text else None,
            }
            values = None
            # A detector's table lists images without objects too. In others, they are crops.
            if box_columns and (
                class_indices
                or box_columns.encoding.format == "xyxy"
                or not box_columns.is_empty(row)
            ):
                values = box_columns.parse_values(row)
            if key and images_by_key.setdefault(key, (name, values)) != (name, values):
                raise InvalidError("another image has its external_id")
            entries[location] = ImportEntry(name, partial(frames.read_bytes, name), fields)
            if values:
                annotations.append(Annotation(location, name, values, object_class, fields, size))
        except AmbiguousTimeError as error:
            raise InvalidError(f"{location}: {error}") from None
        except InvalidError as error:
            entries[location] = ImportEntry.from_error(location, error)

    used_indices = {*indices.values(), *class_indices}
    if box_columns:
        used_indices.update(box_columns.indices.values())
        people = locate_people(annotations, box_columns.encoding, frames, options)
        person_locations = {annotation.location for annotation, _ in people.items}
        for annotation, box in people.items:
            annotation.fields["box"] = f"{box.x},{box.y},{box.width},{box.height}"
        errors_by_location = {error.name: error for error in people.errors}
        for annotation in annotations:
            if (
                annotation.location not in person_locations
                and annotation.location not in errors_by_location
            ):
                del entries[annotation.location]  # It is of another class.
        entries |= errors_by_location
        notes += people.notes
    return Listing(list(entries.values()), [*notes, *table.describe_unused_columns(used_indices)])
