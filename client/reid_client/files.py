"""Images to upload, from paths, bytes, Pillow images and NumPy frames."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, Unpack

from reid_client.encoding import to_text
from reid_client.png import encode_png

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")


class Fields(TypedDict, total=False):
    """The fields that a client sends with a file, before validation."""

    identity: str | int | None
    camera: str | int | None
    track: str | int | None
    captured_at: datetime | str | None
    track_start: datetime | str | None
    track_end: datetime | str | None
    box: Sequence[float] | str | None
    external_id: str | int | None
    metadata: dict[str, Any] | None


def _clip_region(
    box: Iterable[float] | str | None, corners: Iterable[float] | None, width: int, height: int
) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of `box` or `corners`, clipped to the frame."""
    if box is not None and corners is not None:
        raise ValueError("specify box or corners, not both")
    region = corners if box is None else box
    if region is None:
        return 0, 0, width, height
    values = [float(value) for value in to_text(region).split(",")]
    if len(values) != 4:
        raise ValueError(f"box and corners take 4 numbers, not {len(values)}")
    left, top, right, bottom = map(round, values)
    if box is not None:
        right, bottom = left + right, top + bottom
    if min(right - left, bottom - top) < 2:
        raise ValueError(
            f"the region {values} has a side under 2 pixels; box is x,y,width,height and corners "
            "is x1,y1,x2,y2, both in pixels"
        )
    if min(right, bottom) <= 0 or left >= width or top >= height:
        raise ValueError(f"the region {values} lies outside the {width} x {height} frame")
    return max(left, 0), max(top, 0), min(right, width), min(bottom, height)


@dataclass(frozen=True)
class File:
    """An encoded image to upload, with its labels.

    `source_box` is where `data` was cropped from its frame. It is stored as `box` in the metadata.
    """

    name: str
    data: bytes = field(repr=False)
    fields: Fields = field(default_factory=Fields)
    source_box: tuple[int, int, int, int] | None = None

    @classmethod
    def read(cls, path: PathLike[str] | str, **fields: Unpack[Fields]) -> Self:
        return cls(Path(path).name, Path(path).read_bytes(), fields)

    @classmethod
    def from_image(
        cls, image: Image, *, corners: Iterable[float] | None = None, **fields: Unpack[Fields]
    ) -> Self:
        """Encode a Pillow `image`, or only its `box` or `corners`, after its EXIF rotation."""
        from PIL import ImageOps

        upright_image = ImageOps.exif_transpose(image)
        region = _clip_region(fields.pop("box", None), corners, *upright_image.size)
        crop = upright_image.crop(region)
        if crop.mode in ("I", "F"):
            raise ValueError(f"image has mode {crop.mode}, with no fixed range; convert it to RGB")
        if crop.mode not in _PNG_MODES:
            crop = crop.convert("RGB")
            crop.info.pop("icc_profile", None)  # It describes the previous mode.
        crop.save(buffer := io.BytesIO(), "PNG", compress_level=1)
        return cls._from_crop(buffer.getvalue(), fields, region, upright_image.size)

    @classmethod
    def from_array(
        cls,
        frame: NDArray[Any],
        *,
        channels: Literal["rgb", "bgr"],
        corners: Iterable[float] | None = None,
        **fields: Unpack[Fields],
    ) -> Self:
        """Encode a uint8 `frame`, or only its `box` or `corners`. OpenCV's `channels` are "bgr".

        The shape is (height, width), or (height, width, 1, 3 or 4). Alpha is ignored.
        """
        if channels not in ("rgb", "bgr"):
            raise ValueError(f"channels is 'rgb' or 'bgr', not {channels!r}")
        pixels = frame[..., None] if frame.ndim == 2 else frame
        if pixels.dtype != "uint8" or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
            raise ValueError(
                "frame must be a uint8 NumPy array of shape (height, width, channels), "
                f"not {frame.dtype} of shape {tuple(frame.shape)}"
            )
        size = pixels.shape[1], pixels.shape[0]
        region = left, top, right, bottom = _clip_region(fields.pop("box", None), corners, *size)
        crop = pixels[top:bottom, left:right, :3]
        data = encode_png(crop[..., ::-1] if channels == "bgr" else crop)
        return cls._from_crop(data, fields, region, size)

    @classmethod
    def _from_crop(
        cls, data: bytes, fields: Fields, region: tuple[int, int, int, int], size: tuple[int, int]
    ) -> Self:
        left, top, right, bottom = region
        source_box = None if region == (0, 0, *size) else (left, top, right - left, bottom - top)
        return cls("image.png", data, fields, source_box)


ImageSource: TypeAlias = "File | PathLike[str] | str | bytes | Image"


def _to_file(source: ImageSource) -> File:
    if isinstance(source, File):
        return source
    if isinstance(source, str | PathLike):
        return File.read(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return File("image", bytes(source))
    if hasattr(source, "getexif"):
        return File.from_image(source)
    raise TypeError(
        f"expected a File, a path, bytes or a Pillow image, not {type(source).__name__}; "
        "pass an array as File.from_array(frame, channels='bgr' or 'rgb'), and a list as *files"
    )


def _collect_fields(file: File, *, is_stored: bool) -> dict[str, object]:
    fields: dict[str, object] = dict(file.fields)
    if is_stored and file.source_box:
        fields["metadata"] = {"box": file.source_box} | (file.fields.get("metadata") or {})
    return fields


def build_form(sources: Iterable[ImageSource], *, is_stored: bool = False) -> dict[str, Any]:
    """Return the httpx arguments that upload `sources`. `is_stored` adds each `source_box`."""
    files = list(map(_to_file, sources))
    field_sets = [_collect_fields(file, is_stored=is_stored) for file in files]
    data = {
        name: [to_text(fields.get(name)) for fields in field_sets]
        for name in set().union(*field_sets)
    }
    # A name from a file system may hold bytes that are not valid UTF-8.
    names = (file.name.encode(errors="replace").decode() for file in files)
    return {
        "files": [
            ("files", (name, file.data, "image/*")) for name, file in zip(names, files, strict=True)
        ],
        "data": {
            name: values[:1] if len(set(values)) == 1 else values for name, values in data.items()
        },
    }
