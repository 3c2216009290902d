"""Encodes a crop for the database, and renders a stored crop for a client.

Re-encoding a lossy file losslessly multiplies its size. So an uncropped file keeps its compressed
data, stripped of all metadata but the orientation and colour profile. `read_crop` decodes that to
the same pixels as the upload, and clients receive those pixels as a PNG.
"""

import io
from contextlib import suppress

from PIL import ExifTags, Image

from app.errors import RequestError
from app.images.comparison import have_equal_pixels
from app.images.crop import Crop, SourceFile, read_crop
from app.images.decode_slots import get_render_slot
from app.images.heif import strip_heif
from app.images.jpeg import strip_jpeg
from app.images.png import strip_png
from app.images.webp import strip_webp

# The stored media type of data that has to be rendered before it is served.
_UNRENDERED = "image/x-unrendered"
_PNG_BIT_DEPTH_OFFSET = 24


def _strip_metadata(source: SourceFile) -> bytes | None:
    exif = b""
    if source.orientation != 1:
        tags = Image.Exif()
        tags[ExifTags.Base.Orientation] = source.orientation
        exif = tags.tobytes()
    match source.format:
        case "JPEG":
            return strip_jpeg(source.data, exif=exif, keep_profile=bool(source.profile))
        case "PNG":
            return strip_png(source.data, exif=exif, profile=source.profile)
        case "WEBP":
            return strip_webp(source.data, size=source.size, exif=exif, profile=source.profile)
        case "HEIF":
            return strip_heif(source.data, size=source.size)
    return None


def encode_for_storage(crop: Crop) -> tuple[str, bytes]:
    """Return a media type, and data that `read_crop` decodes to exactly `crop.pixels`."""
    source = crop.source
    if source and not source.is_plain_jpeg and (data := _strip_metadata(source)):
        with suppress(RequestError):
            if have_equal_pixels(read_crop(data).pixels, crop.pixels):
                is_8_bit_png = source.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] == 8
                return "image/png" if is_8_bit_png and source.is_unchanged else _UNRENDERED, data
    return crop.encode()


def render_stored_crop(media_type: str, data: bytes) -> tuple[str, bytes]:
    """Return the media type and data of an upright sRGB JPEG or PNG with no metadata."""
    if media_type != _UNRENDERED:
        return media_type, data
    width, height = Image.open(io.BytesIO(data)).size
    with get_render_slot(width * height):
        return read_crop(data).encode()
