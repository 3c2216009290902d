"""YOLO's labels: a text file for each image, with a class and a normalised box on each line."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import yaml

from app.errors import InvalidError
from app.importing.annotations import Annotation, FrameReader, list_crops
from app.importing.boxes import BoxEncoding, BoxValues
from app.importing.classes import ObjectClass, normalise_integer
from app.importing.entries import ImportEntry, Listing
from app.importing.file_collections import FileCollection, is_image_name
from app.importing.options import ImportOptions
from app.importing.tables import convert_to_float, is_number
from reid_client import Fields

_ROLE_DIRECTORIES = ("images", "labels", "jpegimages", "labels_with_ids", "annotations")
_CLASS_LIST = re.compile(r"(^|/)((_?classes|labels)\.txt|[^/]*\.names|_darknet\.labels)$")
_COCO_POSE_VALUE_COUNT = 4 + 17 * 3


@dataclass(frozen=True)
class _Description:
    class_names: dict[str, str] = field(default_factory=dict)
    has_keypoints: bool = False


def _get_pairing_key(name: str) -> tuple[str, ...]:
    """Return the key that an image's name shares with its label file's name."""
    *directories, stem = posixpath.splitext(name)[0].split("/")
    return *(part for part in directories if part.lower() not in _ROLE_DIRECTORIES), stem


def pair_label_files(label_files: FileCollection, image_files: FileCollection) -> dict[str, str]:
    """Return the image's name for each text file that is named after an image."""
    labels = [name for name in label_files.names if name.lower().endswith(".txt")]
    if not labels:
        return {}
    images = {_get_pairing_key(name): name for name in image_files.names if is_image_name(name)}
    return {name: image for name in labels if (image := images.get(_get_pairing_key(name)))}


def is_in_label_directory(name: str) -> bool:
    return "labels" in name.lower().split("/")[:-1]


def is_label_text(text: str) -> bool:
    """Return True if a line of `text` has a class, and then only numbers, enough for a box."""
    rows = (line.split() for line in text.splitlines())
    return any(
        len(cells) >= 5 - is_number(cells[0]) and all(map(is_number, cells[1:]))
        for cells in rows
        if cells
    )


def _read_description(files: FileCollection, encoding: str) -> _Description:
    """Read the class names from Ultralytics' YAML file, or else from Darknet's list."""
    for name in files.names:
        if name.lower().endswith((".yaml", ".yml")):
            try:
                document = yaml.safe_load(files.read_text(name, encoding))
            except (yaml.YAMLError, ValueError, RecursionError) as error:
                raise InvalidError(f"{name} is not YAML: {error}") from None
            if isinstance(document, dict) and isinstance(
                names := document.get("names"), list | dict
            ):
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                class_names = {str(number): str(text) for number, text in pairs}
                return _Description(class_names, "kpt_shape" in document)
    if class_list := next(filter(_CLASS_LIST.search, files.names), None):
        lines = filter(None, map(str.strip, files.read_text(class_list, encoding).splitlines()))
        return _Description({str(number): line for number, line in enumerate(lines)})
    return _Description()


def _parse_values(cells: list[str], has_keypoints: bool) -> tuple[BoxValues, str | None]:
    """Return the centre and size, and any track id, from the cells that follow the class."""
    values = list(map(convert_to_float, cells))
    if len(values) == 5 and values[0] % 1 == 0 and all(0 < value < 1 for value in values[1:]):
        track = normalise_integer(cells[0])  # JDE and FairMOT write the id before the box.
        return values[1:], None if track == "-1" else track
    # A confidence, a track id or both can follow. Only an id is written as an integer.
    if len(values) <= 5 or (len(values) == 6 and cells[-1].isdigit()):
        return values[:4], cells[-1] if len(cells) > 4 and cells[-1].isdigit() else None
    if has_keypoints or len(values) - _COCO_POSE_VALUE_COUNT in (0, 1, 2):
        return values[:4], None
    xs, ys = values[: len(values) // 2 * 2 : 2], values[1::2]  # A polygon or an oriented box.
    if max(*xs, *ys) > 1.5:
        raise InvalidError(
            f"expected a box, or a polygon with coordinates from 0 to 1, and found {len(values)} "
            f"values up to {max(values):g}"
        )
    width, height = max(xs) - min(xs), max(ys) - min(ys)
    return (min(xs) + width / 2, min(ys) + height / 2, width, height), None


def _has_flat_coco_pose(files: Iterable[list[str]]) -> bool:
    """Return True if all lines have a box and 17 points. The lengths of polygons would vary."""
    cell_counts = [len(cells) for lines in files for line in lines if (cells := line.split())]
    return len(cell_counts) > 1 and set(cell_counts) == {1 + 4 + 17 * 2}


def read_yolo(
    label_files: FileCollection,
    images_by_label_file: dict[str, str],
    frames: FrameReader,
    options: ImportOptions,
) -> Listing:
    description = _read_description(label_files, options.encoding)
    lines_by_file = {
        name: label_files.read_text(name, options.encoding).splitlines()
        for name in images_by_label_file
    }
    has_keypoints = description.has_keypoints or _has_flat_coco_pose(lines_by_file.values())
    annotations, errors = [], []
    for name, image in images_by_label_file.items():
        for line, text in enumerate(lines_by_file[name], 1):
            if not (cells := text.split()) or cells[0].startswith("#"):
                continue
            location = f"{name} line {line}"
            try:
                if len(cells) < 5 or not is_label_text(text):
                    raise InvalidError("expected class centre_x centre_y width height")
                values, track = _parse_values(cells[1:], has_keypoints)
            except InvalidError as error:
                errors.append(ImportEntry.from_error(location, error))
                continue
            number = normalise_integer(cells[0])
            object_class = ObjectClass(number, description.class_names.get(number, ""))
            if not is_number(number):
                object_class = ObjectClass(name=number)
            annotations.append(
                Annotation(location, image, values, object_class, Fields(track=track))
            )
    if errors and not annotations:
        raise InvalidError(f"the labels are not YOLO's; at {errors[0].name}, {errors[0].error}")
    if not options.box_units and annotations and all(max(item.values) > 2 for item in annotations):
        raise InvalidError("the labels are not normalised; specify --box-units and --box-format")
    listing = list_crops(annotations, BoxEncoding("cxcywh", "normalised"), frames, options)
    notes = [f"Reading {len(images_by_label_file)} YOLO label files.", *listing.notes]
    image_count = sum(map(is_image_name, frames.files.names))
    if unlabelled_count := image_count - len(set(images_by_label_file.values())):
        notes.append(f"Leaving out {unlabelled_count} images that have no label file.")
    return Listing([*listing.entries, *errors], notes)
