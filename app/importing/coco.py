"""COCO's JSON format for object detection."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from app.errors import InvalidError, format_validation_errors
from app.importing.annotations import Annotation, FrameReader, list_crops
from app.importing.boxes import BoxEncoding
from app.importing.classes import ObjectClass, normalise_integer
from app.importing.entries import ImportEntry, Listing
from app.importing.options import ImportOptions
from app.importing.tables import get_column_name, normalise_label
from reid_client import Fields


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Image(_Record):
    id: str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(_Record):
    id: str
    name: str


class _Object(_Record):
    image_id: str
    category_id: str = ""
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = False
    ignore: bool | None = False
    attributes: dict[str, Any] | None = None


class _Dataset(_Record):
    images: list[_Image]
    annotations: list[dict[str, Any]]
    categories: list[_Category] = []


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and document.keys() >= {"images", "annotations"}


def parse_attributes(attributes: Mapping[str, object]) -> Fields:
    """Return the labels among `attributes`, which are named as a manifest's columns are."""
    labels = {
        get_column_name(name): normalise_integer(normalise_label(str(value)))
        for name, value in attributes.items()
        if type(value) in (str, int, float) and value not in ("", "-1", -1)
    }
    identity, camera, track = (labels.get(name) or None for name in ("identity", "camera", "track"))
    if track and (video_id := attributes.get("video_id")) is not None:
        track = f"{video_id}-{track}"  # Each video numbers its own tracks.
    return Fields(identity=identity, camera=camera, track=track)


def read_coco(
    document: Any, frames: FrameReader, directory: str, options: ImportOptions
) -> Listing:
    """List the people in a COCO `document`, whose file is in `directory`."""
    try:
        dataset = _Dataset.model_validate(document)
    except ValidationError as error:
        [detail, *_] = error.errors()
        location = ".".join(map(str, detail["loc"]))
        raise InvalidError(f"the COCO file is invalid at {location}: {detail['msg']}") from None
    images = {
        image.id: (image, frames.files.find_name(image.file_name, directory), attributes)
        for image, attributes in zip(dataset.images, document["images"], strict=True)
    }
    if len(images) < len(dataset.images):
        raise InvalidError("the COCO file has several images with one id")
    class_names = {category.id: normalise_label(category.name) for category in dataset.categories}
    annotations, errors, crowd_count = [], [], 0
    for index, record in enumerate(dataset.annotations):
        location = f"annotations[{index}]"
        try:
            item = _Object.model_validate(record)
        except ValidationError as error:
            errors.append(
                ImportEntry.from_error(location, format_validation_errors(error.errors()))
            )
            continue
        if item.image_id not in images:
            errors.append(ImportEntry.from_error(location, f"no image has the id {item.image_id}"))
        elif item.iscrowd or item.ignore:
            crowd_count += 1
        else:
            image, name, image_attributes = images[item.image_id]
            annotations.append(
                Annotation(
                    location,
                    name or image.file_name,
                    item.bbox,
                    ObjectClass(item.category_id, class_names.get(item.category_id, "")),
                    parse_attributes(image_attributes | record | (item.attributes or {})),
                    (image.width, image.height) if image.width and image.height else None,
                )
            )
    listing = list_crops(annotations, BoxEncoding("xywh"), frames, options)
    notes = [f"Leaving out {crowd_count} crowds and ignored regions."] * bool(crowd_count)
    return Listing([*listing.entries, *errors], [*listing.notes, *notes])
