"""Decodes a file into the upright crop, within the limit on pixels."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from app.errors import InvalidError, RequestError
from app.images.avif import read_nclx
from app.images.colour import convert_to_srgb, get_profile
from app.images.decode_slots import LargeImageDeferredError, get_decode_slot
from app.images.jpeg import list_completions, strip_jpeg
from app.images.limits import open_within_limits
from app.schemas.values import Box

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.init()
warnings.filterwarnings("ignore", module=r"PIL\.")  # Malformed EXIF is common.
# Pillow rejects a JPEG whose EXIF resolution is malformed. The resolution is not used here.
JpegImagePlugin.JpegImageFile._read_dpi_from_exif = lambda self: None  # type: ignore[method-assign]

# Not EPS, which runs Ghostscript, or icons, which are decoded before their size is known.
# TGA has no signature, so it is tried last.
_FORMATS = (
    *("JPEG", "PNG", "BMP", "WEBP", "TIFF", "HEIF", "AVIF"),
    *("GIF", "JPEG2000", "PPM", "QOI", "PCX", "TGA"),
)
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MIN_CONTRAST = 8


@dataclass(frozen=True)
class Shape:
    """A crop's size and whether it is one colour, stored to warn of probes that show no person."""

    width: int
    height: int
    blank: bool


@dataclass(frozen=True)
class SourceFile:
    """The file that a crop was decoded from.

    Attributes:
        size: the width and height before `orientation` is applied.
        profile: the ICC profile, or None if the samples needed no conversion.
        is_unchanged: whether the decoded samples were already upright sRGB.
    """

    data: bytes
    format: str | None
    size: tuple[int, int]
    orientation: int
    profile: bytes | None
    is_unchanged: bool

    @property
    def is_plain_jpeg(self) -> bool:
        return self.format == "JPEG" and self.is_unchanged


@dataclass(frozen=True)
class Crop:
    """Upright sRGB pixels, and the box after clipping.

    `source` is None if the file has pixels outside the box, or hidden by transparency.
    """

    pixels: Image.Image
    box: Box | None
    source: SourceFile | None = None
    has_profile: bool = False

    def compute_shape(self) -> Shape:
        samples = self.pixels.resize((8, 16), Image.Resampling.NEAREST).tobytes()
        contrast = max(max(samples[channel::3]) - min(samples[channel::3]) for channel in range(3))
        return Shape(*self.pixels.size, blank=contrast < _MIN_CONTRAST)

    def encode(self) -> tuple[str, bytes]:
        """Return the media type and data of a JPEG or PNG of exactly these pixels, no metadata."""
        if self.source and self.source.is_plain_jpeg and (data := strip_jpeg(self.source.data)):
            return "image/jpeg", data
        image = self.pixels.copy()  # A decoder's own image still needs its `info`.
        image.info = {}
        return "image/png", encode_png(image)


def encode_png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 if it is absent or invalid."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(orientation) if orientation in _TRANSPOSE_BY_ORIENTATION else 1
    except Exception:  # Pillow raises many types on malformed EXIF, and the pixels are still valid.
        return 1


def _clip_box(box: Box, image: Image.Image) -> Box:
    left, top = max(box.x, 0), max(box.y, 0)
    right, bottom = min(box.x + box.width, image.width), min(box.y + box.height, image.height)
    if right <= left or bottom <= top:
        raise InvalidError(f"the box lies outside the image of {image.width} x {image.height}")
    return Box(left, top, right - left, bottom - top)


def crop_to_box(frame: Image.Image, box: Box) -> Crop:
    """Crop `frame`, which is already upright, to `box`."""
    box = _clip_box(box, frame)
    return Crop(frame.crop((box.x, box.y, box.x + box.width, box.y + box.height)), box)


def _is_opaque(image: Image.Image) -> bool:
    if not image.has_transparency_data:
        return True
    return image.convert("RGBA").getchannel("A").getextrema() == (255, 255)


def _load_pixels(image: Image.Image, data: bytes) -> Image.Image:
    """Return `image` decoded. A JPEG without its end marker is accepted if no pixel is missing."""
    try:
        image.load()
    except OSError:
        completions = list_completions(data) if image.format == "JPEG" else []
        decoded_images = [Image.open(io.BytesIO(item), formats=["JPEG"]) for item in completions]
        if len({item.tobytes() for item in decoded_images}) != 1:
            raise
        return decoded_images[0]
    if image.format == "AVIF":
        image.info["nclx_profile"] = read_nclx(data)
    return image


def _decode_crop(
    original_image: Image.Image, data: bytes, box: Box | None, apply_profile: bool
) -> Crop:
    original_image = _load_pixels(original_image, data)
    image, orientation = original_image, _read_orientation(original_image)
    if orientation != 1:
        image = image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
    box = box and _clip_box(box, image)
    is_cropped = box is not None and (box.width, box.height) != image.size
    if box and is_cropped:
        image = crop_to_box(image, box).pixels
    profile = get_profile(original_image) if apply_profile else None
    pixels = convert_to_srgb(image, profile)
    source = None
    if not is_cropped and _is_opaque(original_image):
        source = SourceFile(
            data=data,
            format="JPEG" if original_image.format == "MPO" else original_image.format,
            size=original_image.size,
            orientation=orientation,
            profile=None if pixels is image else profile,
            is_unchanged=pixels is original_image,
        )
    return Crop(pixels, box, source, has_profile=profile is not None)


@contextmanager
def _translate_decoder_errors(data: bytes) -> Iterator[None]:
    if not data:
        raise InvalidError("the file is empty")
    try:
        yield
    except RequestError, LargeImageDeferredError:
        raise
    except UnidentifiedImageError:
        raise InvalidError(
            "it is not a JPEG, PNG, WebP, HEIC, AVIF or other supported image, or its header is "
            "damaged"
        ) from None
    except Exception as error:  # Each decoder raises its own exception types.
        raise InvalidError(f"the image is truncated or damaged ({str(error).strip()})") from error


def read_upright_size(data: bytes, max_pixels: int | None) -> tuple[int, int]:
    """Return the width and height that `read_crop` decodes `data` to."""
    with _translate_decoder_errors(data):
        image = open_within_limits(data, _FORMATS, max_pixels)
        # Pillow's size of a TIFF is already upright. Orientations above 4 swap the axes.
        is_swapped = image.format != "TIFF" and _read_orientation(image) > 4
        return (image.height, image.width) if is_swapped else image.size


def read_crop(
    data: bytes,
    *,
    box: Box | None = None,
    max_pixels: int | None = None,
    apply_profile: bool = True,
) -> Crop:
    """Decode the primary image of `data`, detecting the format from its content."""
    with _translate_decoder_errors(data):
        image = open_within_limits(data, _FORMATS, max_pixels)
        with get_decode_slot(image.width * image.height):
            return _decode_crop(image, data, box, apply_profile)
