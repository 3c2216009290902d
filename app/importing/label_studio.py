"""Label Studio's JSON, JSON-MIN and CSV exports of rectangles on images."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from app.errors import InvalidError, format_validation_errors
from app.importing.annotations import Annotation, FrameReader, list_crops
from app.importing.boxes import BoxEncoding, BoxValues
from app.importing.classes import ObjectClass
from app.importing.coco import parse_attributes
from app.importing.entries import ImportEntry, Listing
from app.importing.file_collections import FileCollection, is_image_name
from app.importing.options import ImportOptions
from app.importing.tables import Table

_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")


class _Rectangle(BaseModel):
    """Percentages of the image. `rotation` is clockwise about the top left corner, in degrees."""

    model_config = ConfigDict(allow_inf_nan=False)

    x: float
    y: float
    width: float
    height: float
    rotation: float = 0
    original_width: PositiveInt | None = None
    original_height: PositiveInt | None = None
    rectanglelabels: list[str] = []
    labels: list[str] = []

    def compute_corners(self) -> BoxValues:
        """Return the corners of the upright box around the rectangle."""
        aspect_ratio = (self.original_width or 1) / (self.original_height or 1)
        cosine, sine = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        corners = [(x, y) for x in (0, self.width) for y in (0, self.height)]
        xs = [self.x + x * cosine - y * sine / aspect_ratio for x, y in corners]
        ys = [self.y + x * sine * aspect_ratio + y * cosine for x, y in corners]
        return min(xs), min(ys), max(xs), max(ys)


def _list_objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _list_tasks(document: object) -> list[dict[str, Any]]:
    """Return the tasks of an export, or the one task of a file that a target storage holds."""
    return _list_objects([document] if isinstance(document, dict) else document)


def _iterate_regions(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each rectangle of the task's last submitted annotation, with its attributes."""
    if "data" not in task:  # JSON-MIN has a list of rectangles under each control's name.
        for value in task.values():
            yield from (region for region in _list_objects(value) if "height" in region)
        return
    submissions = _list_objects(task.get("annotations", task.get("completions")))
    submissions = [item for item in submissions if not item.get("was_cancelled")]
    regions = defaultdict[str, dict[str, Any]](dict)
    # A region's label and each of its attributes can be a separate result with the same id.
    for index, result in enumerate(_list_objects(submissions and submissions[-1].get("result"))):
        if isinstance(value := result.get("value"), dict) and "height" in value:
            region = regions[str(result.get("id", index))]
            region |= result | value
            text = value.get("text", value.get("choices", [value.get("number")]))
            if isinstance(text, list) and text:
                region[str(result.get("from_name"))] = text[0]
    yield from regions.values()


def is_label_studio(document: object) -> bool:
    return any(
        {"data", "annotations"} <= task.keys()
        or any("original_width" in region for region in _iterate_regions(task))
        for task in _list_tasks(document)
    )


def convert_table_to_tasks(table: Table) -> list[dict[str, Any]]:
    """Return a CSV export as JSON-MIN tasks, or no tasks if `table` is not such an export."""
    if not any('"original_width"' in cell for row in table.rows for cell in row.cells):
        return []
    try:
        return [
            {
                heading: json.loads(cell) if cell.startswith("[{") else cell
                for heading, cell in zip(table.header, row.cells, strict=False)
            }
            for row in table.rows
        ]
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"a cell of the Label Studio export is not JSON: {error}") from None


def _find_image(data: dict[str, Any], files: FileCollection, directory: str) -> str:
    """Return the local file for the task's image URL, which is never fetched."""
    for value in data.values():
        url = urlsplit(value if isinstance(value, str) and "://[" not in value else "")
        path = parse_qs(url.query).get("d", [unquote(url.path)])[0]
        if is_image_name(path):
            original_path = _UPLOAD_PREFIX.sub("", path)
            names = (files.find_name(item.lstrip("/"), directory) for item in (path, original_path))
            return next(filter(None, names), original_path.rpartition("/")[2])
    raise InvalidError("its data names no image file")


def read_label_studio(
    document: Any, frames: FrameReader, directory: str, options: ImportOptions
) -> Listing:
    """List the people in an exported `document`, whose file is in `directory`."""
    annotations, errors, empty_count = [], [], 0
    for index, task in enumerate(_list_tasks(document)):
        location = f"task {task.get('id', index + 1)}"
        data = task["data"] if isinstance(task.get("data"), dict) else task
        regions = list(_iterate_regions(task))
        empty_count += not regions
        for region in regions:
            try:
                rectangle = _Rectangle.model_validate(region)
                image = _find_image(data, frames.files, directory)
            except ValidationError as error:
                cause = format_validation_errors(error.errors())
                errors.append(ImportEntry.from_error(location, cause))
            except InvalidError as error:
                errors.append(ImportEntry.from_error(location, error))
            else:
                width, height = rectangle.original_width, rectangle.original_height
                annotations.append(
                    Annotation(
                        location,
                        image,
                        rectangle.compute_corners(),
                        ObjectClass(
                            name=next(iter(rectangle.rectanglelabels + rectangle.labels), "")
                        ),
                        parse_attributes(data | region),
                        (width, height) if width and height else None,
                    )
                )
    listing = list_crops(annotations, BoxEncoding("xyxy", "percent"), frames, options)
    notes = [f"Leaving out {empty_count} tasks with no submitted rectangle."] * bool(empty_count)
    return Listing([*listing.entries, *errors], [*listing.notes, *notes])
