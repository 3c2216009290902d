"""Turns the boxes that any reader has parsed into import entries, one for each person."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial

from PIL import Image

from app.errors import InvalidError, RequestError
from app.images.crop import crop_to_box, read_crop, read_upright_size
from app.importing.boxes import (
    BoxEncoding,
    BoxValues,
    Size,
    describe_unusual_shapes,
    infer_encoding,
)
from app.importing.classes import ObjectClass, select_person_classes
from app.importing.entries import ImportEntry, Listing
from app.importing.file_collections import FileCollection
from app.importing.options import ImportOptions
from app.schemas.values import Box
from app.settings import Settings
from reid_client import Fields

_MAX_SAMPLES = 40
_MAX_COORDINATE = 1e7
_ASPECT_RATIO_TOLERANCE = 0.02


@dataclass(slots=True)
class Annotation:
    """A box in the file `image`.

    Attributes:
        location: identifies the annotation in an error message.
        image_size: the size of the image when it was annotated, if the file states it.
    """

    location: str
    image: str
    values: BoxValues
    object_class: ObjectClass = field(default_factory=ObjectClass)
    fields: Fields = field(default_factory=Fields)
    image_size: Size | None = None


class FrameReader:
    """Measures and crops the images in `files`. Consecutive crops of an image decode it once."""

    def __init__(self, files: FileCollection, settings: Settings) -> None:
        self.files, self._settings = files, settings
        self.read_size = cache(self._read_size)
        self.decode_frame = lru_cache(maxsize=1)(self._decode_frame)

    def read_bytes(self, name: str) -> bytes:
        return self.files.read_bytes(name, self._settings.max_image_bytes)

    def _read_size(self, name: str) -> Size:
        return read_upright_size(self.read_bytes(name), self._settings.max_image_pixels)

    def _decode_frame(self, name: str) -> Image.Image:
        return read_crop(self.read_bytes(name), max_pixels=self._settings.max_image_pixels).pixels

    def encode_crop(self, name: str, box: Box) -> bytes:
        return crop_to_box(self.decode_frame(name), box).encode()[1]


def _is_in_range(values: BoxValues) -> bool:
    return math.hypot(*values) < _MAX_COORDINATE


def _sample_boxes(
    annotations: list[Annotation], frames: FrameReader
) -> list[tuple[BoxValues, Size]]:
    samples = []
    for annotation in annotations[:: len(annotations) // _MAX_SAMPLES + 1]:
        try:
            size = annotation.image_size or frames.read_size(annotation.image)
        except RequestError, OSError:
            continue  # The image is rejected, with the cause, when it is imported.
        if _is_in_range(annotation.values):
            samples.append((annotation.values, size))
    return samples


def _convert_to_box(annotation: Annotation, encoding: BoxEncoding, frames: FrameReader) -> Box:
    values = annotation.values
    if not _is_in_range(values):
        raise InvalidError(f"its box {list(values)} is out of range")
    size = (1, 1)
    if encoding.is_relative or annotation.image_size:
        try:
            size = frames.read_size(annotation.image)
        except (RequestError, OSError) as error:
            raise InvalidError(f"{annotation.image}: {error}") from None
    if annotated_size := annotation.image_size:
        scales = [
            actual_side / annotated_side
            for actual_side, annotated_side in zip(size, annotated_size, strict=True)
        ]
        if abs(scales[0] / scales[1] - 1) > _ASPECT_RATIO_TOLERANCE:
            raise InvalidError(
                f"it was annotated at {annotated_size[0]} x {annotated_size[1]}, but "
                f"{annotation.image} is {size[0]} x {size[1]} when upright"
            )
        if not encoding.is_relative:
            values = [value * scale for value, scale in zip(values, scales * 2, strict=True)]
    box = encoding.convert_to_box(values, size)
    if box.width < 2 or box.height < 2:
        raise InvalidError(f"its box is {box.width} x {box.height} pixels; the minimum is 2 x 2")
    return box


@dataclass(frozen=True)
class PersonBoxes:
    """The annotations of people with their boxes in pixels, and the rejected annotations."""

    items: list[tuple[Annotation, Box]]
    errors: list[ImportEntry]
    notes: list[str]


def locate_people(
    annotations: list[Annotation],
    encoding: BoxEncoding,
    frames: FrameReader,
    options: ImportOptions,
    person_number: str | None = None,
) -> PersonBoxes:
    """Select the people in `annotations`. `options` override the file's own `encoding`."""
    counts = Counter(annotation.object_class for annotation in annotations)
    selected_classes = select_person_classes(set(counts), options.person_class, person_number)
    annotations = [
        annotation for annotation in annotations if annotation.object_class in selected_classes
    ]
    encoding = replace(
        encoding,
        format=options.box_format or encoding.format,
        units=options.box_units or encoding.units,
    )
    if None in (encoding.format, encoding.units):
        encoding = infer_encoding(encoding, _sample_boxes(annotations, frames))
    items, errors = [], []
    for annotation in annotations:
        try:
            items.append((annotation, _convert_to_box(annotation, encoding, frames)))
        except InvalidError as error:
            errors.append(ImportEntry.from_error(annotation.location, error))
    notes = describe_unusual_shapes([box for _, box in items])
    if skipped_classes := [
        f"{item} ({count})" for item, count in counts.items() if item not in selected_classes
    ]:
        notes.insert(
            0, f"Leaving out the boxes of other classes: {', '.join(sorted(skipped_classes))}."
        )
    return PersonBoxes(items, errors, notes)


def compute_run_prefix(boxes: Iterable[object]) -> str:
    """Return a prefix for track ids, which are unique only within one run of a tracker."""
    return hashlib.sha256(repr(list(boxes)).encode()).hexdigest()[:6]


def list_crops(
    annotations: list[Annotation],
    encoding: BoxEncoding,
    frames: FrameReader,
    options: ImportOptions,
) -> Listing:
    """List the people in annotated images. Cropping is local, so no whole image is uploaded."""
    people = locate_people(annotations, encoding, frames, options)
    items = sorted(people.items, key=lambda item: item[0].image)
    run_prefix = compute_run_prefix((item.image.rpartition("/")[2], box) for item, box in items)
    entries = []
    for annotation, box in items:
        fields = annotation.fields | Fields(metadata={"frame": annotation.image, "box": box})
        if track := fields.get("track"):
            fields["track"] = f"{run_prefix}-{track}"
        read_data = partial(frames.encode_crop, annotation.image, box)
        entries.append(ImportEntry(annotation.image, read_data, fields))
    return Listing([*entries, *people.errors], people.notes)
