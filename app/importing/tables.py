"""Reads delimited text, as spreadsheets and trackers write it, and names its columns."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from app.errors import InvalidError

_COLUMN_ALIASES = {
    "path": "path file filename filepath image imagepath imagename imagefile img imgpath",
    "identity": "identity person personid pid",
    "camera": "camera cam cameraid camid",
    "track": "track trackid trackerid trackletid trkid tid instanceid",
    "id": "id objectid objid targetid",
    "frame": "frame frameid framenumber framenum frameno frameindex frameidx",
    "time": "time capturedat timestamp datetime",
    "date": "date",
    "external_id": "externalid",
    "class": "class classname label labelname category categoryname",
    "class_id": "classid cls categoryid labelid",
    "name": "name",
    "image_width": "imagewidth imgwidth imgw framewidth",
    "image_height": "imageheight imgheight imgh frameheight",
    "box": "box bbox boundingbox xywh",
    "corners": "xyxy corners",
}
_COORDINATE_ALIASES = {
    "x": "x",
    "y": "y",
    "left": "left xmin minx x1 xtl topleftx xleft",
    "top": "top ymin miny y1 ytl toplefty ytop",
    "right": "right xmax maxx x2 xbr bottomrightx xright",
    "bottom": "bottom ymax maxy y2 ybr bottomrighty ybottom",
    "centre_x": "cx xc xcenter xcentre centerx centrex",
    "centre_y": "cy yc ycenter ycentre centery centrey",
    "width": "width w",
    "height": "height h",
}
_COLUMN_BY_ALIAS = {
    alias: name for name, aliases in _COLUMN_ALIASES.items() for alias in aliases.split()
} | {
    f"{prefix}{alias}{suffix}": name
    for name, aliases in _COORDINATE_ALIASES.items()
    for alias in aliases.split()
    for prefix in ("", "bb", "bbox", "box")
    for suffix in ("", "px", "pixels", "norm", "normalized", "normalised", "pct", "percent")
}
# Beside another alias of the same column, these are skipped.
_SECONDARY_ALIASES = {
    *("imagename", "imagefile", "img", "imgpath", "objectid", "objid", "targetid"),
    *("trackerid", "trackletid", "trkid", "tid", "instanceid"),
}
_DELIMITERS = ",;\t| "
_SAMPLE_ROW_COUNT = 50
_MIN_NUMERIC_CELLS = 5
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)? ?%?")
# Concatenated files have a byte order mark inside, and text from web pages has zero-width spaces.
_INVISIBLE_CHARACTERS = "\ufeff\u200b"
_NON_BREAKING_PADDING = re.compile(
    r'(?<![^,;\t|\r\n])[\xa0 ]++(?=")|(?<=")\xa0[\xa0 ]*+(?![^,;\t|\r\n])'
)
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2},\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, index: int | None) -> str:
        return self.cells[index] if index is not None and index < len(self.cells) else ""


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def convert_to_float(text: str) -> float:
    """Convert a number that may have a decimal comma or a percent sign."""
    return float(text.replace(",", ".").rstrip("% "))


def _strip_text(text: str) -> str:
    """Remove whitespace of any kind, and invisible characters, from both ends of `text`."""
    return text.strip().strip(_INVISIBLE_CHARACTERS).strip()


def normalise_label(text: str) -> str:
    """Strip `text` and replace its non-breaking spaces, so that identical-looking labels match."""
    return _strip_text(text).replace("\xa0", " ").replace("\u202f", " ")


def _normalise_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def get_column_name(heading: str) -> str | None:
    return _COLUMN_BY_ALIAS.get(_normalise_heading(heading))


@dataclass(frozen=True)
class Table:
    """`header` is empty if the text has none."""

    header: list[str]
    rows: list[Row]
    delimiter: str

    def get_column(self, index: int | None) -> list[str]:
        """Return each row's cell at `index`. An absent cell is empty."""
        if index is None:
            return [""] * len(self.rows)
        return [cells[index] if index < len(cells) else "" for _, cells in self.rows]

    def sample_rows(self, max_count: int = 200) -> Table:
        """Return a table with up to `max_count` evenly spaced rows."""
        return replace(self, rows=self.rows[:: len(self.rows) // max_count + 1])

    def describe_unused_columns(self, used_indices: Collection[int | None]) -> list[str]:
        headings = enumerate(self.header)
        unused_names = [
            name for index, name in headings if name.strip("_") and index not in used_indices
        ]
        return [f"Leaving out the columns {', '.join(unused_names)}."] * bool(unused_names)

    def find_columns(self, *names: str) -> dict[str, int]:
        """Return the index of each column in `names` that the header has."""
        indices: dict[str, int] = {}
        for index, heading in enumerate(self.header):
            name = get_column_name(heading)
            if name is None or name not in names:
                continue
            if indices.setdefault(name, index) != index:
                headings = self.header[indices[name]], heading
                is_secondary = [_normalise_heading(item) in _SECONDARY_ALIASES for item in headings]
                if is_secondary.count(True) == 1:
                    indices[name] = index if is_secondary[0] else indices[name]
                elif name not in ("width", "height"):
                    raise InvalidError(
                        f"the columns {self.header[indices[name]]!r} and {heading!r} are both "
                        f"{name}; specify --columns, with _ for the one to skip"
                    )
                # A plain `width` beside `bbox_width` is the image's.
                elif len(heading) > len(self.header[indices[name]]):
                    indices[name] = index
        return indices

    def parse_number(self, text: str, column: str) -> float:
        """Parse a cell of `column`, which may have a decimal comma or a percent sign."""
        if not text:
            raise InvalidError(f"the column {column} is empty")
        if "," in text and self.delimiter != ";" and _GROUPED_NUMBER.fullmatch(text):
            raise InvalidError(f"the comma in {column} {text!r} may be decimal or group digits")
        try:
            if math.isfinite(number := convert_to_float(text)):
                return number
        except ValueError:
            pass
        raise InvalidError(f"the column {column} has {text!r}, which is not a number")


def _read_rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[Row]:
    lines = io.StringIO(text.replace("\t", " ") if delimiter == " " else text, newline="")
    has_invisible_characters = any(character in text for character in _INVISIBLE_CHARACTERS)
    strip_cell = _strip_text if has_invisible_characters else str.strip
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    last_line = 0
    try:
        for cells in reader:
            if any(stripped_cells := [*map(strip_cell, cells)]):
                yield Row(last_line + 1, stripped_cells)
            last_line = reader.line_num
    except csv.Error as error:
        if strict:
            raise InvalidError(f"line {last_line + 1}: invalid quoting ({error})") from None


def is_numeric_row(row: Row) -> bool:
    """Return True if `row` has enough numbers to be a frame number and a box."""
    return sum(map(is_number, row.cells)) >= _MIN_NUMERIC_CELLS


def _find_header(samples: dict[str, list[Row]], key_column: str) -> tuple[str, Row] | None:
    """Return the delimiter and the row that yield `key_column` and the most known columns."""
    candidates = [
        # In `frame, track id, x, y, w, h`, spaces yield more known names than commas do.
        (
            (delimiter != " " and len(names - {None}) > 2, len(names - {None}), -row.line),
            delimiter,
            row,
        )
        for delimiter, rows in samples.items()
        for row in rows
        if key_column in (names := set(map(get_column_name, row.cells)))
        # Spaces also separate the words of a title, and of a heading such as "File name".
        and (
            delimiter != " " or len(names - {None}) >= (_MIN_NUMERIC_CELLS if None in names else 3)
        )
    ]
    if not candidates:
        return None
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _sample_rows(text: str) -> dict[str, list[Row]]:
    """Return the first rows of `text` under each delimiter."""
    text_prefix = text[: 2**18]
    return {
        delimiter: list(islice(_read_rows(text_prefix, delimiter), _SAMPLE_ROW_COUNT))
        for delimiter in _DELIMITERS
    }


def has_column(text: str, name: str, columns: str | None) -> bool:
    """Return True if `columns`, or without them the header of `text`, has the column `name`."""
    if columns:
        return name in map(get_column_name, columns.split(","))
    return _find_header(_sample_rows(text), name) is not None


def read_table(text: str, key_column: str, columns: str | None = None) -> Table:
    """Parse `text`, whose header, if any, names `key_column`. `columns` replaces the header."""
    if "\xa0" in text:  # Beside a quote, it would become part of the cell.
        text = _NON_BREAKING_PADDING.sub("", text)
    samples = _sample_rows(text)
    names = [name.strip() for name in columns.split(",")] if columns else []
    if unknown_names := [name for name in names if name != "_" and not get_column_name(name)]:
        known_names = ", ".join([*_COLUMN_ALIASES, *_COORDINATE_ALIASES])
        raise InvalidError(f"--columns has {unknown_names[0]!r}; use _ or one of {known_names}")
    if detected_header := _find_header(samples, key_column):
        delimiter, header = detected_header
    else:
        header = Row(0, [])
        delimiter = max(
            samples,
            key=lambda delimiter: (
                sum(map(is_numeric_row, samples[delimiter])),
                sum(len(row.cells) >= len(names) for row in samples[delimiter]),
                sum(sum(map(is_number, row.cells)) for row in samples[delimiter]),
            ),
        )
    rows = [
        row
        for row in _read_rows(text, delimiter, strict=True)
        if row.line > header.line and row.cells != header.cells
    ]
    headings = header.cells[1:] if delimiter == " " and header.cells[:1] == ["#"] else header.cells
    skipped_columns = ["_"] * (len(headings) - len(names))
    return Table([*names, *skipped_columns] if names else headings, rows, delimiter)
