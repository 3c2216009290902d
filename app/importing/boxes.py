"""Converts boxes to pixels, and checks that their format and units were understood."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

from app.errors import InvalidError
from app.importing.options import BoxFormat, BoxUnits
from app.importing.tables import Row, Table, convert_to_float, is_number
from app.schemas.values import Box

type Size = tuple[int, int]
type BoxValues = Sequence[float]

_COLUMNS_BY_FORMAT: list[tuple[BoxFormat | None, tuple[str, ...]]] = [
    ("xyxy", ("left", "top", "right", "bottom")),
    ("xywh", ("left", "top", "width", "height")),
    ("cxcywh", ("centre_x", "centre_y", "width", "height")),
    (None, ("x", "y", "width", "height")),
    (None, ("box",)),
    ("xyxy", ("corners",)),
]
_BOX_COLUMNS = {name for _, names in _COLUMNS_BY_FORMAT for name in names}
_VALUE_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_MAX_NORMALISED_VALUE = 1.5  # A box can extend beyond its image.
_MIN_ASPECT_RATIO, _MAX_ASPECT_RATIO = 1.1, 7
_MIN_VISIBLE_FRACTION = 0.7
_MIN_PLAUSIBILITY_GAIN = 0.25


@dataclass(frozen=True)
class BoxEncoding:
    """A box's coordinate format. None is unspecified. `origin` is the first pixel's index."""

    format: BoxFormat | None = None
    units: BoxUnits | None = None
    origin: int = 0

    @cached_property
    def is_relative(self) -> bool:
        return self.units in ("normalised", "percent")

    def convert_to_box(self, values: BoxValues, image_size: Size = (1, 1)) -> Box:
        """Return the box in pixels. Only relative units need `image_size`."""
        x, y, width, height = values
        if self.format == "xyxy":
            width, height = width - x, height - y
        elif self.format == "cxcywh":
            x, y = x - width / 2, y - height / 2
        if not self.is_relative:
            return Box(round(x - self.origin), round(y - self.origin), round(width), round(height))
        x_scale, y_scale = (side / (100 if self.units == "percent" else 1) for side in image_size)
        return Box(*map(round, (x * x_scale, y * y_scale, width * x_scale, height * y_scale)))


def _is_person_shaped(width: float, height: float) -> bool:
    return width > 0 and _MIN_ASPECT_RATIO <= height / width <= _MAX_ASPECT_RATIO


def count_person_shapes(table: Table, first_index: int) -> int:
    """Count the rows with a person's x,y,width,height in the columns from `first_index` on."""
    sizes = zip(table.get_column(first_index + 2), table.get_column(first_index + 3), strict=True)
    numbers = ([*map(convert_to_float, size)] for size in sizes if all(map(is_number, size)))
    return sum(_is_person_shaped(*size) for size in numbers)


def _is_plausible(box: Box, image_size: Size) -> bool:
    width = min(box.x + box.width, image_size[0]) - max(box.x, 0)
    height = min(box.y + box.height, image_size[1]) - max(box.y, 0)
    min_area = _MIN_VISIBLE_FRACTION * box.width * box.height
    return _is_person_shaped(*box[2:]) and width > 0 and width * height >= min_area


def _is_percentage_range(values: BoxValues, image_size: Size) -> bool:
    return max(values) <= 100 and min(image_size) >= 200


def _infer_units(encoding: BoxEncoding, samples: Sequence[tuple[BoxValues, Size]]) -> BoxUnits:
    if all(max(values) <= _MAX_NORMALISED_VALUE for values, _ in samples):
        if encoding.format is None:
            raise InvalidError(
                "the boxes look normalised to between 0 and 1; specify --box-units normalised, "
                "with --box-format cxcywh if they start with their centre as YOLO's do, xywh if "
                "with their top left corner, or xyxy if they are two corners"
            )
        return "normalised"
    boxes = (encoding.convert_to_box(values) for values, _ in samples)
    if (
        all(_is_percentage_range(*sample) for sample in samples)
        and all(max(box.x + box.width, box.y + box.height) <= 101 for box in boxes)
        and any(value % 1 for values, _ in samples for value in values)
    ):
        raise InvalidError(
            "every box lies within the first 100 pixels of its image, so they may be percentages; "
            "specify --box-units percent or pixels"
        )
    return "pixels"


def infer_encoding(encoding: BoxEncoding, samples: Sequence[tuple[BoxValues, Size]]) -> BoxEncoding:
    """Complete `encoding` from `samples` of boxes and image sizes. Raise if it is ambiguous."""
    if not samples:
        return encoding
    encoding = replace(encoding, units=encoding.units or _infer_units(encoding, samples))
    if encoding.format is None and all(x2 > x1 and y2 > y1 for (x1, y1, x2, y2), _ in samples):
        xywh_count, xyxy_count = (
            sum(_is_plausible(candidate.convert_to_box(*sample), sample[1]) for sample in samples)
            for candidate in (encoding, replace(encoding, format="xyxy"))
        )
        if xyxy_count - xywh_count >= _MIN_PLAUSIBILITY_GAIN * len(samples):
            raise InvalidError(
                f"{len(samples) - xywh_count} of {len(samples)} sampled boxes are not shaped like "
                "one person inside the image as x,y,width,height, and look like corners; specify "
                "--box-format xyxy, or xywh if they are not"
            )
    return encoding


def describe_unusual_shapes(boxes: Sequence[Box]) -> list[str]:
    """Return a warning if any of `boxes` is not shaped like one standing person."""
    unusual_boxes = [box for box in boxes if not _is_person_shaped(box.width, box.height)]
    return [
        f"Warning: {len(unusual_boxes)} of {len(boxes)} boxes are not shaped like one person, such "
        f"as {box.width} x {box.height}. Check --box-format and --person-class."
        for box in unusual_boxes[:1]
    ]


@dataclass(frozen=True)
class BoxColumns:
    """The columns of `table` that hold a box, by name: four of one value each, or one of four."""

    table: Table
    indices: dict[str, int]
    encoding: BoxEncoding

    @cached_property
    def _get_cells(self) -> Callable[[list[str]], str | tuple[str, ...]]:
        return itemgetter(*self.indices.values())

    def is_empty(self, row: Row) -> bool:
        return not any(map(row.get_cell, self.indices.values()))

    def parse_values(self, row: Row) -> BoxValues:
        try:  # The fast path, for plain numbers.
            texts = self._get_cells(row.cells)
            values = [*map(float, texts.split(",") if isinstance(texts, str) else texts)]
            if len(values) == 4 and math.isfinite(sum(values)):
                return values
        except ValueError, IndexError:
            pass
        cells = [(row.get_cell(index), name) for name, index in self.indices.items()]
        if len(cells) == 1:
            [(text, name)] = cells
            cells = [(cell, name) for cell in _VALUE_SEPARATOR.split(text.strip("[]() "))]
            if len(cells) != 4:
                raise InvalidError(f"the column {name} has {text!r}, which is not four numbers")
        return [self.table.parse_number(*cell) for cell in cells]


def find_box_columns(table: Table) -> BoxColumns | None:
    """Return the box that the header names, or None if it names no coordinate."""
    indices = table.find_columns(*_BOX_COLUMNS)
    for box_format, names in _COLUMNS_BY_FORMAT:
        if indices.keys() >= set(names):
            index = indices[names[0]]
            texts = [table.header[index], *(row.get_cell(index) for row in table.rows[:50])]
            is_percent = re.search("%|pct|percent", " ".join(texts), re.IGNORECASE)
            encoding = BoxEncoding(box_format, "percent" if is_percent else None)
            return BoxColumns(table, {name: indices[name] for name in names}, encoding)
    if indices.keys() - {"width", "height"}:  # A width and a height alone are the image's.
        headings = ", ".join(table.header[index] for index in indices.values())
        raise InvalidError(
            f"the columns {headings} are not a whole box; specify the column box, or x, y, width "
            "and height, or x1, y1, x2 and y2, in the header or in --columns"
        )
    return None
